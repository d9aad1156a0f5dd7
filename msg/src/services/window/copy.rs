//! A put or a get, with the caller's buffer.

use tautline_core::{Delivery, Dst, Error, ErrorKind, Result, Src};
use tautline_driver::Span;

/// A copy to or from a target's memory.
#[derive(Clone, Copy)]
pub(crate) enum CopyOp {
    Put(Src),
    Get(Dst),
}

impl CopyOp {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Put(from) => from.len(),
            Self::Get(into) => into.len(),
        }
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        match self {
            Self::Put(from) => Self::Put(from.part(offset, len)),
            Self::Get(into) => Self::Get(into.part(offset, len)),
        }
    }

    #[inline]
    pub fn name(self) -> &'static str {
        if self.is_put() { "put" } else { "get" }
    }

    #[inline]
    pub fn is_put(self) -> bool {
        matches!(self, Self::Put(_))
    }

    /// Does the copy with loads and stores.
    #[inline]
    pub fn apply(self, memory: &Span, offset: usize) {
        match self {
            Self::Put(from) => memory.copy_from(offset, from.bytes()),
            Self::Get(mut into) => memory.copy_to(offset, into.bytes_mut()),
        }
    }
}

#[inline]
pub(crate) fn check_range(offset: usize, len: usize, whole: usize) -> Result<()> {
    if offset.checked_add(len).is_some_and(|end| end <= whole) {
        return Ok(());
    }
    Err(Error::invalid(format!("{len} bytes at byte {offset} do not fit a target of {whole}")))
}

/// The error of a put that was cancelled after it may have written something.
#[cold]
pub(super) fn cancelled_too_late() -> Error {
    Error::new(ErrorKind::Abandoned, "it was cancelled while under way")
        .with_delivery(Delivery::Possibly)
}
