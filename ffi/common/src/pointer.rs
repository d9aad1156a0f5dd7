//! The checks that are possible on a pointer from C.

use std::fmt;
use std::ptr::NonNull;

/// Why a pointer cannot be dereferenced.
#[derive(Clone, Copy, Debug)]
pub enum BadPointer {
    /// The pointer is null.
    Null,
    /// The pointer is not aligned for its type.
    Misaligned,
    /// No array can have this many elements.
    TooLong(usize),
}

impl fmt::Display for BadPointer {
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
pub fn check<T>(pointer: *const T) -> Result<NonNull<T>, BadPointer> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or(BadPointer::Null)?;
    if pointer.is_aligned() { Ok(pointer) } else { Err(BadPointer::Misaligned) }
}

/// Checks a pointer to an array. The pointer of an empty array is ignored.
#[inline]
pub fn check_array<T>(start: *const T, count: usize) -> Result<NonNull<T>, BadPointer> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(BadPointer::TooLong(count));
    }
    if count == 0 { Ok(NonNull::dangling()) } else { check(start) }
}
