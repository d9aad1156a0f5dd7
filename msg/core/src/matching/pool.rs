//! Storage for the data of unexpected messages, which reuses its buffers.

use tautline_driver::cpu::TINY_BYTES;

use crate::types::{OutOfMemory, admit_unexpected, copy_bytes};

/// How much idle storage is kept.
const IDLE_LIMIT_BYTES: usize = 4 << 20;
/// The heap is checked once for this much new storage.
const BYTES_PER_CHECK: usize = 64 << 10;

/// A copy of a payload.
pub(crate) enum Bytes {
    Inline(u8, [u8; TINY_BYTES]),
    Pooled(Vec<u8>),
}

impl Bytes {
    pub const EMPTY: Self = Self::Inline(0, [0; TINY_BYTES]);

    /// Fills [`Bytes::EMPTY`] in place. Moving bytes that were just written would stall the CPU.
    #[inline(always)]
    pub fn fill(&mut self, tiny: &[u8]) {
        if let Self::Inline(len, bytes) = self {
            *len = tiny.len() as u8;
            copy_bytes(tiny, bytes);
        }
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Pooled(bytes) => bytes,
        }
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    /// Idle buffers, by the logarithm of their capacity.
    idle: Vec<Vec<Vec<u8>>>,
    idle_bytes: usize,
    /// How much more may be allocated before the heap is checked again.
    admitted_bytes: usize,
}

impl Pool {
    /// The heap memory that a copy of `len` bytes takes.
    #[inline]
    pub fn capacity_for(len: usize) -> usize {
        if len <= TINY_BYTES { 0 } else { len.next_power_of_two() }
    }

    /// Checks that there is memory for a copy of `len` bytes.
    #[inline]
    pub fn admit(&mut self, len: usize) -> Result<(), OutOfMemory> {
        let capacity = Self::capacity_for(len);
        let is_idle = |idle: &Vec<Vec<u8>>| !idle.is_empty();
        if capacity > self.admitted_bytes
            && !self.idle.get(capacity.ilog2() as usize).is_some_and(is_idle)
        {
            admit_unexpected(capacity.max(BYTES_PER_CHECK))?;
            self.admitted_bytes = capacity.max(BYTES_PER_CHECK);
        }
        Ok(())
    }

    #[inline]
    pub fn copy(&mut self, payload: &[u8]) -> Bytes {
        if payload.len() > TINY_BYTES {
            return Bytes::Pooled(self.copy_to_heap(payload));
        }
        let mut bytes = Bytes::EMPTY;
        bytes.fill(payload);
        bytes
    }

    #[inline(never)]
    fn copy_to_heap(&mut self, payload: &[u8]) -> Vec<u8> {
        let capacity = Self::capacity_for(payload.len());
        let mut bytes = match self.idle.get_mut(capacity.ilog2() as usize).and_then(Vec::pop) {
            Some(bytes) => {
                self.idle_bytes -= capacity;
                bytes
            }
            None => {
                self.admitted_bytes = self.admitted_bytes.saturating_sub(capacity);
                Vec::with_capacity(capacity)
            }
        };
        bytes.extend_from_slice(payload);
        bytes
    }

    #[inline(always)]
    pub fn recycle(&mut self, bytes: Bytes) {
        if let Bytes::Pooled(bytes) = bytes {
            self.keep_idle(bytes);
        }
    }

    #[inline(never)]
    fn keep_idle(&mut self, mut bytes: Vec<u8>) {
        let capacity = Self::capacity_for(bytes.len());
        if self.idle_bytes + capacity <= IDLE_LIMIT_BYTES {
            let class = capacity.ilog2() as usize;
            self.idle.resize_with(self.idle.len().max(class + 1), Vec::new);
            bytes.clear();
            self.idle[class].push(bytes);
            self.idle_bytes += capacity;
        }
    }
}
