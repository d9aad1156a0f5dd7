//! Makes sure that no descendant outlives the launcher, however the launcher ends.
//!
//! A process that gets `SIGKILL` cannot clean up, so the launcher is two processes. The monitor is
//! the process that the user started, and its child is the supervisor of the ranks. Both adopt
//! orphans, and whichever lives longer kills all of its descendants. Every process stays in the
//! user's process group, so terminal input, Ctrl-C and Ctrl-Z work as for any command.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::job::shell_status;
use super::procfs::{Process, descendants};
use crate::deadline::wait_for;
use crate::sys::process::fork;
use crate::sys::signals::{Caught, SignalFd};

/// Owns this process's signals and descendants. Dropping it kills and reaps the job's processes.
pub struct Subreaper {
    signals: SignalFd,
    /// The monitor, if this process is its supervisor child.
    monitor: Option<Pid>,
    /// Children that existed before the job, such as a shell starts for `> >(tee log)`.
    unrelated: Vec<Pid>,
}

impl Subreaper {
    /// Forks the supervisor and returns in it. With `outlive` there is no fork and no monitor.
    pub fn start(outlive: bool) -> io::Result<Self> {
        let (signals, me) = (SignalFd::open()?, process::getpid());
        process::set_child_subreaper(Some(me))?;
        let unrelated = match process::wait(WaitOptions::NOHANG) {
            Ok(_) => descendants(&[], |_| true).iter().map(|it| it.pid).collect(),
            // There are no children.
            Err(_) => Vec::new(),
        };
        if outlive {
            return Ok(Self { signals, monitor: None, unrelated });
        }
        if let Some(supervisor) = fork()? {
            let status = Self { signals, monitor: None, unrelated }.forward_signals(supervisor)?;
            std::process::exit(shell_status(status).into());
        }
        process::set_child_subreaper(Some(process::getpid()))?;
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        let subreaper = Self { signals, monitor: Some(me), unrelated: Vec::new() };
        if subreaper.is_orphaned() { Err(io::Error::other("it was killed")) } else { Ok(subreaper) }
    }

    /// The monitor's loop: forwards signals to the supervisor until the supervisor has ended.
    fn forward_signals(self, supervisor: Pid) -> io::Result<ExitStatus> {
        loop {
            retry_on_intr(|| wait_for(&self.signals, PollFlags::IN, Duration::MAX))?;
            while let Some(caught) = self.next_signal() {
                let stops = self.stops_with_job(&caught);
                if !caught.from_terminal {
                    process::kill_process(supervisor, caught.signal)?;
                }
                if stops {
                    self.suspend();
                }
            }
            if let Some((_, status)) = process::waitpid(Some(supervisor), WaitOptions::NOHANG)? {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    /// Readable when a signal has come or a child has ended.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// The next signal that is meant for the job.
    pub fn next_signal(&self) -> Option<Caught> {
        std::iter::from_fn(|| self.signals.take()).find(|caught| caught.signal != Signal::CHILD)
    }

    pub fn is_orphaned(&self) -> bool {
        self.monitor.is_some() && process::getppid() != self.monitor
    }

    /// Whether any child belongs to the job. The caller has checked that there are children.
    pub fn has_members(&self) -> bool {
        self.unrelated.is_empty() || !self.members().is_empty()
    }

    /// The descendants that belong to the job.
    pub fn members(&self) -> Vec<Process> {
        descendants(&self.unrelated, |_| true)
    }

    /// The members that should get `SIGTSTP`. A member that handles it must stop its own children.
    pub fn members_to_suspend(&self) -> Vec<Process> {
        descendants(&self.unrelated, |parent| !parent.handles(Signal::TSTP))
    }

    /// Whether this process should [suspend](Self::suspend) itself after forwarding a signal.
    /// The user's shell sees the job as stopped only once the process that it started has stopped.
    pub fn stops_with_job(&self, caught: &Caught) -> bool {
        caught.signal == Signal::TSTP
            && self.monitor.is_none()
            && (caught.from_terminal
                || self.members_to_suspend().iter().any(|it| it.takes_default_action(Signal::TSTP)))
    }

    /// Stops this process, and returns once it runs again.
    pub fn suspend(&self) {
        self.signals.suspend();
    }

    /// Kills every member. Returns whether any could be signalled.
    fn kill_all(&self) -> bool {
        let kill = |member: &Process| process::kill_process(member.pid, Signal::KILL).is_ok();
        self.members().into_iter().filter(kill).count() > 0
    }
}

impl Drop for Subreaper {
    fn drop(&mut self) {
        // A process that is forked during one pass is adopted, and the next pass kills it.
        while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                if !self.kill_all() {
                    return;
                }
                let _ = wait_for(&self.signals, PollFlags::IN, Duration::from_millis(100));
                while self.signals.take().is_some() {}
            }
        }
    }
}
