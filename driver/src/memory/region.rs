//! Registered memory with one owner.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crate::os::mapping::Mapping;

/// Where a region's memory lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary memory of this process.
    #[default]
    Host,
    /// Memory that peers on this host can also map. It holds a file descriptor, until
    /// [`Span::stop_sharing`](crate::Span::stop_sharing).
    Shareable,
}

pub(crate) enum Backing {
    Private {
        _mapping: Mapping,
    },
    /// `passed` is set once another process may have it mapped, which cannot be undone.
    Shared {
        mapping: Mapping,
        file: Mutex<Option<Arc<OwnedFd>>>,
        passed: AtomicBool,
    },
    /// The caller vouches for it.
    Foreign,
}

/// What all slices of one registration keep alive.
pub(crate) struct Allocation {
    /// Declared first, so that devices let go of the memory before it is unmapped.
    pub _registrations: Vec<Arc<dyn Any + Send + Sync>>,
    pub backing: Backing,
}

/// Registered memory that only its owner can touch. A region dereferences to bytes, can be split
/// into independent parts, and may outlive its endpoint.
pub struct Region {
    start: *mut u8,
    len: usize,
    allocation: Arc<Allocation>,
}

// SAFETY: a region owns its bytes as a `Vec<u8>` does.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// # Safety
    /// `len` initialised bytes at `start` are for this region alone while `allocation` lives.
    pub(crate) unsafe fn new(start: *mut u8, len: usize, allocation: Allocation) -> Self {
        Self { start, len, allocation: Arc::new(allocation) }
    }

    /// Keeps the first `at` bytes and returns the rest, under the same registration.
    ///
    /// # Panics
    /// If `at` is past the end.
    #[must_use = "the rest of the region would be lost"]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.len, "cannot split a region of {} bytes at {at}", self.len);
        let (start, len) = (self.start.wrapping_add(at), self.len - at);
        self.len = at;
        Self { start, len, allocation: self.allocation.clone() }
    }

    /// Returns the start and length without borrowing the bytes, which a peer may be writing.
    pub(super) fn raw_parts(&self) -> (*mut u8, usize) {
        (self.start, self.len)
    }

    pub(super) fn backing(&self) -> &Backing {
        &self.allocation.backing
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, live as long as `allocation`, and are only ours.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`; parts made by `split_off` do not overlap.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes)", self.len)
    }
}
