//! The handles, flags and small values that many calls share.

use std::time::Duration;

use bytemuck::Zeroable;
use tautline::{Address, Any, Datatype, ErrorKind, Op, Source, Status, Tag};

use crate::prelude::*;

/// A communicator. Thread rule: that of its endpoint, or of the shared handle.
pub type tautline_comm = u64;
/// An ordered set of processes. Thread rule: that of its endpoint.
pub type tautline_group = u64;
/// An operation that is under way. Thread rule: that of its endpoint.
pub type tautline_request = u64;
/// A message that a probe has taken. Thread rule: that of its endpoint.
pub type tautline_message = u64;
/// A completion queue. Thread rule: that of its endpoint.
pub type tautline_queue = u64;
/// Registered memory. Thread rule: that of its endpoint, though any thread may use the memory.
pub type tautline_region = u64;
/// A window. Thread rule: that of its endpoint.
pub type tautline_window = u64;
/// Something that a shared handle has accepted. Thread rule: any thread, at any time.
pub type tautline_operation = u64;

/// No handle of any kind has this value.
pub const TAUTLINE_NONE: u64 = 0;
/// The communicator of all ranks that the job started with, on every endpoint.
pub const TAUTLINE_WORLD: u64 = 1;

/// A timeout that never passes, as does any negative one.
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

/// A run of bytes that is only read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_slice {
    pub data: In<c_void>,
    pub bytes: usize,
}

impl From<Status> for tautline_status {
    #[inline]
    fn from(Status { source, tag, bytes, .. }: Status) -> Self {
        Self { source, tag, bytes }
    }
}

#[inline]
pub fn timeout(timeout_ns: i64) -> Option<Duration> {
    (timeout_ns > TAUTLINE_FOREVER).then(|| Duration::from_nanos(timeout_ns.unsigned_abs()))
}

/// Looks for something if the timeout is zero, and else waits for it.
pub fn within<T>(
    timeout_ns: i64,
    look: impl FnOnce() -> tautline::Result<Option<T>>,
    wait: impl FnOnce(Option<Duration>) -> tautline::Result<T>,
) -> Result<Option<T>> {
    match if timeout_ns == 0 { look() } else { wait(timeout(timeout_ns)).map(Some) } {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        found => Ok(found?),
    }
}

#[inline]
pub fn check_flags(flags: u32, known: u32) -> Result {
    match flags & !known {
        0 => Ok(()),
        other => Err(Error::invalid(format!("the flags {other:#x} have no meaning here"))),
    }
}

/// Reads flags of which only one is allowed.
#[inline]
pub fn has_flag(flags: u32, flag: u32) -> Result<bool> {
    check_flags(flags, flag).map(|()| flags != 0)
}

#[inline]
pub fn pattern(from: usize, tag: u64, flags: u32) -> Result<(Source, Tag)> {
    let from = if from == TAUTLINE_ANY_SOURCE { Any.into() } else { from.into() };
    Ok((from, if has_flag(flags, TAUTLINE_FLAG_ANY_TAG)? { Any.into() } else { tag.into() }))
}

pub fn unknown(what: &str, value: u32) -> Error {
    Error::invalid(format!("there is no {what} {value}"))
}

pub fn read_datatype(datatype: tautline_datatype) -> Result<Datatype> {
    Ok(match datatype {
        TAUTLINE_TYPE_INT8 => Datatype::I8,
        TAUTLINE_TYPE_INT16 => Datatype::I16,
        TAUTLINE_TYPE_INT32 => Datatype::I32,
        TAUTLINE_TYPE_INT64 => Datatype::I64,
        TAUTLINE_TYPE_UINT8 => Datatype::U8,
        TAUTLINE_TYPE_UINT16 => Datatype::U16,
        TAUTLINE_TYPE_UINT32 => Datatype::U32,
        TAUTLINE_TYPE_UINT64 => Datatype::U64,
        TAUTLINE_TYPE_FLOAT => Datatype::F32,
        TAUTLINE_TYPE_DOUBLE => Datatype::F64,
        _ => return Err(unknown("datatype", datatype)),
    })
}

pub fn read_op(op: tautline_op) -> Result<Op> {
    Ok(match op {
        TAUTLINE_OP_SUM => Op::Sum,
        TAUTLINE_OP_PRODUCT => Op::Product,
        TAUTLINE_OP_MIN => Op::Min,
        TAUTLINE_OP_MAX => Op::Max,
        TAUTLINE_OP_LOGICAL_AND => Op::LogicalAnd,
        TAUTLINE_OP_LOGICAL_OR => Op::LogicalOr,
        TAUTLINE_OP_LOGICAL_XOR => Op::LogicalXor,
        TAUTLINE_OP_BIT_AND => Op::BitAnd,
        TAUTLINE_OP_BIT_OR => Op::BitOr,
        TAUTLINE_OP_BIT_XOR => Op::BitXor,
        TAUTLINE_OP_REPLACE => Op::Replace,
        TAUTLINE_OP_NO_OP => Op::NoOp,
        _ => return Err(unknown("op", op)),
    })
}

pub fn read_address(data: In<c_void>, bytes: usize) -> Result<Address> {
    Ok(Address::from_bytes(data.span(bytes, "address")?.bytes()).map_err(tautline::Error::from)?)
}

/// As many whole characters as fit before a NUL.
pub fn text<const N: usize>(text: &str) -> [c_char; N] {
    let end = (0..N.min(text.len() + 1)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    std::array::from_fn(|index| if index < end { text.as_bytes()[index] as c_char } else { 0 })
}
