//! Where each rank's block lies in a buffer.

use std::ops::Range;

use smallvec::SmallVec;
use tautline_core::{Error, Result};

use super::element::ElementType;
use super::mismatch::mix;
use super::plan::{Area, Piece, Plan, Shape};

/// A block of a buffer for each rank, measured in the buffer's elements.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    counts: &'a [usize],
    displacements: Option<&'a [usize]>,
    pub(super) types: &'a [ElementType],
}

impl<'a> Blocks<'a> {
    /// For a rank whose blocks are ignored, because it is not the root.
    pub const NONE: Self = Self::packed(&[]);

    /// Rank `r`'s block has `counts[r]` elements and starts at `displacements[r]`. Blocks may come
    /// in any order and leave gaps. Blocks that are only read may overlap.
    pub const fn new(counts: &'a [usize], displacements: &'a [usize]) -> Self {
        Self { counts, displacements: Some(displacements), types: &[] }
    }

    /// Blocks that follow one another in rank order, from the buffer's start.
    pub const fn packed(counts: &'a [usize]) -> Self {
        Self { counts, displacements: None, types: &[] }
    }

    /// Gives each block of an all-to-all of bytes a type of its own.
    #[doc(hidden)]
    pub const fn typed(self, types: &'a [ElementType]) -> Self {
        Self { types, ..self }
    }

    /// Checks the blocks against the communicator and the buffer, and returns them in bytes.
    pub(super) fn locate(self, shape: &Shape, buffer: Piece) -> Result<Pieces> {
        let lists = [(Some(self.counts), "counts"), (self.displacements, "displacements")];
        for (list, name) in lists {
            if let Some(len) = list.map(<[_]>::len).filter(|&len| len != shape.size) {
                let why = format!("there are {len} {name} for {} ranks", shape.size);
                return Err(Error::invalid(why));
            }
        }
        let mut pieces = Pieces::with_capacity(shape.size);
        let mut end = 0usize;
        for (rank, &count) in self.counts.iter().enumerate() {
            // The displacement of an empty block is ignored.
            let start = self.displacements.filter(|_| count > 0).map_or(end, |all| all[rank]);
            end = start.saturating_add(count);
            if end.saturating_mul(shape.element_bytes) > buffer.len {
                return Err(Error::invalid(format!(
                    "rank {rank}'s block of {count} elements at {start} lies outside a buffer of {}",
                    buffer.len / shape.element_bytes
                )));
            }
            pieces.push(buffer.part(start * shape.element_bytes..end * shape.element_bytes));
        }
        if buffer.area == Area::Output && self.displacements.is_some() {
            check_disjoint(&pieces)?;
        }
        Ok(pieces)
    }
}

/// A piece for each rank.
pub(super) type Pieces = SmallVec<[Piece; 16]>;

fn check_disjoint(pieces: &[Piece]) -> Result<()> {
    let mut ranks: SmallVec<[usize; 16]> =
        (0..pieces.len()).filter(|&rank| pieces[rank].len > 0).collect();
    ranks.sort_unstable_by_key(|&rank| pieces[rank].offset);
    let overlaps = |a: Piece, b: Piece| a.offset + a.len > b.offset;
    match ranks.windows(2).find(|pair| overlaps(pieces[pair[0]], pieces[pair[1]])) {
        Some(&[a, b]) => Err(Error::invalid(format!("the blocks of ranks {a} and {b} overlap"))),
        _ => Ok(()),
    }
}

/// How a run of bytes is cut into consecutive blocks, one for each rank.
pub(super) enum Cuts {
    /// Blocks of `each` bytes, of which the first `longer` have `extra` more.
    Even { each: usize, longer: usize, extra: usize },
    /// Where each block starts, and where the last one ends.
    At(SmallVec<[usize; 17]>),
}

impl Cuts {
    pub fn equal(each: usize) -> Self {
        Self::Even { each, longer: 0, extra: 0 }
    }

    /// `len` bytes, shared out as evenly as whole units allow.
    pub fn share(len: usize, unit: usize, ranks: usize) -> Self {
        Self::Even { each: len / unit / ranks * unit, longer: len / unit % ranks, extra: unit }
    }

    /// Blocks with the lengths of these pieces. The plan notes that all ranks must agree on them.
    pub fn agreed(plan: &mut Plan, pieces: &[Piece]) -> Self {
        plan.lengths = pieces.iter().fold(1, |hash, piece| mix(hash, piece.len as u64));
        let ends = pieces.iter().scan(0, |end, piece| {
            *end += piece.len;
            Some(*end)
        });
        Self::At(std::iter::once(0).chain(ends).collect())
    }

    pub fn start(&self, rank: usize) -> usize {
        match self {
            Self::Even { each, longer, extra } => rank * each + rank.min(*longer) * extra,
            Self::At(starts) => starts[rank],
        }
    }

    /// The bytes of these ranks' blocks.
    pub fn of(&self, ranks: Range<usize>) -> Range<usize> {
        self.start(ranks.start)..self.start(ranks.end)
    }

    pub fn block(&self, whole: Piece, rank: usize) -> Piece {
        whole.part(self.of(rank..rank + 1))
    }
}
