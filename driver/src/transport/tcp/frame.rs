//! The bytes of a data stream: frames, each a head and then its payload, with no padding.

use bytemuck::{Pod, Zeroable};

use crate::assert_layout;
use crate::types::Header;

pub(super) const HEAD_BYTES: usize = size_of::<Wire>();
/// The largest frame just fits into four of the kernel's largest segments. A short fifth segment
/// would cost as much as a full one.
pub(super) const MAX_PAYLOAD_BYTES: usize = 254 << 10;
pub(super) const MAX_FRAME_BYTES: usize = HEAD_BYTES + MAX_PAYLOAD_BYTES;

/// The last frame of a stream that ends in good order. Lower kinds are the endpoint's.
pub(super) const KIND_GOODBYE: u8 = 16;
/// A caller's message that the reader must make its kernel acknowledge at once.
pub(super) const KIND_QUICK_ACK: u8 = 17;

/// Starts every frame, so that a stream that is out of step is detected.
const MARK: [u8; 3] = *b"TLF";

/// Every number is little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wire {
    mark: [u8; 3],
    kind: u8,
    len: u32,
    header: Header,
}

assert_layout!(Wire, 32, mark: 0, kind: 3, len: 4, header: 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub kind: u8,
    pub header: Header,
    /// The payload's length, at most [`MAX_PAYLOAD_BYTES`].
    pub len: usize,
}

impl Head {
    #[inline]
    pub fn encode(&self) -> [u8; HEAD_BYTES] {
        let (len, header) = ((self.len as u32).to_le(), self.header.map(u64::to_le));
        bytemuck::cast(Wire { mark: MARK, kind: self.kind, len, header })
    }

    /// An error says how the peer broke the protocol.
    #[inline]
    pub fn decode(bytes: &[u8; HEAD_BYTES]) -> Result<Self, &'static str> {
        let Wire { mark, kind, len, header } = bytemuck::pod_read_unaligned(bytes);
        let len = u32::from_le(len) as usize;
        if mark != MARK {
            Err("it sent bytes that are not a frame")
        } else if len > MAX_PAYLOAD_BYTES {
            Err("it sent a frame above the size limit")
        } else if kind > KIND_QUICK_ACK || (kind == KIND_GOODBYE && len > 0) {
            Err("it sent a frame of an unknown kind or shape")
        } else {
            Ok(Self { kind, header: header.map(u64::from_le), len })
        }
    }
}
