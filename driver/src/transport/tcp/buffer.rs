//! Stream buffers. A queue pair holds a buffer only while there are bytes in it.

use std::collections::VecDeque;

use super::frame::MAX_FRAME_BYTES;
use crate::os::mapping::Mapping;
use crate::types::{Result, Token};

/// One size for all, whatever a peer announces. Pages that are never touched cost nothing.
pub(super) const CAPACITY_BYTES: usize = MAX_FRAME_BYTES + (128 << 10);

/// Up to this many bytes are always moved to the front, which keeps a stream on the same cache
/// lines.
const CHEAP_MOVE_BYTES: usize = 4096;

/// A queue of bytes that are always contiguous.
pub(super) struct Buffer {
    memory: Mapping,
    start: usize,
    end: usize,
}

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `start..end` lies within the mapping, which is initialised and `self`'s alone.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(self.start), self.len()) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    /// Drops bytes from the front. They stay where they are until the next [`Buffer::room`].
    #[inline]
    pub fn consume(&mut self, len: usize) {
        assert!(len <= self.len());
        self.start += len;
    }

    /// Space for `len` more bytes, of which [`Buffer::commit`] then takes some.
    #[inline]
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.start > 0 && (self.len() <= CHEAP_MOVE_BYTES || self.end + len > CAPACITY_BYTES) {
            self.move_to_front();
        }
        let end = self.end;
        &mut self.all()[end..][..len]
    }

    #[inline(never)]
    fn move_to_front(&mut self) {
        let bytes = self.start..self.end;
        (self.start, self.end) = (0, bytes.len());
        self.all().copy_within(bytes, 0);
    }

    #[inline]
    fn all(&mut self) -> &mut [u8] {
        // SAFETY: this is the whole mapping, which is initialised and belongs to `self` alone.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr(), CAPACITY_BYTES) }
    }

    #[inline]
    pub fn commit(&mut self, len: usize) {
        assert!(len <= CAPACITY_BYTES - self.end);
        self.end += len;
    }
}

/// Tokens of queued frames, each with the position in the stream at which its frame ends.
pub(super) type Tokens = VecDeque<(u64, Token)>;

/// Spare buffers and token lists, last in first out, so that steady traffic allocates nothing.
pub(super) struct Pool {
    buffers: Vec<Buffer>,
    token_lists: Vec<Tokens>,
    limit: usize,
}

impl Pool {
    /// A pool that keeps at most `limit` spares of each sort.
    pub fn new(limit: usize) -> Self {
        Self { buffers: Vec::new(), token_lists: Vec::new(), limit }
    }

    /// The buffer in `slot`, which gets an empty one if it has none.
    #[inline(always)]
    pub fn fill<'a>(&mut self, slot: &'a mut Option<Buffer>) -> Result<&'a mut Buffer> {
        match slot {
            Some(buffer) => Ok(buffer),
            None => Ok(slot.insert(match self.buffers.pop() {
                Some(buffer) => buffer,
                None => Buffer { memory: Mapping::private(CAPACITY_BYTES)?, start: 0, end: 0 },
            })),
        }
    }

    /// Takes the buffer out of `slot`, if it is empty.
    #[inline]
    pub fn reclaim(&mut self, slot: &mut Option<Buffer>) {
        if let Some(buffer) = slot.take_if(|buffer| buffer.len() == 0)
            && self.buffers.len() < self.limit
        {
            self.buffers.push(Buffer { start: 0, end: 0, ..buffer });
        }
    }

    pub fn take_tokens(&mut self) -> Tokens {
        self.token_lists.pop().unwrap_or_default()
    }

    pub fn give_tokens(&mut self, emptied: Tokens) {
        if emptied.capacity() > 0 && self.token_lists.len() < self.limit {
            self.token_lists.push(emptied);
        }
    }
}
