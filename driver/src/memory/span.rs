//! Memory that a device or a peer may be using. It is accessed only by copying.

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::region::{Backing, Region};

/// A shared view of memory for one-sided work. No reference into it exists, so a concurrent
/// write can tear a copy but cannot corrupt anything else.
#[derive(Clone)]
pub struct Span {
    start: *mut u8,
    len: usize,
    writable: bool,
    owner: Option<Arc<Region>>,
}

// SAFETY: bytes that may change are reached only through `copy_racy` and atomics.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

/// Copies memory that may be changing. The function pointer comes from a volatile read, so the
/// compiler cannot know that it is `memmove`, and cannot assume that there is no race. The effect
/// is that of bytewise relaxed atomics.
///
/// # Safety
/// Both ranges are mapped, and `to` may be written.
unsafe fn copy_racy(from: *const u8, to: *mut u8, len: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: a static can be read, and the rest is the caller's promise.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}

impl Region {
    /// Gives up exclusive access, so that devices and peers can use the memory.
    pub fn into_span(self) -> Span {
        let (start, len) = self.raw_parts();
        Span { start, len, writable: true, owner: Some(Arc::new(self)) }
    }
}

impl Span {
    /// A span over the caller's memory.
    ///
    /// # Safety
    /// The bytes must be valid for reads and writes, and not be borrowed, whenever this span or a
    /// copy is used: until work given it has completed, and until a key for it has been revoked.
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, writable: true, owner: None }
    }

    /// A span over the caller's memory that nothing will write through.
    ///
    /// # Safety
    /// As for [`Span::from_raw`], but for reads alone: shared borrows may exist, and nothing may
    /// change the bytes meanwhile.
    pub unsafe fn from_raw_const(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, writable: false, owner: None }
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the span has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A pointer to the first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// Whether the span may be written.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Returns a part of the span.
    ///
    /// # Panics
    /// If the range is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let len = range.end.checked_sub(range.start).expect("the range ends before it starts");
        Self { start: self.at(range.start, len), len, ..self.clone() }
    }

    /// Copies the bytes at `offset` into `out`.
    ///
    /// # Panics
    /// If that is out of bounds.
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: `at` has checked the range, and the memory lives as long as the span is used.
        unsafe { copy_racy(self.at(offset, out.len()), out.as_mut_ptr(), out.len()) }
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Panics
    /// If that is out of bounds, or the span is not writable.
    pub fn copy_from(&self, offset: usize, bytes: &[u8]) {
        assert!(self.writable, "the span is read-only");
        // SAFETY: as in `copy_to`, and the span is writable.
        unsafe { copy_racy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    /// Returns bytes that cannot change while they are sent. A read-only span lends them in place,
    /// and a writable one copies them into `staging`.
    pub(crate) fn steady<'a>(
        &'a self,
        offset: usize,
        len: usize,
        staging: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        if !self.writable {
            // SAFETY: `at` has checked the range, and `from_raw_const` allows shared borrows.
            return unsafe { std::slice::from_raw_parts(self.at(offset, len), len) };
        }
        staging.resize(staging.len().max(len), 0);
        self.copy_to(offset, &mut staging[..len]);
        &staging[..len]
    }

    /// The word at `offset`, for atomic updates by the CPU. These are not atomic with a card's.
    ///
    /// # Panics
    /// If it is out of bounds or not aligned, or the span is not writable.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.at(offset, 8).cast::<u64>();
        assert!(self.writable && word.is_aligned(), "no aligned, writable word at {offset}");
        // SAFETY: it is in bounds, aligned and writable, and no plain reference to it exists.
        unsafe { AtomicU64::from_ptr(word) }
    }

    /// Takes the whole region back, once no other span, key or work in flight refers to it. Memory
    /// that a peer may have mapped never comes back.
    pub fn into_region(mut self) -> Result<Region, Self> {
        let region = match self.owner.take().map(Arc::try_unwrap) {
            Some(Ok(region)) => region,
            Some(Err(owner)) => return Err(Self { owner: Some(owner), ..self }),
            None => return Err(self),
        };
        match region.backing() {
            // Relaxed: `try_unwrap` has synchronised with the drop of the span that set it.
            Backing::Shared { passed, .. } if passed.load(Ordering::Relaxed) => {
                Err(Self { owner: Some(Arc::new(region)), ..self })
            }
            _ => Ok(region),
        }
    }

    /// Closes the descriptor of [`MemoryKind::Shareable`](crate::MemoryKind::Shareable) memory. The
    /// memory cannot be shared with more peers after this. Peers that have the descriptor can still
    /// map it.
    pub fn stop_sharing(&self) {
        let backing = self.owner.as_ref().map(|region| region.backing());
        if let Some(Backing::Shared { file, .. }) = backing
            && let Ok(mut file) = file.lock()
        {
            *file = None;
        }
    }

    /// Returns the file to pass to a peer, if the span covers a whole shareable allocation.
    pub(crate) fn file_to_pass(&self) -> Option<Arc<OwnedFd>> {
        let backing = self.owner.as_ref()?.backing();
        let Backing::Shared { mapping, file, passed } = backing else { return None };
        let file = file.lock().ok()?.clone()?;
        (self.start == mapping.as_ptr() && self.len == mapping.len()).then(|| {
            // Relaxed: see `into_region`.
            passed.store(true, Ordering::Relaxed);
            file
        })
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset.checked_add(len).is_some_and(|end| end <= self.len),
            "{len} bytes at {offset} do not fit a span of {}",
            self.len
        );
        self.start.wrapping_add(offset)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Span({} bytes)", self.len)
    }
}
