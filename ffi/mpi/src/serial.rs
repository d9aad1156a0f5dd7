//! Global state that one thread uses at a time.

use std::ops::Deref;

/// A value that needs no lock, because the program serialises its MPI calls.
pub struct Serial<T>(T);

// SAFETY: the library grants `MPI_THREAD_SERIALIZED` at most, so the program orders its calls. The
// calls that any thread may make at any time touch no `Serial`, even when they fail.
unsafe impl<T> Sync for Serial<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Serial<T> {}

impl<T> Serial<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Serial<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
