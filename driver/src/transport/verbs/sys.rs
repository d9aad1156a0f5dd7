//! The one place that knows which binding of libibverbs is in use.

use std::io;
use std::ptr::NonNull;

#[cfg(feature = "verbs-dlopen")]
pub(super) use rdma_mummy_sys::{ibv_query_port as query_port, *};
#[cfg(not(feature = "verbs-dlopen"))]
pub(super) use rdma_sys::{___ibv_query_port as query_port, *};

/// Whether this is how the binding says that it could not load libibverbs.
pub(super) fn is_library_missing(why: &io::Error) -> bool {
    cfg!(feature = "verbs-dlopen") && why.raw_os_error() == Some(libc::EOPNOTSUPP)
}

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
