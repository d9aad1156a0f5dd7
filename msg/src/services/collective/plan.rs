//! A plan is one rank's part in a collective, as a list of steps. It names ranks and offsets, and
//! touches neither memory nor network.

use std::ops::Range;

use tautline_core::{Error, Result};

use super::element::Types;
use super::reduction::Order;
use crate::buffer::Scratch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Area {
    /// Only ever read.
    #[default]
    Input,
    Output,
    Scratch,
}

/// A run of bytes in one area.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Piece {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Piece {
    #[inline]
    pub fn whole(area: Area, len: usize) -> Self {
        Self { area, offset: 0, len }
    }

    #[inline]
    pub fn part(self, bytes: Range<usize>) -> Self {
        debug_assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Self { area: self.area, offset: self.offset + bytes.start, len: bytes.end - bytes.start }
    }
}

/// Messages between two ranks are matched in the order of their steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Send(u32, Piece),
    Receive(u32, Piece),
    /// Waits for the receives so far. Sends may stay open.
    AwaitReceives,
    /// Waits for the sends and receives so far. Every plan ends with this wait.
    AwaitAll,
    Copy {
        from: Piece,
        into: Piece,
    },
    /// `right` becomes `left` combined with `right`.
    Reduce {
        left: Piece,
        right: Piece,
    },
}

/// What a plan is made from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub rank: usize,
    pub size: usize,
    /// The same as `output` for a collective in place.
    pub input: Piece,
    pub output: Piece,
    pub element_bytes: usize,
    pub order: Order,
    /// Whether all ranks share a host.
    pub one_host: bool,
}

impl Shape {
    #[inline]
    pub fn in_place(&self) -> bool {
        self.input.area == Area::Output
    }

    /// The length of each block, when `piece` is cut into equal blocks for all ranks.
    pub fn block_bytes(&self, piece: Piece) -> Result<usize> {
        let block = piece.len / self.size;
        if block * self.size == piece.len && block.is_multiple_of(self.element_bytes) {
            return Ok(block);
        }
        let (count, size) = (piece.len / self.element_bytes.max(1), self.size);
        let why =
            format!("the {}'s {count} elements do not divide among {size} ranks", name(piece));
        Err(Error::invalid(why))
    }
}

fn name(piece: Piece) -> &'static str {
    if piece.area == Area::Input { "input" } else { "output" }
}

/// Checks the length of one of the caller's buffers.
#[inline]
pub(super) fn expect_len(piece: Piece, len: usize) -> Result<()> {
    if piece.len == len {
        return Ok(());
    }
    Err(Error::invalid(format!("the {} has {} bytes, and needs {len}", name(piece), piece.len)))
}

/// The public fields describe the call, and whoever plans it fills them in.
#[derive(Default)]
pub(crate) struct Plan {
    pub shape: Shape,
    steps: Vec<Step>,
    /// The call's kind, root and reduction, which must be the same at all ranks.
    pub signature: u64,
    /// The length that must be the same at all ranks, or a hash of several such lengths.
    pub lengths: u64,
    /// `sent` comes to include the types that this rank receives, since it may forward that data.
    pub types: Types,
    /// The types of an all-to-all's blocks, by rank. Empty if all blocks have the call's types.
    pub block_types: Vec<Types>,
    /// Whether nothing is forwarded, and the types may differ from pair to pair.
    pub is_pairwise: bool,
    /// The most scratch that is in use at once.
    scratch_bytes: usize,
    scratch_in_use_bytes: usize,
}

impl Plan {
    /// Starts afresh, in the same storage.
    #[inline]
    pub fn reset(&mut self, shape: Shape) {
        self.steps.clear();
        self.block_types.clear();
        self.is_pairwise = false;
        (self.shape, self.scratch_bytes, self.scratch_in_use_bytes) = (shape, 0, 0);
    }

    #[inline(always)]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The memory that is allocated for steps.
    #[inline]
    pub fn footprint_bytes(&self) -> usize {
        self.steps.capacity() * size_of::<Step>()
    }

    /// Turns a plan among the subset `ranks` into one in the ranks of the whole communicator.
    #[cold]
    pub fn translate_ranks(&mut self, ranks: &[u32]) {
        for step in &mut self.steps {
            if let Step::Send(rank, _) | Step::Receive(rank, _) = step {
                *rank = ranks[*rank as usize];
            }
        }
    }

    #[inline]
    pub fn scratch(&mut self, len: usize) -> Piece {
        let offset = self.scratch_in_use_bytes;
        self.scratch_in_use_bytes += len.next_multiple_of(Scratch::ALIGN_BYTES);
        self.scratch_bytes = self.scratch_bytes.max(self.scratch_in_use_bytes);
        Piece { area: Area::Scratch, offset, len }
    }

    /// Plans steps that all end before the next step begins, so that their scratch can be reused.
    pub fn stage(&mut self, build: impl FnOnce(&mut Self)) {
        let in_use = self.scratch_in_use_bytes;
        build(self);
        self.await_all();
        self.scratch_in_use_bytes = in_use;
    }

    #[inline]
    pub fn send(&mut self, to: usize, data: Piece) {
        self.steps.push(Step::Send(to as u32, data));
    }

    #[inline]
    pub fn receive(&mut self, from: usize, into: Piece) {
        self.steps.push(Step::Receive(from as u32, into));
    }

    #[inline]
    pub fn await_receives(&mut self) {
        self.steps.push(Step::AwaitReceives);
    }

    #[inline]
    pub fn await_all(&mut self) {
        self.steps.push(Step::AwaitAll);
    }

    #[inline]
    pub fn copy(&mut self, from: Piece, into: Piece) {
        debug_assert_eq!(from.len, into.len);
        if from != into && from.len > 0 {
            let apart = from.area != into.area || from.offset.abs_diff(into.offset) >= from.len;
            debug_assert!(apart, "the two sides of a copy do not overlap");
            self.steps.push(Step::Copy { from, into });
        }
    }

    #[inline]
    pub fn reduce(&mut self, left: Piece, right: Piece) {
        debug_assert_eq!(left.len, right.len);
        if left.len > 0 {
            self.steps.push(Step::Reduce { left, right });
        }
    }
}
