//! A run of bytes that Rust does not own.

use tautline::Foreign;

/// A run of bytes that whoever made it has vouched for.
#[derive(Clone, Copy)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: what `new` asks holds on any thread.
unsafe impl Send for Span {}

#[allow(clippy::len_without_is_empty, reason = "its users only measure it")]
impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// Vouches for `len` bytes at `start`, which is not null.
    ///
    /// # Safety
    /// They must stay valid while the span, or anything that is made from it, is in use. They must
    /// be writable if that writes them, and nothing else may touch them meanwhile. If it is only
    /// used through [`Span::part`], or as a [`Foreign`] with blocks, that is asked of those alone.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// Where it starts, with the provenance exposed.
    #[inline]
    pub fn address(self) -> usize {
        self.start.expose_provenance()
    }

    /// How many bytes it has.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the two share a byte, so that neither may be a slice while the other is written.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        let (a, b) = (self.start.addr(), other.start.addr());
        a.max(b) < a.saturating_add(self.len).min(b.saturating_add(other.len))
    }

    /// Some of its bytes.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a part lies outside its buffer");
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// For a blocking call to read.
    #[inline]
    pub fn bytes<'call>(self) -> &'call [u8] {
        // SAFETY: what `new` asks.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// For a blocking call to write.
    #[inline]
    pub fn bytes_mut<'call>(self) -> &'call mut [u8] {
        // SAFETY: what `new` asks.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// For a request.
    #[inline]
    pub fn foreign(self) -> Foreign {
        // SAFETY: what `new` asks.
        unsafe { Foreign::new(self.start, self.len) }
    }

    /// Copies as much as both have. They may overlap.
    #[inline]
    pub fn copy_from(self, from: Self) {
        // SAFETY: what `new` asks.
        unsafe { self.start.copy_from(from.start, self.len.min(from.len)) }
    }
}
