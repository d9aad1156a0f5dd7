//! The handle of a peer.

use std::fmt;
use std::num::NonZeroU32;

/// One incarnation of another endpoint. A handle is refused once its peer has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    index: u32,
    generation: NonZeroU32,
}

impl Peer {
    #[inline]
    pub(crate) fn new(index: u32, generation: NonZeroU32) -> Self {
        Self { index, generation }
    }

    #[inline]
    pub(crate) fn generation(self) -> NonZeroU32 {
        self.generation
    }

    /// A small number for indexing the caller's own tables. It is reused after removal.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    #[cfg(test)]
    pub(crate) fn numbered(index: u32) -> Self {
        Self { index, generation: NonZeroU32::MIN }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.index)
    }
}
