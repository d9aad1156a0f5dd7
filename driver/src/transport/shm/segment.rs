//! The layout of the memory that neighbours share: a control area for each endpoint, and a segment
//! for each link.

use std::os::fd::OwnedFd;

use rustix::mm::{MprotectFlags, mprotect};

use super::doorbell::{Doorbell, PollFlag};
use super::job::Job;
use super::key_table::{KeySlot, WriteGuard};
use crate::assert_layout;
use crate::memory::{KeyId, MAX_EXPORTS};
use crate::os::mapping::Mapping;
use crate::ring::spsc::{LINE_BYTES, Shape, Storage};
use crate::ring::sync::AtomicU64;
use crate::types::{Error, Result};

/// The most large reads that one queue pair can have under way.
pub(super) const JOBS: usize = 16;

/// Keeps a value on two cache lines of its own, since processors fetch lines in pairs.
#[repr(C, align(128))]
pub(super) struct Padded<T>(pub T);

/// The table fills whole pages at any page size, so that it can be protected by itself.
type KeyTable = [KeySlot; MAX_EXPORTS];

#[repr(C)]
struct ControlLayout {
    key_table: KeyTable,
    doorbell: Padded<Doorbell>,
}
assert_layout!(ControlLayout, 128 + 32 * MAX_EXPORTS, key_table: 0, doorbell: 32 * MAX_EXPORTS);
assert_layout!(KeySlot, 32, key: 0, address: 8, len: 16, rights: 24);

/// The control words of one end of a link.
#[repr(C)]
pub(super) struct End {
    /// How many lines of its incoming ring this end has returned.
    returned: Padded<AtomicU64>,
    pub poll_flag: Padded<PollFlag>,
    /// Guards this end's memory.
    pub write_guard: Padded<WriteGuard>,
    /// This end's reads.
    pub jobs: [Job; JOBS],
}
assert_layout!(End, 1408, returned: 0, poll_flag: 128, write_guard: 256, jobs: 384);
assert_layout!(WriteGuard, 16, inside: 0, state: 8);
assert_layout!(Job, 64, unclaimed: 0, helped: 8);

/// Where the rings start, after the two `End`s. Each ring is followed by its spare lines.
const RINGS_AT: usize = 4096;
static_assertions::const_assert!(2 * size_of::<End>() <= RINGS_AT);

fn map_exactly(file: &OwnedFd, len: usize) -> Result<Mapping> {
    let mapping = Mapping::of(file)?;
    let fits = mapping.len() == len;
    fits.then_some(mapping)
        .ok_or_else(|| Error::invalid("the peer's shared memory has the wrong size"))
}

/// An endpoint's doorbell and key table. Pages that no key has used cost nothing.
pub(super) struct ControlArea(Mapping);

impl ControlArea {
    pub fn create() -> Result<(Self, OwnedFd)> {
        Mapping::shareable(size_of::<ControlLayout>()).map(|(mapping, file)| (Self(mapping), file))
    }

    /// Maps a neighbour's area. The key table is read-only here, so that a wild write cannot affect
    /// the neighbour's other peers.
    pub fn open(file: &OwnedFd) -> Result<Self> {
        let mapping = map_exactly(file, size_of::<ControlLayout>())?;
        // SAFETY: the range starts this new mapping, and neighbours make only relaxed loads in it.
        unsafe { mprotect(mapping.as_ptr().cast(), size_of::<KeyTable>(), MprotectFlags::READ) }
            .map_err(|why| Error::os("protect a key table", why))?;
        Ok(Self(mapping))
    }

    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.layout().doorbell.0
    }

    pub fn key_slot(&self, key: KeyId) -> &KeySlot {
        &self.layout().key_table[key.slot()]
    }

    #[inline]
    fn layout(&self) -> &ControlLayout {
        // SAFETY: the mapping has this size and is page-aligned, and the layout is all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// One end's view of a link's memory.
pub(super) struct Segment {
    mapping: Mapping,
    pub shape: Shape,
    /// 0 at the connector, 1 at the acceptor.
    side: usize,
    /// Where the other side's `End` is, which every send needs.
    theirs_at: usize,
}

impl Segment {
    pub fn create(shape: Shape) -> Result<(Self, OwnedFd)> {
        let (mapping, file) = Mapping::shareable(RINGS_AT + 2 * Self::ring_stride(shape))?;
        Ok((Self { mapping, shape, side: 0, theirs_at: size_of::<End>() }, file))
    }

    pub fn open(file: &OwnedFd, shape: Shape) -> Result<Self> {
        let mapping = map_exactly(file, RINGS_AT + 2 * Self::ring_stride(shape))?;
        Ok(Self { mapping, shape, side: 1, theirs_at: 0 })
    }

    #[inline]
    pub fn ours(&self) -> &End {
        self.end(self.side)
    }

    #[inline]
    pub fn theirs(&self) -> &End {
        self.end_at(self.theirs_at)
    }

    /// The outgoing and the incoming ring.
    ///
    /// # Safety
    /// They must not be used once the segment is gone.
    pub unsafe fn rings(&self) -> [Lines; 2] {
        [1 - self.side, self.side].map(|into| Lines {
            first: self
                .mapping
                .as_ptr()
                .wrapping_add(RINGS_AT + into * Self::ring_stride(self.shape)),
            returned: &self.end(into).returned.0,
        })
    }

    #[inline]
    fn end(&self, side: usize) -> &End {
        self.end_at(side * size_of::<End>())
    }

    #[inline]
    fn end_at(&self, offset: usize) -> &End {
        // SAFETY: both ends fit into the page-aligned mapping, and an `End` is all atomics.
        unsafe { &*self.mapping.as_ptr().add(offset).cast() }
    }

    fn ring_stride(shape: Shape) -> usize {
        ((shape.lines + shape.slack_lines()) as usize * LINE_BYTES).next_multiple_of(4096)
    }
}

/// A ring's storage inside a segment.
pub(crate) struct Lines {
    first: *mut u8,
    returned: *const AtomicU64,
}

// SAFETY: these are addresses in a mapping, which belongs to no thread.
unsafe impl Send for Lines {}

// SAFETY: `first` is page-aligned, and `ring_stride` covers the shape's lines and slack.
unsafe impl Storage for Lines {
    #[inline]
    fn flag(&self, line: u64) -> &AtomicU64 {
        // SAFETY: the ring asks only for lines of its shape, and the segment outlives it.
        unsafe { AtomicU64::from_ptr(self.for_writing(line, 1).cast()) }
    }

    #[inline]
    fn returned(&self) -> &AtomicU64 {
        // SAFETY: the segment outlives this.
        unsafe { &*self.returned }
    }

    #[inline]
    fn for_writing(&self, line: u64, _: u64) -> *mut u8 {
        self.first.wrapping_add(line as usize * LINE_BYTES)
    }

    #[inline]
    fn for_reading(&self, line: u64, lines: u64) -> *const u8 {
        self.for_writing(line, lines)
    }
}
