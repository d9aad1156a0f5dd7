//! Bytes that Rust does not own.

use tautline::Foreign;

/// A pointer and a length, which [`Span::new`]'s caller has promised to be valid.
#[derive(Clone, Copy)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: the contract of `new` holds on any thread.
unsafe impl Send for Span {}

#[allow(clippy::len_without_is_empty, reason = "its users only measure it")]
impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// Wraps `len` bytes at `start`, which must not be null.
    ///
    /// # Safety
    /// The bytes must stay valid while the span, or anything made from it, is in use. If that use
    /// writes them, they must be writable and nothing else may access them meanwhile. If the span
    /// is used only through [`Span::part`], or as a [`Foreign`] with blocks, this applies only to
    /// those parts.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The address of the first byte, with its provenance exposed.
    #[inline]
    pub fn address(self) -> usize {
        self.start.expose_provenance()
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the spans share a byte. If so, neither may be a slice while the other is written.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        let (a, b) = (self.start.addr(), other.start.addr());
        a.max(b) < a.saturating_add(self.len).min(b.saturating_add(other.len))
    }

    /// A sub-range. It panics if the range is outside the span.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a part lies outside its buffer");
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// The bytes as a slice, for a blocking call to read.
    #[inline]
    pub fn bytes<'call>(self) -> &'call [u8] {
        // SAFETY: the contract of `new`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The bytes as a slice, for a blocking call to write.
    #[inline]
    pub fn bytes_mut<'call>(self) -> &'call mut [u8] {
        // SAFETY: the contract of `new`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// The bytes as the buffer of a request.
    #[inline]
    pub fn foreign(self) -> Foreign {
        // SAFETY: the contract of `new`.
        unsafe { Foreign::new(self.start, self.len) }
    }

    /// Copies as many bytes as the shorter span has. The spans may overlap.
    #[inline]
    pub fn copy_from(self, from: Self) {
        // SAFETY: the contract of `new`.
        unsafe { self.start.copy_from(from.start, self.len.min(from.len)) }
    }
}
