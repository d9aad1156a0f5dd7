//! Answering for every descendant, however the launcher ends.
//!
//! A process that is killed outright cannot clean up, so the launcher is two: the one that the
//! user started, and its child, which supervises the ranks. Both adopt orphans, and whichever
//! outlasts the other kills all that is below it. Everything stays in the user's process group, so
//! the terminal's input, Ctrl-C and Ctrl-Z work as for any command.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tautline_driver::internal::process::fork;
use tautline_driver::internal::signals::{Caught, Signals};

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
            _ => descendants(&[]),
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
            while let Some(Caught { signal, typed }) = self.next_request() {
                if !typed {
                    process::kill_process(supervisor, signal)?;
                }
            }
            if let Some((_, status)) = process::waitpid(Some(supervisor), WaitOptions::NOHANG)? {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }

    /// The next signal that asks the job to end.
    pub fn next_request(&self) -> Option<Caught> {
        std::iter::from_fn(|| self.signals.take()).find(|caught| caught.signal != Signal::CHILD)
    }

    pub fn is_orphaned(&self) -> bool {
        self.guardian.is_some() && process::getppid() != self.guardian
    }

    /// Whether some of this process's children, of which there are some, belong to the job.
    pub fn has_members(&self) -> bool {
        self.bystanders.is_empty() || !descendants(&self.bystanders).is_empty()
    }

    /// Says whether any descendant could be signalled.
    pub fn signal_all(&self, signal: Signal) -> bool {
        let members = descendants(&self.bystanders).into_iter();
        members.filter(|&pid| process::kill_process(pid, signal).is_ok()).count() > 0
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
                Reaped::AllRunning if self.signal_all(Signal::KILL) => {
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

/// Parents come before their children, so that a script does not go on to its next command.
fn descendants(except: &[Pid]) -> Vec<Pid> {
    let me = process::getpid();
    // In a pid namespace that kept its parent's /proc, the numbers there name other processes.
    if std::fs::read_link("/proc/self").ok() != Some(me.as_raw_nonzero().to_string().into()) {
        return Vec::new();
    }
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for (pid, parent) in entries.filter_map(|entry| parentage(&entry)) {
        children.entry(parent).or_default().push(pid);
    }
    let mut found = children.remove(&me).unwrap_or_default();
    found.retain(|pid| !except.contains(pid));
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children.remove(parent).unwrap_or_default());
        visited += 1;
    }
    found
}

fn parentage(entry: &std::fs::DirEntry) -> Option<(Pid, Pid)> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    let child = pid(entry.file_name().to_str()?)?;
    // `pid (name) state parent ...`, where the name can hold anything.
    let stat = std::fs::read(entry.path().join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    Some((child, pid(stat.rsplit_once(") ")?.1.split(' ').nth(1)?)?))
}
