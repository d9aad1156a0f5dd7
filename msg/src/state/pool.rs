//! Storage for unexpected messages that does not go to the allocator for each one.

use crate::buffer::Dst;

const INLINE_BYTES: usize = 32;
/// How much idle storage is kept.
const IDLE_LIMIT_BYTES: usize = 4 << 20;

/// A copy of a payload.
pub(crate) enum Bytes {
    Inline(u8, [u8; INLINE_BYTES]),
    Pooled(Vec<u8>),
}

impl Bytes {
    pub const EMPTY: Self = Self::Inline(0, [0; INLINE_BYTES]);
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
    /// By the logarithm of their capacity.
    idle: Vec<Vec<Vec<u8>>>,
    idle_bytes: usize,
}

impl Pool {
    /// The heap memory that a copy of `len` bytes takes.
    #[inline]
    pub fn capacity_for(len: usize) -> usize {
        if len <= INLINE_BYTES { 0 } else { len.next_power_of_two() }
    }

    #[inline]
    pub fn copy(&mut self, payload: &[u8]) -> Bytes {
        let mut bytes = Bytes::EMPTY;
        self.copy_into(&mut bytes, payload);
        bytes
    }

    /// Fills in [`Bytes::EMPTY`] where it lies: moving what has just been written would stall.
    #[inline(always)]
    pub fn copy_into(&mut self, empty: &mut Bytes, payload: &[u8]) {
        match empty {
            Bytes::Inline(len, bytes) if payload.len() <= INLINE_BYTES => {
                *len = payload.len() as u8;
                Dst::of(bytes).write(0, payload);
            }
            _ => *empty = self.copy_to_heap(payload),
        }
    }

    #[inline(never)]
    fn copy_to_heap(&mut self, payload: &[u8]) -> Bytes {
        let capacity = Self::capacity_for(payload.len());
        let idle = self.idle.get_mut(capacity.ilog2() as usize).and_then(Vec::pop);
        self.idle_bytes -= if idle.is_some() { capacity } else { 0 };
        let mut bytes = idle.unwrap_or_else(|| Vec::with_capacity(capacity));
        bytes.extend_from_slice(payload);
        Bytes::Pooled(bytes)
    }

    #[inline(always)]
    pub fn recycle(&mut self, bytes: Bytes) {
        if let Bytes::Pooled(bytes) = bytes {
            self.shelve(bytes);
        }
    }

    #[inline(never)]
    fn shelve(&mut self, mut bytes: Vec<u8>) {
        let capacity = Self::capacity_for(bytes.len());
        if self.idle_bytes + capacity <= IDLE_LIMIT_BYTES {
            let class = capacity.ilog2() as usize;
            self.idle.resize_with(self.idle.len().max(class + 1), Vec::new);
            self.idle_bytes += capacity;
            bytes.clear();
            self.idle[class].push(bytes);
        }
    }
}
