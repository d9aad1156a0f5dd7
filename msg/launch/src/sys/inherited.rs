//! A socket that the parent process left open, known only by its number.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Returns a duplicate of the inherited socket `number`. This works only once, because it marks the
/// original close-on-exec, which an inherited descriptor cannot be. The original stays open,
/// because other code may know its number.
pub fn adopt_socket(number: RawFd) -> io::Result<OwnedFd> {
    let copy = duplicate_socket(number)?;
    fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC)?;
    Ok(copy)
}

/// Like [`adopt_socket`], but leaves the original to be adopted later.
pub fn duplicate_socket(number: RawFd) -> io::Result<OwnedFd> {
    if fcntl(number, libc::F_GETFD, 0)? & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other("it is already in use, or was not inherited"));
    }
    let copy = fcntl(number, libc::F_DUPFD_CLOEXEC, 3)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let copy = unsafe { OwnedFd::from_raw_fd(copy) };
    rustix::net::sockopt::socket_type(&copy)?;
    Ok(copy)
}

fn fcntl(number: RawFd, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: this file's commands take an integer, touch no memory, and fail on a closed number.
    super::check(unsafe { libc::fcntl(number, command, argument) })
}
