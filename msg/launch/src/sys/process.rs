//! Forking, preparing a child process, and exit hooks.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, PTracer, Pid, Signal};

use super::affinity::CpuSet;

/// Prepares `command` to start a rank. The rank is bound to `cpus`, has no signal blocked, and lets
/// the launcher's other descendants copy its memory. With `dies_with_launcher`, the rank is killed
/// when the calling thread ends.
pub fn prepare_rank(command: &mut Command, cpus: Option<CpuSet>, dies_with_launcher: bool) {
    let launcher = process::getpid();
    let prepare = move || {
        if dies_with_launcher {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(launcher) {
                return Err(rustix::io::Errno::SRCH.into());
            }
        }
        if let Some(cpus) = &cpus {
            // Where a sandbox refuses this, the rank is only slower.
            let _ = cpus.bind();
        }
        allow_ptrace_from(launcher);
        super::signals::unblock_all();
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Lets `ancestor` and its descendants copy this process's memory.
pub fn allow_ptrace_from(ancestor: Pid) {
    // The call fails only on a kernel without Yama, which needs no permission.
    let _ = process::set_ptracer(PTracer::ProcessID(ancestor));
}

/// Forks a single-threaded process. Returns the child's id in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    let threads = std::fs::read_dir("/proc/self/task")
        .map_err(|why| io::Error::other(format!("cannot read /proc, so mount it: {why}")))?;
    if threads.count() != 1 {
        return Err(io::Error::other("a process with several threads cannot fork"));
    }
    // SAFETY: there is no other thread, so the child inherits no lock that is held.
    super::check(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Registers `hook` to run when the process exits normally. Returns `false` if memory ran out.
pub fn at_exit(hook: extern "C" fn()) -> bool {
    // SAFETY: the hook is a plain function, which lives as long as this library.
    unsafe { libc::atexit(hook) == 0 }
}
