//! The handles, flags and small values that many calls share.

use std::ffi::c_char;

use bytemuck::Zeroable;
use tautline::Status;

/// A communicator. Thread rule: that of its endpoint, or of the shared handle.
pub type tautline_comm = u64;
/// An ordered set of processes. Thread rule: that of its endpoint.
pub type tautline_group = u64;
/// An operation that has been started. Thread rule: that of its endpoint.
pub type tautline_request = u64;
/// A message that a probe has taken. Thread rule: that of its endpoint.
pub type tautline_message = u64;
/// A completion queue. Thread rule: that of its endpoint.
pub type tautline_queue = u64;
/// Registered memory. Thread rule: that of its endpoint, though any thread may use the memory.
pub type tautline_region = u64;
/// A window. Thread rule: that of its endpoint.
pub type tautline_window = u64;
/// An operation that was submitted to a shared handle. Thread rule: any thread, at any time.
pub type tautline_operation = u64;

/// No handle of any kind has this value.
pub const TAUTLINE_NONE: u64 = 0;
/// The communicator of all ranks that the job started with, on every endpoint.
pub const TAUTLINE_WORLD: u64 = 1;

/// A timeout that never expires. Any negative timeout means the same.
pub const TAUTLINE_FOREVER: i64 = -1;

/// As a result: there is no such rank.
pub const TAUTLINE_NO_RANK: usize = usize::MAX;
/// As the source of a receive or a probe: any rank.
pub const TAUTLINE_ANY_SOURCE: usize = usize::MAX - 1;
/// As the target of a window's lock, unlock or flush: every rank.
pub const TAUTLINE_ALL_RANKS: usize = usize::MAX - 2;

/// No address or key is longer, in any version.
pub const TAUTLINE_MAX_BLOB_BYTES: usize = 1024;

/// A flag for sends: complete only once a receive has matched the message.
pub const TAUTLINE_FLAG_SYNCHRONOUS: u32 = 1 << 0;
/// A flag for receives and probes: take any tag, whatever `tag` says.
pub const TAUTLINE_FLAG_ANY_TAG: u32 = 1 << 1;

/// A type of number: one of the `TAUTLINE_TYPE_` values.
pub type tautline_datatype = u32;

pub const TAUTLINE_TYPE_INT8: u32 = 1;
pub const TAUTLINE_TYPE_INT16: u32 = 2;
pub const TAUTLINE_TYPE_INT32: u32 = 3;
pub const TAUTLINE_TYPE_INT64: u32 = 4;
pub const TAUTLINE_TYPE_UINT8: u32 = 5;
pub const TAUTLINE_TYPE_UINT16: u32 = 6;
pub const TAUTLINE_TYPE_UINT32: u32 = 7;
pub const TAUTLINE_TYPE_UINT64: u32 = 8;
pub const TAUTLINE_TYPE_FLOAT: u32 = 9;
pub const TAUTLINE_TYPE_DOUBLE: u32 = 10;

/// A way to combine two numbers: one of the `TAUTLINE_OP_` values. Integers wrap. The logical and
/// bitwise ones are for integers only.
pub type tautline_op = u32;

pub const TAUTLINE_OP_SUM: u32 = 1;
pub const TAUTLINE_OP_PRODUCT: u32 = 2;
pub const TAUTLINE_OP_MIN: u32 = 3;
pub const TAUTLINE_OP_MAX: u32 = 4;
pub const TAUTLINE_OP_LOGICAL_AND: u32 = 5;
pub const TAUTLINE_OP_LOGICAL_OR: u32 = 6;
pub const TAUTLINE_OP_LOGICAL_XOR: u32 = 7;
pub const TAUTLINE_OP_BIT_AND: u32 = 8;
pub const TAUTLINE_OP_BIT_OR: u32 = 9;
pub const TAUTLINE_OP_BIT_XOR: u32 = 10;
/// The new value. For windows only.
pub const TAUTLINE_OP_REPLACE: u32 = 11;
/// The old value. For windows only.
pub const TAUTLINE_OP_NO_OP: u32 = 12;

/// Who sent a message, with which tag, and how long it was.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct tautline_status {
    pub source: usize,
    pub tag: u64,
    pub bytes: usize,
}

impl From<Status> for tautline_status {
    #[inline]
    fn from(Status { source, tag, bytes, .. }: Status) -> Self {
        Self { source, tag, bytes }
    }
}

/// Converts text to a C string of `N` bytes, cutting it at a character boundary if it is too long.
pub fn text<const N: usize>(text: &str) -> [c_char; N] {
    let end = (0..N.min(text.len() + 1)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    std::array::from_fn(|index| if index < end { text.as_bytes()[index] as c_char } else { 0 })
}
