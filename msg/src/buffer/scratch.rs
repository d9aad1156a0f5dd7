//! Working memory that a service owns.

use bytemuck::{Pod, Zeroable};
use tautline_core::Dst;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; Scratch::ALIGN_BYTES]);

/// Aligned memory for requests to work on. Its owner must end those requests before it drops this,
/// or else leak it.
pub(crate) struct Scratch {
    _lines: Vec<CacheLine>,
    buffer: Dst,
}

impl Scratch {
    pub const ALIGN_BYTES: usize = 64;
    pub const EMPTY: Self = Self { _lines: Vec::new(), buffer: Dst::EMPTY };

    /// Allocates at least `len` zeroed bytes. The caller of a collective sets that, so this can fail.
    pub fn allocate(len: usize) -> Option<Self> {
        let count = len.div_ceil(Self::ALIGN_BYTES);
        let mut lines = bytemuck::try_zeroed_vec::<CacheLine>(count).ok()?;
        // SAFETY: moving the vector does not move its bytes, nothing else refers to them, and the
        // owner keeps this value for as long as the buffer is used.
        let buffer = unsafe { Dst::new(lines.as_mut_ptr().cast(), count * Self::ALIGN_BYTES) };
        Some(Self { _lines: lines, buffer })
    }

    #[inline(always)]
    pub fn buffer(&self) -> Dst {
        self.buffer
    }
}
