//! A datatype's signature, the sequence of its basic values, as a number that ranks can compare.
//!
//! The sequence is hashed as a polynomial modulo a prime. Ranks compare the hash of the sequence
//! repeated for ever, so every count of a datatype gives the same number.

use tautline::ElementType;

const PRIME: u64 = (1 << 61) - 1;
/// Where the polynomial is evaluated. It is arbitrary.
const BASE: u64 = 0x0d6e_8feb_8665_9fd9;

fn times(left: u64, right: u64) -> u64 {
    (u128::from(left) * u128::from(right) % u128::from(PRIME)) as u64
}

#[derive(Clone, Copy)]
pub struct Signature {
    value: u64,
    /// [`BASE`] to the power of the sequence's length.
    shift: u64,
}

impl Signature {
    pub const EMPTY: Self = Self { value: 0, shift: 1 };

    /// The signature of one basic value. Raw bytes have the number 0.
    pub fn basic(number: u64) -> Self {
        Self { value: number, shift: BASE }
    }

    pub fn then(self, next: Self) -> Self {
        Self {
            value: (times(self.value, next.shift) + next.value) % PRIME,
            shift: times(self.shift, next.shift),
        }
    }

    pub fn repeated(self, count: usize) -> Self {
        let bits = (0..usize::BITS - count.leading_zeros()).rev();
        bits.fold(Self::EMPTY, |half, bit| match count >> bit & 1 {
            0 => half.then(half),
            _ => half.then(half).then(self),
        })
    }

    /// The hash of the sequence repeated for ever. A sequence of one basic type gives that type's
    /// number. So raw bytes give [`ElementType::BYTES`], which matches any type.
    pub fn element_type(self) -> ElementType {
        // By Fermat's theorem, the power PRIME - 2 is the inverse.
        let divisor = Self { shift: (self.shift + PRIME - 1) % PRIME, ..Self::EMPTY };
        let inverse = divisor.repeated(PRIME as usize - 2).shift;
        ElementType::numbered(times(times(self.value, BASE - 1), inverse))
    }
}
