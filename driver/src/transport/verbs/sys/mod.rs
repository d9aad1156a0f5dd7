//! Our own declarations of libibverbs, under their C names, so that no system package is needed to
//! build. A test compares every layout and constant with the system's `verbs.h`.

#![allow(non_camel_case_types, dead_code)]

mod constants;
mod declare;
mod library;
mod provider;
mod structs;
#[cfg(test)]
mod tests;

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
pub(super) fn checked(code: libc::c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// Checks what a destructor returned. It fails only on a device that is gone.
pub(super) fn destroyed(what: &str, code: libc::c_int) {
    if let Err(error) = checked(code) {
        crate::log!(warn, %error, "cannot destroy a {what}");
    }
}
