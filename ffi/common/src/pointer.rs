//! All that can be checked of a pointer from C.

use std::fmt;
use std::ptr::NonNull;

/// Why a pointer cannot be followed.
#[derive(Clone, Copy, Debug)]
pub enum Flaw {
    /// It is null.
    Null,
    /// It is not aligned for its type.
    Misaligned,
    /// No array can have this many elements.
    TooLong(usize),
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("is null"),
            Self::Misaligned => f.write_str("is misaligned"),
            Self::TooLong(count) => write!(f, "cannot have a length of {count}"),
        }
    }
}

/// Checks a pointer to one value.
#[inline]
pub fn check<T>(pointer: *const T) -> Result<NonNull<T>, Flaw> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or(Flaw::Null)?;
    if pointer.is_aligned() { Ok(pointer) } else { Err(Flaw::Misaligned) }
}

/// Checks an array, whose pointer may be anything if it is empty.
#[inline]
pub fn check_array<T>(start: *const T, count: usize) -> Result<NonNull<T>, Flaw> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Flaw::TooLong(count));
    }
    if count == 0 { Ok(NonNull::dangling()) } else { check(start) }
}
