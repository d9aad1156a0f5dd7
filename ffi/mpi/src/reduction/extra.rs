//! The predefined operations on types that Tautline's own do not cover.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, pod_read_unaligned};
use tautline::Reduction;

use super::long_double::LongDouble;
use crate::datatype::{Number, Predefined};
use crate::prelude::*;

pub fn find(op: MPI_Op, of: &Predefined) -> Option<Reduction> {
    let reduction = match (of.located, of.number, of.value_bytes) {
        (true, Number::Signed, 2) => located::<i16>(op),
        (true, Number::Signed, 4) => located::<i32>(op),
        (true, Number::Signed, 8) => located::<i64>(op),
        (true, Number::Real, 4) => located::<f32>(op),
        (true, Number::Real, 8) => located::<f64>(op),
        (true, Number::Real, 16) => located::<LongDouble>(op),
        (false, Number::Complex, 8) => complex::<f32>(op),
        (false, Number::Complex, 16) => complex::<f64>(op),
        (false, Number::Complex, 32) => complex::<LongDouble>(op),
        (false, Number::Real, 16) => long_double(op),
        _ => None,
    };
    reduction.map(Reduction::commutative)
}

/// The winning value, with the lowest index among those that have it.
fn located<T: Pod + PartialOrd>(op: MPI_Op) -> Option<Reduction> {
    let winning = match op {
        MPI_MINLOC => Ordering::Less,
        MPI_MAXLOC => Ordering::Greater,
        _ => return None,
    };
    let size = size_of::<T>() + size_of::<c_int>();
    let read = |pair: &[u8]| -> (T, c_int) {
        let (value, index) = pair.split_at(size_of::<T>());
        (pod_read_unaligned(value), pod_read_unaligned(index))
    };
    Some(Reduction::over_bytes(size, move |left, right| {
        for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
            let ((a, a_index), (b, b_index)) = (read(left), read(right));
            if a.partial_cmp(&b) == Some(winning) || a == b && a_index < b_index {
                right.copy_from_slice(left);
            }
        }
    }))
}

fn complex<T>(op: MPI_Op) -> Option<Reduction>
where
    T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    match op {
        MPI_SUM => Some(Reduction::new(|[a, b]: [T; 2], [c, d]| [a + c, b + d]).in_bytes()),
        MPI_PROD => {
            Some(Reduction::new(|[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c]).in_bytes())
        }
        _ => None,
    }
}

fn long_double(op: MPI_Op) -> Option<Reduction> {
    let function: fn(LongDouble, LongDouble) -> LongDouble = match op {
        MPI_SUM => Add::add,
        MPI_PROD => Mul::mul,
        MPI_MIN => |a, b| if a < b { a } else { b },
        MPI_MAX => |a, b| if a > b { a } else { b },
        _ => return None,
    };
    Some(Reduction::new(function).in_bytes())
}
