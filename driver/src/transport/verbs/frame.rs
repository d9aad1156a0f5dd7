//! What one send carries. Numbers are little-endian.

use bytemuck::{Pod, Zeroable};

use crate::types::Header;

pub(super) const MAX_PAYLOAD_BYTES: usize = 8 << 10;
pub(super) const MAX_FRAME_BYTES: usize = size_of::<Prefix>() + MAX_PAYLOAD_BYTES;
pub(super) const CACHE_LINE_BYTES: usize = 64;
pub(super) const SLOT_BYTES: usize = MAX_FRAME_BYTES.next_multiple_of(CACHE_LINE_BYTES);

/// The connector's first frame, which shows that its queue pair is ready to receive.
pub(super) const KIND_HELLO: u8 = 16;
/// Returns credits and nothing else.
pub(super) const KIND_UPDATE: u8 = 17;
/// A last, signalled frame, whose acknowledgement covers all that went before.
pub(super) const KIND_LAST: u8 = 18;

/// What precedes the payload in every frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Prefix {
    pub header: Header,
    pub returned: u32,
    pub kind: u8,
    pub reserved: [u8; 3],
}
crate::assert_layout!(Prefix, 32, header: 0, returned: 24, kind: 28);

impl Prefix {
    #[inline]
    pub fn new(kind: u8, header: Header, returned: u32) -> Self {
        Self { header: header.map(u64::to_le), returned: returned.to_le(), kind, reserved: [0; 3] }
    }
}
