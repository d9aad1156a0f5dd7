//! Storage for unexpected messages that does not go to the allocator for each one.

use tautline_driver::cpu::TINY_BYTES;
use tautline_driver::internal::heap::{self, Exhausted, Table};

use crate::buffer::Dst;

/// How much idle storage is kept.
const IDLE_LIMIT_BYTES: usize = 4 << 20;
/// The heap is checked once for this much new storage.
const BYTES_PER_CHECK: usize = 64 << 10;
/// So much is kept however short the heap is, or a peer that is one step ahead would lose its link.
const GRACE_BYTES: usize = 512;

/// A copy of a payload.
pub(crate) enum Bytes {
    Inline(u8, [u8; TINY_BYTES]),
    Pooled(Vec<u8>),
}

impl Bytes {
    pub const EMPTY: Self = Self::Inline(0, [0; TINY_BYTES]);

    /// Fills in [`Bytes::EMPTY`] where it lies: moving what has just been written would stall.
    #[inline(always)]
    pub fn fill(&mut self, tiny: &[u8]) {
        if let Self::Inline(len, bytes) = self {
            *len = tiny.len() as u8;
            Dst::of(bytes).write(0, tiny);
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
    /// By the logarithm of their capacity.
    idle: Vec<Vec<Vec<u8>>>,
    idle_bytes: usize,
    /// How much more it may allocate before the next check.
    checked_bytes: usize,
    /// How much of [`GRACE_BYTES`] it has used.
    graced_bytes: usize,
}

impl Pool {
    /// The heap memory that a copy of `len` bytes takes.
    #[inline]
    pub fn capacity_for(len: usize) -> usize {
        if len <= TINY_BYTES { 0 } else { len.next_power_of_two() }
    }

    #[inline]
    pub fn copy(&mut self, payload: &[u8]) -> Result<Bytes, Exhausted> {
        if payload.len() > TINY_BYTES {
            let capacity = Self::capacity_for(payload.len());
            let taken = self.take(capacity, heap::check_arrival);
            let mut bytes = taken.or_else(|Exhausted| self.take_by_grace(capacity))?;
            bytes.extend_from_slice(payload);
            return Ok(Bytes::Pooled(bytes));
        }
        let mut bytes = Bytes::EMPTY;
        bytes.fill(payload);
        Ok(bytes)
    }

    /// Makes sure that the next copy of this length, which is new work, takes no memory.
    pub fn make_room(&mut self, len: usize) -> Result<(), Exhausted> {
        match Self::capacity_for(len) {
            0 => Ok(()),
            capacity => {
                self.take(capacity, heap::check_new).and_then(|bytes| self.put(bytes, capacity))
            }
        }
    }

    #[inline(never)]
    fn take(
        &mut self,
        capacity: usize,
        check: fn(usize) -> Result<(), Exhausted>,
    ) -> Result<Vec<u8>, Exhausted> {
        if let Some(bytes) = self.idle.get_mut(capacity.ilog2() as usize).and_then(Vec::pop) {
            self.idle_bytes -= capacity;
            return Ok(bytes);
        }
        if capacity > self.checked_bytes {
            check(capacity.max(BYTES_PER_CHECK))?;
            self.checked_bytes = capacity.max(BYTES_PER_CHECK);
        }
        self.checked_bytes -= capacity;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(capacity).or(Err(Exhausted))?;
        Ok(bytes)
    }

    #[cold]
    fn take_by_grace(&mut self, capacity: usize) -> Result<Vec<u8>, Exhausted> {
        (self.graced_bytes + capacity <= GRACE_BYTES).then_some(()).ok_or(Exhausted)?;
        self.graced_bytes += capacity;
        self.take(capacity, |_| Ok(())).inspect(|_| self.checked_bytes = 0)
    }

    fn put(&mut self, mut bytes: Vec<u8>, capacity: usize) -> Result<(), Exhausted> {
        let class = capacity.ilog2() as usize;
        if let Some(more) = (class + 1).checked_sub(self.idle.len()) {
            self.idle.make_room(more)?;
            self.idle.resize_with(class + 1, Vec::new);
        }
        self.idle[class].make_room(1)?;
        bytes.clear();
        self.idle[class].push(bytes);
        self.idle_bytes += capacity;
        Ok(())
    }

    #[inline(always)]
    pub fn recycle(&mut self, bytes: Bytes) {
        if let Bytes::Pooled(bytes) = bytes {
            self.shelve(bytes);
        }
    }

    #[inline(never)]
    fn shelve(&mut self, bytes: Vec<u8>) {
        let capacity = Self::capacity_for(bytes.len());
        if self.idle_bytes + capacity <= IDLE_LIMIT_BYTES {
            // With no room to list it, it is freed.
            let _ = self.put(bytes, capacity);
        }
    }
}
