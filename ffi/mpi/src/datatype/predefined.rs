//! The datatypes that the standard names, on a 64-bit Linux.

use std::ffi::c_char;

use crate::prelude::*;

/// How a reduction reads a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Signed,
    Unsigned,
    Real,
    Complex,
    Logical,
    /// Only bitwise operations apply.
    Bits,
    /// No operation applies.
    Opaque,
}

pub struct Predefined {
    pub handle: MPI_Datatype,
    pub name: &'static str,
    pub number: Number,
    pub value_bytes: usize,
    /// Whether an `int` follows the value, as in the structs of `MPI_MINLOC` and `MPI_MAXLOC`.
    pub is_pair: bool,
    /// The number of the value's type in a signature: see [`value_number`].
    pub value_number: u8,
}

/// Two names for one representation, such as `MPI_LONG` and `MPI_INT64_T`, get the same number.
/// Raw and packed bytes get 0.
pub const fn value_number(handle: MPI_Datatype, number: Number, bytes: usize) -> u8 {
    if handle.0 == MPI_BYTE.0 || handle.0 == MPI_PACKED.0 {
        return 0;
    }
    1 + number as u8 * 8 + bytes.ilog2() as u8
}

const CHAR: Number = if c_char::MIN == 0 { Number::Unsigned } else { Number::Signed };

macro_rules! predefined {
    ($($number:expr, $bytes:literal, $is_pair:literal: $($name:ident)+;)+) => {
        &[$($(Predefined {
            handle: $name,
            name: stringify!($name),
            number: $number,
            value_bytes: $bytes,
            is_pair: $is_pair,
            value_number: value_number($name, $number, $bytes),
        },)+)+]
    };
}

pub const ALL: &[Predefined] = predefined! {
    CHAR, 1, false: MPI_CHAR;
    Number::Signed, 1, false: MPI_SIGNED_CHAR MPI_INT8_T;
    Number::Signed, 2, false: MPI_SHORT MPI_INT16_T;
    Number::Signed, 4, false: MPI_INT MPI_INT32_T;
    Number::Signed, 8, false: MPI_LONG MPI_LONG_LONG MPI_INT64_T MPI_AINT MPI_COUNT MPI_OFFSET;
    Number::Unsigned, 1, false: MPI_UNSIGNED_CHAR MPI_UINT8_T;
    Number::Unsigned, 2, false: MPI_UNSIGNED_SHORT MPI_UINT16_T;
    Number::Unsigned, 4, false: MPI_UNSIGNED MPI_UINT32_T;
    Number::Unsigned, 8, false: MPI_UNSIGNED_LONG MPI_UNSIGNED_LONG_LONG MPI_UINT64_T;
    Number::Real, 4, false: MPI_FLOAT;
    Number::Real, 8, false: MPI_DOUBLE;
    Number::Real, 16, false: MPI_LONG_DOUBLE;
    Number::Complex, 8, false: MPI_C_FLOAT_COMPLEX MPI_CXX_FLOAT_COMPLEX;
    Number::Complex, 16, false: MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX;
    Number::Complex, 32, false: MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
    Number::Logical, 1, false: MPI_C_BOOL MPI_CXX_BOOL;
    Number::Bits, 1, false: MPI_BYTE;
    Number::Opaque, 1, false: MPI_PACKED;
    Number::Opaque, 4, false: MPI_WCHAR;
    // Fortran's types, which C programs use too, with the default sizes of its compilers.
    Number::Signed, 1, false: MPI_INTEGER1;
    Number::Signed, 2, false: MPI_INTEGER2;
    Number::Signed, 4, false: MPI_INTEGER MPI_INTEGER4;
    Number::Signed, 8, false: MPI_INTEGER8;
    Number::Real, 4, false: MPI_REAL MPI_REAL4;
    Number::Real, 8, false: MPI_DOUBLE_PRECISION MPI_REAL8;
    Number::Complex, 8, false: MPI_COMPLEX MPI_COMPLEX8;
    Number::Complex, 16, false: MPI_DOUBLE_COMPLEX MPI_COMPLEX16;
    Number::Logical, 4, false: MPI_LOGICAL;
    Number::Opaque, 1, false: MPI_CHARACTER;
    Number::Signed, 4, true: MPI_2INTEGER;
    // Pairs.
    Number::Signed, 2, true: MPI_SHORT_INT;
    Number::Signed, 4, true: MPI_2INT;
    Number::Signed, 8, true: MPI_LONG_INT;
    Number::Real, 4, true: MPI_FLOAT_INT;
    Number::Real, 8, true: MPI_DOUBLE_INT;
    Number::Real, 16, true: MPI_LONG_DOUBLE_INT;
};

/// Every predefined handle is less than this far above the null handle.
const HANDLES: usize = 256;

static BY_HANDLE: [Option<&Predefined>; HANDLES] = {
    let (mut table, mut index) = ([None; HANDLES], 0);
    while index < ALL.len() {
        table[ALL[index].handle.0 - MPI_DATATYPE_NULL.0] = Some(&ALL[index]);
        index += 1;
    }
    table
};

/// The size of each datatype that is one plain value, and 0 for other handles. The fast path reads
/// this table, as it needs one load where [`BY_HANDLE`] needs three.
static DENSE_SIZES: [u8; HANDLES] = {
    let (mut table, mut index) = ([0; HANDLES], 0);
    while index < ALL.len() {
        if !ALL[index].is_pair {
            table[ALL[index].handle.0 - MPI_DATATYPE_NULL.0] = ALL[index].value_bytes as u8;
        }
        index += 1;
    }
    table
};

/// The size of a predefined datatype that is one plain value.
#[inline]
pub fn dense_size(datatype: MPI_Datatype) -> Option<usize> {
    let size = *DENSE_SIZES.get(datatype.0.wrapping_sub(MPI_DATATYPE_NULL.0))?;
    (size != 0).then_some(size.into())
}

impl Predefined {
    #[inline]
    pub fn get(datatype: MPI_Datatype) -> Option<&'static Self> {
        *BY_HANDLE.get(datatype.0.wrapping_sub(MPI_DATATYPE_NULL.0))?
    }

    /// The packed size, without padding.
    pub fn size(&self) -> usize {
        self.value_bytes + usize::from(self.is_pair) * size_of::<c_int>()
    }
}
