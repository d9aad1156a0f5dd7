//! The built-in ways to combine numbers.

use bytemuck::Pod;
use tautline_core::{Error, Result};

use crate::buffer::Seal;

/// A built-in way to combine two numbers.
///
/// Integers wrap. Floats follow IEEE 754: any NaN gives NaN, and -0 is below +0. The logical and
/// bitwise operations are for integers only; the logical ones give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// Whether neither is zero.
    LogicalAnd,
    /// Whether either is not zero.
    LogicalOr,
    /// Whether exactly one is zero.
    LogicalXor,
    /// The bits that both have.
    BitAnd,
    /// The bits that either has.
    BitOr,
    /// The bits that exactly one has.
    BitXor,
    /// The new value. For windows only.
    Replace,
    /// The old value. For windows only.
    NoOp,
}

impl Op {
    /// In the order of `op as u8`.
    pub(crate) const ALL: [Self; 12] = [
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::LogicalAnd,
        Self::LogicalOr,
        Self::LogicalXor,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
        Self::Replace,
        Self::NoOp,
    ];

    /// Checks that the operation is defined for a type.
    #[inline]
    pub(crate) fn check(self, datatype: Datatype) -> Result<()> {
        use Op::*;
        match (self, datatype) {
            (
                LogicalAnd | LogicalOr | LogicalXor | BitAnd | BitOr | BitXor,
                Datatype::F32 | Datatype::F64,
            ) => Err(Error::invalid(format!("{self:?} is for integers, not {datatype:?}"))),
            _ => Ok(()),
        }
    }
}

/// A Rust number that an [`Op`] can combine. This trait is sealed.
pub trait Number: Pod + Send + Sync {
    /// The number's type as a value.
    const DATATYPE: Datatype;

    #[doc(hidden)]
    fn sealed(_: Seal);
}

macro_rules! numbers {
    ($($type:ty => $datatype:expr,)+) => {$(
        impl Number for $type {
            const DATATYPE: Datatype = $datatype;

            fn sealed(_: Seal) {}
        }
    )+};
}

macro_rules! datatypes {
    ($($name:ident: $type:ty),+) => {
        /// A type of number, for callers that know it only at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Datatype {
            $(#[doc = concat!("`", stringify!($type), "`.")] $name,)+
        }

        impl Datatype {
            /// In the order of `datatype as u8`.
            pub(crate) const ALL: &[Self] = &[$(Self::$name),+];

            /// The size of one number, in bytes.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>(),)+
                }
            }
        }

        numbers!($($type => Datatype::$name,)+);
    };
}

datatypes!(
    I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64, F32: f32, F64: f64
);

numbers! {
    isize => if isize::BITS == 64 { Datatype::I64 } else { Datatype::I32 },
    usize => if usize::BITS == 64 { Datatype::U64 } else { Datatype::U32 },
}
