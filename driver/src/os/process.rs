//! What a launcher does to itself and to its children.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, PTracer, Pid, Signal};

use super::affinity::CpuSet;
use super::neighbour;

/// Makes `command` start a rank: on `cpus` if given, with no signal blocked, open to copies by
/// the launcher's other descendants and, if `tied`, killed when the calling thread ends.
pub fn prepare_rank(command: &mut Command, cpus: Option<CpuSet>, tied: bool) {
    let launcher = process::getpid();
    let prepare = move || {
        if tied {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(launcher) {
                return Err(rustix::io::Errno::SRCH.into());
            }
        }
        if let Some(cpus) = &cpus {
            // Where a sandbox refuses this, the rank is only slower.
            let _ = cpus.bind();
        }
        allow_copies_below(launcher);
        super::signals::unblock_all()
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Lets the process at the other end of a local socket, and its descendants, copy from and to
/// this one. A fork loses that permission, so a rank behind a wrapper script must ask again.
pub fn allow_copies_below_peer(socket: impl AsFd) {
    if let Some(pid) = peer_of(socket) {
        allow_copies_below(pid);
    }
}

/// The process at the other end of a socket, if that is a local one and the kernel tells.
pub fn peer_of(socket: impl AsFd) -> Option<Pid> {
    neighbour::owner(socket).ok()?.pid
}

fn allow_copies_below(ancestor: Pid) {
    // It fails only on a kernel without Yama, where there is nothing to allow.
    let _ = process::set_ptracer(PTracer::ProcessID(ancestor));
}

/// Splits a process that has one thread in two. The parent gets the child's id.
pub fn fork() -> io::Result<Option<Pid>> {
    let threads = std::fs::read_dir("/proc/self/task")
        .map_err(|why| io::Error::other(format!("cannot read /proc, so mount it: {why}")))?;
    if threads.count() != 1 {
        return Err(io::Error::other("a process with several threads cannot fork"));
    }
    // SAFETY: there is no other thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Has `hook` run when the process exits normally. `false` if there was no memory for that.
pub fn at_exit(hook: extern "C" fn()) -> bool {
    // SAFETY: the hook is a plain function, which lives as long as this library.
    unsafe { libc::atexit(hook) == 0 }
}
