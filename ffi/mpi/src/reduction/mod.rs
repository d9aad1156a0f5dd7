//! Chooses the reduction for an operation and a datatype. Reductions work on packed data.

use std::cell::Cell;

use tautline::{Datatype, Op, Reduction};

use crate::datatype::{self, Number, Predefined, Typemap};
use crate::memory::Items;
use crate::pointer::{Scratch, Span};
use crate::prelude::*;
use crate::serial::Serial;
use crate::table::{Registry, is_predefined, unknown};

pub mod compound;
mod long_double;

/// The user-defined operations, and whether each commutes.
pub static OPERATIONS: Registry<MPI_Op, (Callback<MPI_User_function>, bool)> = Registry::empty();

/// Holds the error or exception of a user-defined operation, for the call that ran it.
#[derive(Clone, Default)]
pub struct UserOpError(Option<Rc<Cell<Option<Error>>>>);

impl UserOpError {
    /// For a call without a user-defined operation.
    pub const NONE: Self = Self(None);

    /// Replaces a collective's error with that of the user-defined operation, if that has failed.
    #[cold]
    pub fn explain(&self, error: impl Into<Error>) -> Error {
        let cause = self.0.as_ref().and_then(|cause| cause.take());
        cause.map_or_else(|| error.into(), Error::after_turn)
    }
}

pub enum Reducer {
    BuiltIn(Op, Datatype),
    Custom(Reduction, UserOpError),
}

/// Tautline's own operation and type for these, if the standard allows them together.
#[inline]
pub fn built_in(op: MPI_Op, of: &Predefined) -> Option<(Op, Datatype)> {
    use Number::*;
    let op = match (op, of.number) {
        (MPI_SUM, Signed | Unsigned | Real) => Op::Sum,
        (MPI_PROD, Signed | Unsigned | Real) => Op::Product,
        (MPI_MIN, Signed | Unsigned | Real) => Op::Min,
        (MPI_MAX, Signed | Unsigned | Real) => Op::Max,
        (MPI_LAND, Signed | Unsigned | Logical) => Op::LogicalAnd,
        (MPI_LOR, Signed | Unsigned | Logical) => Op::LogicalOr,
        (MPI_LXOR, Signed | Unsigned | Logical) => Op::LogicalXor,
        (MPI_BAND, Signed | Unsigned | Bits) => Op::BitAnd,
        (MPI_BOR, Signed | Unsigned | Bits) => Op::BitOr,
        (MPI_BXOR, Signed | Unsigned | Bits) => Op::BitXor,
        _ => return None,
    };
    Some((op, number(of)?))
}

/// Tautline's type for a plain value.
#[inline]
pub fn number(of: &Predefined) -> Option<Datatype> {
    Some(match (of.number, of.value_bytes) {
        _ if of.is_pair => return None,
        (Number::Complex, _) | (_, 16) => return None,
        (Number::Real, 4) => Datatype::F32,
        (Number::Real, _) => Datatype::F64,
        (Number::Signed, 1) => Datatype::I8,
        (Number::Signed, 2) => Datatype::I16,
        (Number::Signed, 4) => Datatype::I32,
        (Number::Signed, _) => Datatype::I64,
        (_, 1) => Datatype::U8,
        (_, 2) => Datatype::U16,
        (_, 4) => Datatype::U32,
        (_, _) => Datatype::U64,
    })
}

/// The one predefined type that a datatype is made of.
pub fn element(datatype: MPI_Datatype) -> Result<&'static Predefined> {
    let map = datatype::committed(datatype)?;
    let element = map.uniform().or_else(|| Predefined::get(MPI_INT).filter(|_| map.size() == 0));
    element
        .ok_or_else(|| Error::new(MPI_ERR_OP, "a predefined operation needs elements of one type"))
}

/// How many of the elements that an operation combines make up one item of a datatype.
pub fn elements_per_item(op: MPI_Op, datatype: MPI_Datatype) -> Result<usize> {
    let size = datatype::map(datatype)?.size();
    Ok(size / if is_predefined(op) { element(datatype)?.size() } else { size.max(1) })
}

