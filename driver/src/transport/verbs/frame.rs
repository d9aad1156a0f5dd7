//! What one send carries: the header's three little-endian words, and then the payload.
//!
//! The kind and the returned credits go as immediate data. So a message of 8 bytes has 32 in all,
//! which mlx5 delivers inside its completion.

use crate::types::Header;

pub(super) const HEADER_BYTES: usize = size_of::<Header>();
pub(super) const MAX_PAYLOAD_BYTES: usize = 8 << 10;
pub(super) const MAX_FRAME_BYTES: usize = HEADER_BYTES + MAX_PAYLOAD_BYTES;
pub(super) const CACHE_LINE_BYTES: usize = 64;
pub(super) const SLOT_BYTES: usize = MAX_FRAME_BYTES.next_multiple_of(CACHE_LINE_BYTES);

/// The connector's first frame, which shows that its queue pair is ready to receive.
pub(super) const KIND_HELLO: u8 = 16;
/// Returns credits and nothing else.
pub(super) const KIND_UPDATE: u8 = 17;
/// A last, signalled frame, whose acknowledgement covers all that went before.
pub(super) const KIND_LAST: u8 = 18;

/// A send's immediate data.
#[derive(Clone, Copy)]
pub(super) struct Immediate {
    pub kind: u8,
    /// The credits that the frame returns. No window has 2²⁴ of them.
    pub returned: u32,
}

impl Immediate {
    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.returned << 8 | u32::from(self.kind)
    }

    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self { kind: bits as u8, returned: bits >> 8 }
    }
}
