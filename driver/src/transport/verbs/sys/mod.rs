//! Our own declarations of libibverbs, under their C names, so that no system package is needed to
//! build. A test compares every layout and constant with the system's `verbs.h`.

#![allow(non_camel_case_types)]

mod constants;
mod declare;
mod library;
mod provider;
mod structs;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

pub(super) use self::constants::*;
pub(super) use self::library::*;
pub(super) use self::provider::*;
pub(super) use self::structs::*;

/// Checks what a constructor returned.
pub(super) fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// Checks a return code, which is an error number or, from some providers, -1.
#[inline]
pub(super) fn checked(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// An object of libibverbs, which is destroyed when this is dropped.
pub(super) struct Owned<T> {
    raw: NonNull<T>,
    destroy: unsafe fn(*mut T) -> c_int,
}

// SAFETY: libibverbs ties no object to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: a shared reference gives only the address.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Checks what a constructor returned, and takes it over.
    ///
    /// # Safety
    /// `destroy` is the object's destructor. The result is dropped after all that is made from the
    /// object, before all that the object was made from, and with every event acknowledged.
    pub unsafe fn new(object: *mut T, destroy: unsafe fn(*mut T) -> c_int) -> io::Result<Self> {
        Ok(Self { raw: created(object)?, destroy })
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise to `new`. This fails only on a device that is gone.
        if let Err(error) = checked(unsafe { (self.destroy)(self.as_ptr()) }) {
            crate::log!(warn, %error, "cannot destroy a {}", std::any::type_name::<T>());
        }
    }
}
