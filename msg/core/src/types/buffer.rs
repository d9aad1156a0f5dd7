//! Raw buffers: the addresses that a request keeps after the call that started it has returned.
//!
//! The maker of a raw buffer keeps the memory alive until the request has ended. In return, the
//! core ends a request only when neither the driver nor a peer can touch that memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use tautline_driver::{Span, cpu};

/// Bytes that a request reads.
#[derive(Clone, Copy)]
pub struct Src {
    start: *const u8,
    len: usize,
}

/// Bytes that a request writes.
#[derive(Clone, Copy)]
pub struct Dst {
    start: *mut u8,
    len: usize,
}

// SAFETY: a `Src` stands for a `&[u8]`, which can move between threads.
unsafe impl Send for Src {}
// SAFETY: a `Dst` stands for a `&mut [u8]`, which can move between threads.
unsafe impl Send for Dst {}

#[inline]
fn check_range(offset: usize, len: usize, whole: usize) {
    assert!(offset <= whole && len <= whole - offset, "a range lies outside its buffer");
}

#[expect(clippy::len_without_is_empty, reason = "an empty buffer is no special case")]
impl Src {
    /// Keeps the address of `bytes`.
    ///
    /// # Safety
    /// The bytes must stay alive and unchanged until the last use of this value or a copy of it. A
    /// request uses its buffer until it has ended.
    #[inline]
    pub unsafe fn new(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// A range of the buffer. Panics if the range lies outside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        check_range(offset, len, self.len);
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the promise made to `new`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn span(self) -> Span {
        // SAFETY: the promise made to `new`.
        unsafe { Span::from_raw_const(self.start, self.len) }
    }
}

#[expect(clippy::len_without_is_empty, reason = "an empty buffer is no special case")]
impl Dst {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// Keeps the address of `len` bytes at `start`, which is not null.
    ///
    /// # Safety
    /// The bytes must stay alive until the last use of this value or a copy of it, and no byte may
    /// be written while anything else uses it. A request uses its buffer until it has ended.
    #[inline]
    pub const unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// A range of the buffer. Panics if the range lies outside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        check_range(offset, len, self.len);
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub fn as_src(self) -> Src {
        Src { start: self.start, len: self.len }
    }

    /// Copies `bytes` to `offset`. Panics if they do not fit.
    #[inline(always)]
    pub fn write(self, offset: usize, bytes: &[u8]) {
        let to = self.part(offset, bytes.len()).start;
        // SAFETY: `part` has checked the range. By the promise made to `new`, nothing else uses
        // these bytes, so `bytes` lies elsewhere.
        unsafe { cpu::copy(bytes.as_ptr(), to, bytes.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise made to `new`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub fn span(self) -> Span {
        // SAFETY: the promise made to `new`.
        unsafe { Span::from_raw(self.start, self.len) }
    }
}

/// Copies `from` to the start of `to`, with no call if it is short.
#[inline(always)]
pub(crate) fn copy_bytes(from: &[u8], to: &mut [u8]) {
    let to = &mut to[..from.len()];
    // SAFETY: the slices have one length, and a unique borrow overlaps no other.
    unsafe { cpu::copy(from.as_ptr(), to.as_mut_ptr(), from.len()) }
}

/// Memory of the library's own, for a request to fill.
pub(crate) struct Storage {
    /// Must not be read before the request has ended.
    pub bytes: Arc<Vec<u8>>,
    pub buffer: Dst,
    /// The request must own this, which keeps `buffer` alive.
    pub retained: Box<dyn Send>,
}

impl Storage {
    /// Allocates zeroed memory. A peer sets the length, so this can fail.
    pub fn allocate(len: usize) -> Option<Self> {
        let mut bytes = bytemuck::try_zeroed_vec::<u8>(len).ok()?;
        // SAFETY: moving the vector does not move its bytes, and the fields' rules cover the rest.
        let buffer = unsafe { Dst::new(bytes.as_mut_ptr(), len) };
        let bytes = Arc::new(bytes);
        Some(Self { retained: Box::new(bytes.clone()), bytes, buffer })
    }
}
