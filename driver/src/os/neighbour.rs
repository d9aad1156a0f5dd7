//! Who is at the other end of a Unix socket, according to the kernel.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{self, Pid};

pub(crate) struct Owner {
    pub is_same_user: bool,
    /// `None` if the process lives in a pid namespace that this process cannot see into.
    pub pid: Option<Pid>,
}

pub(crate) fn owner(socket: impl AsFd) -> io::Result<Owner> {
    // Rustix's wrapper cannot represent the pid 0 that stands for another pid namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, out) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` points to `len` writable bytes of the type that this option yields.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Owner {
        is_same_user: peer.uid == process::geteuid().as_raw(),
        pid: Pid::from_raw(peer.pid),
    })
}

/// The process at the other end of a Unix socket, if the kernel reveals it.
pub fn peer_pid(socket: impl AsFd) -> Option<Pid> {
    owner(socket).ok()?.pid
}