#[cold]
pub fn invalid_op(op: MPI_Op, of: &Predefined) -> Error {
    if op == MPI_OP_NULL {
        return unknown(op);
    }
    Error::new(MPI_ERR_OP, format!("this call cannot apply that operation to {}", of.name))
}

impl Reducer {
    #[inline]
    pub fn new(op: MPI_Op, datatype: MPI_Datatype) -> Result<Self> {
        match Predefined::get(datatype).and_then(|of| built_in(op, of)) {
            Some((op, datatype)) => Ok(Self::BuiltIn(op, datatype)),
            None => Self::general(op, datatype),
        }
    }

    fn general(op: MPI_Op, datatype: MPI_Datatype) -> Result<Self> {
        if is_predefined(op) {
            let of = element(datatype)?;
            let found = built_in(op, of).map(|(op, datatype)| Self::BuiltIn(op, datatype));
            return found
                .or_else(|| {
                    compound::reduction(op, of).map(|it| Self::Custom(it, UserOpError::NONE))
                })
                .ok_or_else(|| invalid_op(op, of));
        }
        let (function, commutes) = OPERATIONS.get(op)?;
        let map = Serial::new(datatype::committed(datatype)?);
        let held = Serial::new(datatype::DATATYPES.get(datatype)?);
        let cause = Rc::new(Cell::new(None));
        let (failure, cause) = (UserOpError(Some(cause.clone())), Serial::new(cause));
        let reduction = Reduction::over_bytes(map.size().max(1), move |left, right| {
            let mut run = || {
                // The program may have freed the datatype, and its function still needs a handle.
                let table = &datatype::DATATYPES;
                let freed = !table.get(datatype).is_ok_and(|now| Rc::ptr_eq(&now, &held));
                let handle = if freed { table.insert(Rc::clone(&held))? } else { datatype };
                // The function's count is an `int`.
                let most = map.size().max(1).saturating_mul(c_int::MAX as usize);
                let mut runs = left.chunks(most).zip(right.chunks_mut(most));
                let applied =
                    runs.try_for_each(|(left, right)| apply(function, (handle, &map), left, right));
                applied.and(if freed { table.remove(handle).map(drop) } else { Ok(()) })
            };
            // Tautline turns a panic into an error of the collective. `resume_unwind` prints
            // nothing.
            if let Err(error) = run() {
                cause.set(Some(error));
                std::panic::resume_unwind(Box::new(()));
            }
        });
        Ok(Self::Custom(if commutes { reduction.commutative() } else { reduction }, failure))
    }
}

/// Runs a user-defined operation. It expects operands in its datatype's layout, so packed data with
/// gaps is unpacked first.
fn apply(
    function: Callback<MPI_User_function>,
    (datatype, map): (MPI_Datatype, &Rc<Typemap>),
    left: &[u8],
    right: &mut [u8],
) -> Result {
    let (len, count) = (left.len(), left.len().checked_div(map.size()).unwrap_or(0));
    // SAFETY: both are borrowed until this returns, and only `right` is written.
    let (left, right) = unsafe {
        (Span::new(left.as_ptr().cast_mut(), len), Span::new(right.as_mut_ptr(), right.len()))
    };
    let origins = [left, right].map(|span| Buf::from(span).offset(map.true_lower().wrapping_neg()));
    let is_aligned = |origin: &Buf| origin.address().is_multiple_of(map.alignment());
    if map.is_unpadded() && origins.iter().all(is_aligned) {
        return function.call(origins[0], origins[1], count as c_int, datatype);
    }
    // The function may copy whole items, padding included. The margin keeps them aligned.
    let (start, len) = map.footprint(count)?;
    let margin = start.rem_euclid(16);
    let lay_out = |packed: Span| {
        let room = Scratch::new(len + margin as usize)?;
        let origin = Buf::from(room.span()).offset(margin.wrapping_sub(start));
        let items = Items::of(origin, count, map.clone())?;
        items.unpack(packed);
        Ok::<_, Error>((items, room))
    };
    let ((from, _from_room), (into, _into_room)) = (lay_out(left)?, lay_out(right)?);
    function.call(from.origin(), into.origin(), count as c_int, datatype)?;
    into.pack(right);
    Ok(())
}
