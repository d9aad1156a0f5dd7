//! Answering for every descendant, however the launcher ends.
//!
//! A process that is killed outright cannot clean up, so the launcher is two: the one that the
//! user started, and its child, which supervises the ranks. Both adopt orphans, and whichever
//! outlasts the other kills all that is below it. Everything stays in the user's process group, so
//! the terminal's input, Ctrl-C and Ctrl-Z work as for any command.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tautline_driver::internal::process::fork;
use tautline_driver::internal::signals::{Caught, Signals};

use super::tree::{Process, descendants};

/// Dropping it kills and reaps every descendant of this process.
pub struct Family {
    signals: Signals,
    /// The process that the user started, unless it is this one.
    guardian: Option<Pid>,
    /// Children that are not the job's, such as a shell makes for `> >(tee log)`.
    bystanders: Vec<Pid>,
}

/// What [`reap`] found.
pub enum Reaped {
    Child(Pid, ExitStatus),
    AllRunning,
    NoChildren,
}

impl Family {
    /// Returns in the process that is to supervise.
    pub fn found(outlive: bool) -> io::Result<Self> {
        let (signals, me) = (Signals::catch()?, process::getpid());
        process::set_child_subreaper(Some(me))?;
        let bystanders = match reap() {
            Reaped::NoChildren => Vec::new(),
            _ => descendants(&[], |_| true).iter().map(|it| it.pid).collect(),
        };
        if outlive {
            return Ok(Self { signals, guardian: None, bystanders });
        }
        if let Some(supervisor) = fork()? {
            let status = Self { signals, guardian: None, bystanders }.guard(supervisor)?;
            std::process::exit(super::shell_status(status).into());
        }
        process::set_child_subreaper(Some(process::getpid()))?;
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        let family = Self { signals, guardian: Some(me), bystanders: Vec::new() };
        if family.is_orphaned() { Err(io::Error::other("it was killed")) } else { Ok(family) }
    }

    /// Passes signals on to the supervisor until it has ended.
    fn guard(self, supervisor: Pid) -> io::Result<ExitStatus> {
        loop {
            retry_on_intr(|| poll(&mut [PollFd::new(&self, PollFlags::IN)], None))?;
            while let Some(caught) = self.next_signal() {
                let stops = self.stops_with_job(&caught);
                if !caught.typed {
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

    /// The next signal that is meant for the job.
    pub fn next_signal(&self) -> Option<Caught> {
        std::iter::from_fn(|| self.signals.take()).find(|caught| caught.signal != Signal::CHILD)
    }

    pub fn is_orphaned(&self) -> bool {
        self.guardian.is_some() && process::getppid() != self.guardian
    }

    /// Whether some of this process's children, of which there are some, belong to the job.
    pub fn has_members(&self) -> bool {
        self.bystanders.is_empty() || !self.members().is_empty()
    }

    /// The descendants that belong to the job.
    pub fn members(&self) -> Vec<Process> {
        descendants(&self.bystanders, |_| true)
    }

    /// The members that `SIGTSTP` is for. One that handles it answers for its own children.
    pub fn members_to_suspend(&self) -> Vec<Process> {
        descendants(&self.bystanders, |parent| !parent.handles(Signal::TSTP))
    }

    /// Whether this process is to [suspend](Family::suspend) itself after passing a signal on.
    /// The user's shell takes the job for stopped only once the process that it started is.
    pub fn stops_with_job(&self, caught: &Caught) -> bool {
        caught.signal == Signal::TSTP
            && self.guardian.is_none()
            && (caught.typed
                || self.members_to_suspend().iter().any(|it| it.is_exposed_to(Signal::TSTP)))
    }

    pub fn suspend(&self) {
        // It can fail only for a signal number that does not exist.
        let _ = self.signals.suspend();
    }

    /// Says whether any member could be signalled.
    fn kill_all(&self) -> bool {
        self.members()
            .iter()
            .filter(|it| process::kill_process(it.pid, Signal::KILL).is_ok())
            .count()
            > 0
    }
}

/// Readable when a signal has come or a child has ended.
impl AsFd for Family {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // Whatever is forked while one pass runs is adopted, and found by the next.
        loop {
            match reap() {
                Reaped::Child(..) => {}
                Reaped::AllRunning if self.kill_all() => {
                    let pause = std::time::Duration::from_millis(100).try_into().ok();
                    let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], pause.as_ref());
                    while self.signals.take().is_some() {}
                }
                _ => return,
            }
        }
    }
}

/// Collects any one child that has ended. Never blocks.
pub fn reap() -> Reaped {
    match process::wait(WaitOptions::NOHANG) {
        Ok(Some((pid, status))) => Reaped::Child(pid, ExitStatus::from_raw(status.as_raw())),
        Ok(None) | Err(Errno::INTR) => Reaped::AllRunning,
        Err(_) => Reaped::NoChildren,
    }
}
