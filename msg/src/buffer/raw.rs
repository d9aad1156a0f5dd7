//! Addresses of buffers, for requests that outlive any borrow.
//!
//! Their soundness rests on one rule, which all of this crate keeps: whoever makes a [`Src`] or a
//! [`Dst`] keeps that memory alive, and otherwise unused, until the request given it has ended;
//! and a request ends only once neither the driver nor a peer can touch its memory.

use bytemuck::Pod;
use smallvec::SmallVec;
use tautline_driver::Span;
use tautline_driver::internal::heap::{self, Exhausted};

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

// SAFETY: they stand for `&[u8]` and `&mut [u8]`, which can move between threads.
unsafe impl Send for Src {}
// SAFETY: as above.
unsafe impl Send for Dst {}

#[inline]
fn check(offset: usize, len: usize, whole: usize) {
    assert!(offset <= whole && len <= whole - offset, "a range lies outside its buffer");
}

impl Src {
    #[inline]
    pub(crate) fn of<T: Pod>(data: &[T]) -> Self {
        Self { start: data.as_ptr().cast(), len: size_of_val(data) }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        check(offset, len, self.len);
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the module's rule; plain data has no padding.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub(crate) fn span(self) -> Span {
        // SAFETY: the module's rule.
        unsafe { Span::from_raw_const(self.start, self.len) }
    }
}

impl Dst {
    #[inline]
    pub(crate) fn of<T: Pod>(data: &mut [T]) -> Self {
        Self { start: data.as_mut_ptr().cast(), len: size_of_val(data) }
    }

    #[inline]
    pub(super) const fn from_parts(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        check(offset, len, self.len);
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub(crate) fn as_src(self) -> Src {
        Src { start: self.start, len: self.len }
    }

    #[inline(always)]
    pub(crate) fn write(self, offset: usize, bytes: &[u8]) {
        let to = self.part(offset, bytes.len()).start;
        // SAFETY: the module's rule, and `part` has checked the range. Any bytes are plain data,
        // and `bytes` is a frame, a kept message or another piece of a plan, so it lies apart.
        unsafe { tautline_driver::cpu::copy(bytes.as_ptr(), to, bytes.len()) }
    }

    /// Nothing else may use these bytes meanwhile, not even the same request.
    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the module's rule. Any bytes are plain data.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    pub(crate) fn span(self) -> Span {
        // SAFETY: the module's rule.
        unsafe { Span::from_raw(self.start, self.len) }
    }
}

/// A list of fewer needs no check of the heap.
const MANY_PIECES: usize = 256;

/// The pieces of one outgoing message.
#[derive(Clone, Default)]
pub struct Segments {
    pieces: SmallVec<[Src; 2]>,
    len: usize,
}

impl Segments {
    #[inline]
    pub(crate) fn one(piece: Src) -> Self {
        Self { pieces: SmallVec::from_buf_and_len([piece; 2], 1), len: piece.len }
    }

    pub(crate) fn push(&mut self, piece: Src) {
        if piece.len == 0 || self.check_whole().is_err() {
            return;
        }
        let count = self.pieces.len();
        let doubles = count >= MANY_PIECES && count == self.pieces.capacity();
        if doubles && heap::check(2 * count * size_of::<Src>()).is_err() {
            self.len = usize::MAX;
            return;
        }
        self.pieces.push(piece);
        self.len += piece.len;
    }

    /// Whether there was memory for all that was pushed.
    #[inline]
    pub(crate) fn check_whole(&self) -> Result<(), Exhausted> {
        if self.len == usize::MAX { Err(Exhausted) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn pieces(&self) -> &[Src] {
        &self.pieces
    }
}
