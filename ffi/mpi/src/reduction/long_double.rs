//! C's `long double`, whose arithmetic the C compiler supplies.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct LongDouble([u8; 16]);

// SAFETY: `long_double.c` defines them so, and they touch nothing but their arguments.
unsafe extern "C" {
    safe fn tautline_long_double_add(into: &mut LongDouble, other: &LongDouble, subtracts: c_int);
    safe fn tautline_long_double_multiply(into: &mut LongDouble, other: &LongDouble);
    safe fn tautline_long_double_compare(left: &LongDouble, right: &LongDouble) -> c_int;
}

impl Add for LongDouble {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        tautline_long_double_add(&mut self, &other, 0);
        self
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(mut self, other: Self) -> Self {
        tautline_long_double_add(&mut self, &other, 1);
        self
    }
}

impl Mul for LongDouble {
    type Output = Self;

    fn mul(mut self, other: Self) -> Self {
        tautline_long_double_multiply(&mut self, &other);
        self
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = tautline_long_double_compare(self, other);
        (order != 2).then(|| order.cmp(&0))
    }
}
