//! Converts C arguments to Tautline's types.

use std::ffi::c_void;
use std::time::Duration;

use tautline::{Address, Any, Datatype, ErrorKind, Op, Source, Tag};

use crate::error::{Error, Result};
use crate::pointer::In;
use crate::types::*;

/// A buffer that the library only reads.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_slice {
    pub data: In<c_void>,
    pub bytes: usize,
}

#[inline]
pub fn timeout(timeout_ns: i64) -> Option<Duration> {
    (timeout_ns > TAUTLINE_FOREVER).then(|| Duration::from_nanos(timeout_ns.unsigned_abs()))
}

/// Calls `look` if the timeout is zero, and otherwise `wait`. If nothing is found in time, the
/// call is pending for the reason `why`.
pub fn within<T>(
    timeout_ns: i64,
    why: &'static str,
    look: impl FnOnce() -> tautline::Result<Option<T>>,
    wait: impl FnOnce(Option<Duration>) -> tautline::Result<T>,
) -> Result<T> {
    match if timeout_ns == 0 { look() } else { wait(timeout(timeout_ns)).map(Some) } {
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(Error::pending(why)),
        found => found?.ok_or(Error::pending(why)),
    }
}

#[inline]
pub fn check_flags(flags: u32, known: u32) -> Result {
    match flags & !known {
        0 => Ok(()),
        other => Err(Error::invalid(format!("the flags {other:#x} have no meaning here"))),
    }
}

/// Returns whether `flag` is set. Any other flag is an error.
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
