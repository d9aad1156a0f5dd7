//! The types of a collective's elements, in a form that ranks can compare.

use std::any::{TypeId, type_name};

/// A short code for a type of element. Each number has its own code. Other types are hashed, so
/// about one pair in 8,000 has the same code.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ElementType(pub(super) u16);

/// The element types in a collective's buffers. A layer that passes bytes gives them itself.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Types {
    /// The type of the data that this rank contributes.
    pub sent: ElementType,
    /// The type of the data that this rank gets.
    pub expected: ElementType,
    /// Tells the reductions that the layer defines apart. It is 0 for a user's function.
    pub operation: u16,
}

/// Gives each of Rust's numbers its code. `u8` has the code of bytes.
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
    pub(super) const BITS: u32 = 13;
    /// Bytes may hold anything, and so agree with every type.
    pub const BYTES: Self = Self(0);
    /// Data of several types, which only bytes may take.
    const MIXED: Self = Self((1 << Self::BITS) - 1);
    /// The codes below this are left for numbers.
    pub const FIRST_HASHED: u64 = 128;

    /// The type with this number. Numbers from [`Self::FIRST_HASHED`] on are treated as hashes.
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
    pub(super) fn of<T: 'static>() -> Self {
        of_number::<T>().unwrap_or_else(|| Self::named(type_name::<T>()))
    }

    /// Hashes a type's name without module paths, so that two programs can each define
    /// a struct that they exchange.
    #[inline(never)]
    fn named(name: &str) -> Self {
        let name = name.trim_start_matches('[').split(';').next().unwrap_or(name);
        of_named_number(name).unwrap_or_else(|| {
            let words = name.split(['<', ',']).filter_map(|path| path.rsplit([':', ' ']).next());
            let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            Self::numbered(words.flat_map(str::bytes).fold(0xcbf2_9ce4_8422_2325, step))
        })
    }

    /// Whether a buffer of this type accepts `data`.
    #[inline]
    pub fn takes(self, data: Self) -> bool {
        self == data || self == Self::BYTES || data == Self::BYTES
    }

    /// The type of data that has parts of both types.
    #[inline]
    pub(super) fn with(self, other: Self) -> Self {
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
