//! Storage for unexpected messages that does not go to the allocator for each one.

const INLINE_BYTES: usize = 32;
/// How much idle storage is kept.
const IDLE_LIMIT_BYTES: usize = 4 << 20;

/// A copy of a payload.
pub(crate) enum Bytes {
    Inline(u8, [u8; INLINE_BYTES]),
    Pooled(Vec<u8>),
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
        if payload.len() <= INLINE_BYTES {
            let mut bytes = [0; INLINE_BYTES];
            bytes[..payload.len()].copy_from_slice(payload);
            return Bytes::Inline(payload.len() as u8, bytes);
        }
        let capacity = Self::capacity_for(payload.len());
        let idle = self.idle.get_mut(capacity.ilog2() as usize).and_then(Vec::pop);
        self.idle_bytes -= if idle.is_some() { capacity } else { 0 };
        let mut bytes = idle.unwrap_or_else(|| Vec::with_capacity(capacity));
        bytes.extend_from_slice(payload);
        Bytes::Pooled(bytes)
    }

    #[inline]
    pub fn recycle(&mut self, bytes: Bytes) {
        let Bytes::Pooled(mut bytes) = bytes else { return };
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
