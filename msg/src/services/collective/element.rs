//! The types of a collective's elements, in a form that ranks can compare.

use std::any::{TypeId, type_name};

/// A short code for a type of element. Different types have different codes, but for one pair in
/// some 8,000 of those that are not numbers.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ElementType(pub(crate) u16);

/// What a layer above knows of the byte buffers of its collectives.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Types {
    /// Of the data that this rank contributes.
    pub sent: ElementType,
    /// Of the data that it gets.
    pub expected: ElementType,
    /// Tells the layer's own reductions apart. It is 0 for a function of the program's.
    pub operation: u16,
}

/// Rust's numbers, by their codes from 1. `u8` is none of them, since it stands for bytes.
macro_rules! number_codes {
    ($($code:literal: $($type:ty)+,)+) => {
        #[inline(always)]
        fn of_number<T: 'static>() -> Option<ElementType> {
            $($(if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Some(ElementType($code));
            })+)+
            None
        }

        fn of_named_number(name: &str) -> Option<ElementType> {
            match name {
                $($(stringify!($type))|+ => Some(ElementType($code)),)+
                _ => None,
            }
        }
    };
}

number_codes! {
    0: u8, 1: i8, 2: i16, 3: u16, 4: i32, 5: u32, 6: i64 isize, 7: u64 usize, 8: f32, 9: f64,
}

impl ElementType {
    /// How many bits a code has.
    pub(crate) const BITS: u32 = 13;
    /// Bytes may hold anything, and so agree with every type.
    pub const BYTES: Self = Self(0);
    /// Data of several types, which only bytes may take.
    const MIXED: Self = Self((1 << Self::BITS) - 1);
    /// The codes below this are left for numbers.
    pub const FIRST_HASHED: u64 = 128;

    /// The type with this number. One from [`Self::FIRST_HASHED`] on is taken to be a hash.
    #[inline]
    pub const fn numbered(number: u64) -> Self {
        let hashed = Self::MIXED.0 as u64 - Self::FIRST_HASHED;
        Self(match number {
            ..Self::FIRST_HASHED => number,
            _ => Self::FIRST_HASHED + number % hashed,
        } as u16)
    }

    /// An array counts as its elements.
    #[inline(always)]
    pub(crate) fn of<T: 'static>() -> Self {
        of_number::<T>().unwrap_or_else(|| Self::named(type_name::<T>()))
    }

    /// Paths do not count, so that two programs can each define a struct that they exchange.
    #[inline(never)]
    fn named(name: &str) -> Self {
        let name = name.trim_start_matches('[').split(';').next().unwrap_or(name);
        of_named_number(name).unwrap_or_else(|| {
            let words = name.split(['<', ',']).filter_map(|path| path.rsplit([':', ' ']).next());
            let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            Self::numbered(words.flat_map(str::bytes).fold(0xcbf2_9ce4_8422_2325, step))
        })
    }

    /// Whether a buffer of this type may take data of the other.
    #[inline]
    pub fn takes(self, data: Self) -> bool {
        self == data || self == Self::BYTES || data == Self::BYTES
    }

    /// The type of data that has parts of both.
    #[inline]
    pub(crate) fn with(self, other: Self) -> Self {
        if self.takes(other) { Self(self.0 | other.0) } else { Self::MIXED }
    }
}

impl Types {
    /// For a rank whose input and output are alike.
    #[inline]
    pub const fn both(element: ElementType) -> Self {
        Self { sent: element, expected: element, operation: 0 }
    }
}

#[cfg(test)]
mod tests {
    use std::num::Wrapping;

    use super::*;

    #[test]
    fn arrays_and_paths_do_not_count_but_names_and_parameters_do() {
        mod elsewhere {
            pub struct Point;
        }
        struct Point;
        assert_eq!(ElementType::of::<[[f32; 2]; 3]>(), ElementType::of::<f32>());
        assert_eq!(ElementType::of::<[u8; 16]>(), ElementType::BYTES);
        assert_eq!(ElementType::of::<[usize; 2]>(), ElementType::of::<u64>());
        assert_eq!(ElementType::of::<[elsewhere::Point; 2]>(), ElementType::of::<Point>());
        assert_ne!(ElementType::of::<Wrapping<u32>>(), ElementType::of::<Wrapping<i32>>());
        assert_ne!(ElementType::of::<Point>(), ElementType::of::<Types>());
    }
}
