//! The predefined operations on complex numbers, pairs and `long double`, which Tautline's own
//! types do not cover. Reductions and windows share these kernels.

use std::ffi::c_int;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use tautline::{Compound, Kernel, Op, Reduction};

use super::long_double::LongDouble;
use crate::datatype::{Number, Predefined};
use crate::prelude::*;

/// The layouts of these types in a window. Ranks name a type to each other by its index here.
pub static COMPOUNDS: [Compound; 10] = [
    pair::<i16, 2>(),
    pair::<i32, 0>(),
    pair::<i64, 0>(),
    pair::<f32, 0>(),
    pair::<f64, 0>(),
    pair::<LongDouble, 0>(),
    Compound { bytes: 8, gap: 0..0, kernel: complex::<f32> },
    Compound { bytes: 16, gap: 0..0, kernel: complex::<f64> },
    Compound { bytes: 32, gap: 0..0, kernel: complex::<LongDouble> },
    Compound { bytes: 16, gap: 0..0, kernel: long_double },
];

/// A type's index in [`COMPOUNDS`].
pub fn index(of: &Predefined) -> Option<u8> {
    Some(match (of.is_pair, of.number, of.value_bytes) {
        (true, Number::Signed, 2) => 0,
        (true, Number::Signed, 4) => 1,
        (true, Number::Signed, 8) => 2,
        (true, Number::Real, 4) => 3,
        (true, Number::Real, 8) => 4,
        (true, Number::Real, 16) => 5,
        (false, Number::Complex, 8) => 6,
        (false, Number::Complex, 16) => 7,
        (false, Number::Complex, 32) => 8,
        (false, Number::Real, 16) => 9,
        _ => return None,
    })
}

/// Tautline's name for a reduction on such a type, if the standard allows the two together.
pub fn operation(op: MPI_Op, of: &Predefined) -> Option<Op> {
    Some(match (op, of.is_pair, of.number) {
        (MPI_MINLOC, true, _) | (MPI_MIN, false, Number::Real) => Op::Min,
        (MPI_MAXLOC, true, _) | (MPI_MAX, false, Number::Real) => Op::Max,
        (MPI_SUM, false, _) => Op::Sum,
        (MPI_PROD, false, _) => Op::Product,
        _ => return None,
    })
}

/// The reduction of packed values of such a type. Packed pairs have no gap.
pub fn reduction(op: MPI_Op, of: &Predefined) -> Option<Reduction> {
    let (compound, op) = (&COMPOUNDS[usize::from(index(of)?)], operation(op, of)?);
    let kernel =
        if compound.gap.is_empty() { (compound.kernel)(op) } else { min_max_loc::<i16, 0>(op) }?;
    Some(Reduction::over_bytes(of.size(), move |left, right| kernel(right, left)).commutative())
}

/// A value, `GAP` bytes of padding and an `int`.
const fn pair<T: Pod + PartialOrd, const GAP: usize>() -> Compound {
    let gap = size_of::<T>()..size_of::<T>() + GAP;
    Compound { bytes: gap.end + size_of::<c_int>(), gap, kernel: min_max_loc::<T, GAP> }
}

/// The kernels of `MPI_MINLOC` and `MPI_MAXLOC`. Among equal values, the lowest index wins.
fn min_max_loc<T: Pod + PartialOrd, const GAP: usize>(op: Op) -> Option<Kernel> {
    Some(match op {
        Op::Min => |into, from| take::<T, GAP>(into, from, |a, b, first| a < b || a == b && first),
        Op::Max => |into, from| take::<T, GAP>(into, from, |a, b, first| a > b || a == b && first),
        Op::Replace => |into, from| take::<T, GAP>(into, from, |_, _, _| true),
        _ => return None,
    })
}

/// Copies each pair for which `wins(new value, old value, new index is lower)` holds.
fn take<T: Pod, const GAP: usize>(into: &mut [u8], from: &[u8], wins: impl Fn(T, T, bool) -> bool) {
    let (value, index) = (..size_of::<T>(), size_of::<T>() + GAP);
    let size = index + size_of::<c_int>();
    let read = |pair: &[u8]| -> (T, c_int) {
        (pod_read_unaligned(&pair[value]), pod_read_unaligned(&pair[index..]))
    };
    for (into, from) in into.chunks_exact_mut(size).zip(from.chunks_exact(size)) {
        let ((new, new_index), (old, old_index)) = (read(from), read(into));
        if wins(new, old, new_index < old_index) {
            into[value].copy_from_slice(&from[value]);
            into[index..].copy_from_slice(&from[index..]);
        }
    }
}

fn complex<T>(op: Op) -> Option<Kernel>
where
    T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    Some(match op {
        Op::Sum => |into, from| zip(into, from, T::add),
        Op::Product => {
            |into, from| zip(into, from, |[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c])
        }
        Op::Replace => <[u8]>::copy_from_slice,
        _ => return None,
    })
}

fn long_double(op: Op) -> Option<Kernel> {
    Some(match op {
        Op::Sum => |into, from| zip(into, from, LongDouble::add),
        Op::Product => |into, from| zip(into, from, LongDouble::mul),
        Op::Min => |into, from| zip(into, from, |a: LongDouble, b| if a < b { a } else { b }),
        Op::Max => |into, from| zip(into, from, |a: LongDouble, b| if a > b { a } else { b }),
        Op::Replace => <[u8]>::copy_from_slice,
        _ => return None,
    })
}

/// Sets each element of `into` to `f(from, into)`.
fn zip<T: Pod>(into: &mut [u8], from: &[u8], f: impl Fn(T, T) -> T) {
    let size = size_of::<T>();
    for (into, from) in into.chunks_exact_mut(size).zip(from.chunks_exact(size)) {
        let result = f(pod_read_unaligned(from), pod_read_unaligned(into));
        into.copy_from_slice(bytes_of(&result));
    }
}
