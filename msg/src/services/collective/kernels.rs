//! The loops behind the built-in operations.
//!
//! Each loop gives the same bits whichever operand comes first and whichever instructions run it,
//! so ranks that combine the same pair agree.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::op::{Datatype, Op};

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn zip<T: Pod, F: Fn(T, T) -> T>(into: &mut [u8], from: &[u8], f: F) {
    let pairs = into.chunks_exact_mut(size_of::<T>()).zip(from.chunks_exact(size_of::<T>()));
    for (into, from) in pairs {
        let result = f(pod_read_unaligned(into), pod_read_unaligned(from));
        into.copy_from_slice(bytes_of(&result));
    }
}

macro_rules! integers {
    ($type:ty, $op:ident, $into:ident, $from:ident) => {{
        // An opaque zero hides from the compiler that an element may keep its value. It would then
        // use masked stores, which some processors run five times more slowly.
        let zero: $type = std::hint::black_box(0);
        match $op {
            Op::Sum => zip($into, $from, <$type>::wrapping_add),
            Op::Product => zip($into, $from, <$type>::wrapping_mul),
            Op::Min => zip($into, $from, move |a: $type, b| (a ^ zero).min(b)),
            Op::Max => zip($into, $from, move |a: $type, b| (a ^ zero).max(b)),
            Op::LogicalAnd => zip($into, $from, |a: $type, b| ((a != 0) & (b != 0)).into()),
            Op::LogicalOr => zip($into, $from, |a: $type, b| ((a | b) != 0).into()),
            Op::LogicalXor => zip($into, $from, |a: $type, b| ((a != 0) ^ (b != 0)).into()),
            Op::BitAnd => zip($into, $from, |a: $type, b| a & b),
            Op::BitOr => zip($into, $from, |a: $type, b| a | b),
            Op::BitXor => zip($into, $from, |a: $type, b| a ^ b),
            Op::Replace => $into.copy_from_slice($from),
            Op::NoOp => {}
        }
    }};
}

macro_rules! floats {
    ($type:ty, $op:ident, $into:ident, $from:ident) => {{
        // Use one NaN for all, since the NaN that an instruction returns depends on operand order.
        let canonical = |x: $type| if x.is_nan() { <$type>::NAN } else { x };
        // `one` and `other` differ only for +0 and -0, or for NaN. Their union is then -0, or NaN.
        let least = |a: $type, b: $type| {
            let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
            <$type>::from_bits(one.to_bits() | other.to_bits())
        };
        match $op {
            Op::Sum => zip($into, $from, |a: $type, b| canonical(a + b)),
            Op::Product => zip($into, $from, |a: $type, b| canonical(a * b)),
            Op::Min => zip($into, $from, |a: $type, b| canonical(least(a, b))),
            Op::Max => zip($into, $from, |a: $type, b| canonical(-least(-a, -b))),
            Op::Replace => $into.copy_from_slice($from),
            _ => {}
        }
    }};
}

/// Sets each element of `into` to itself combined with that of `from`, at any alignment.
///
/// The lengths must be equal, and [`Op::check`] must have passed.
pub(crate) fn combine(op: Op, datatype: Datatype, into: &mut [u8], from: &[u8]) {
    debug_assert!(into.len() == from.len() && op.check(datatype).is_ok());
    match datatype {
        Datatype::I8 => integers!(i8, op, into, from),
        Datatype::I16 => integers!(i16, op, into, from),
        Datatype::I32 => integers!(i32, op, into, from),
        Datatype::I64 => integers!(i64, op, into, from),
        Datatype::U8 => integers!(u8, op, into, from),
        Datatype::U16 => integers!(u16, op, into, from),
        Datatype::U32 => integers!(u32, op, into, from),
        Datatype::U64 => integers!(u64, op, into, from),
        Datatype::F32 => floats!(f32, op, into, from),
        Datatype::F64 => floats!(f64, op, into, from),
    }
}
