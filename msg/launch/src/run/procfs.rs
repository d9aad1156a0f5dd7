//! What `/proc` says about the launcher's descendants.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal};

use crate::deadline::wait_for;

pub struct Process {
    pub pid: Pid,
    parent: Pid,
    is_zombie: bool,
    /// A bit for each signal that the process blocks.
    blocked: u64,
    /// A bit for each signal that the process catches or ignores.
    handled: u64,
}

/// Lists this process's descendants. Skips the children in `except` with their subtrees, and the
/// children of any process for which `descend` is false.
///
/// Parents come first. A script that is signalled in this order cannot start its next command.
pub fn descendants(except: &[Pid], descend: impl Fn(&Process) -> bool) -> Vec<Process> {
    let me = process::getpid();
    // A pid namespace may have kept its parent's /proc, whose ids then name other processes.
    if fs::read_link("/proc/self").ok() != Some(me.as_raw_nonzero().to_string().into()) {
        return Vec::new();
    }
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in entries.filter_map(|entry| Process::read(&entry)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&me).unwrap_or_default();
    found.retain(|child| !except.contains(&child.pid));
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        if descend(parent) {
            found.extend(children.remove(&parent.pid).unwrap_or_default());
        }
        visited += 1;
    }
    found
}

impl Process {
    fn read(entry: &fs::DirEntry) -> Option<Self> {
        let to_pid = |text: &str| Pid::from_raw(text.parse().ok()?);
        let pid = to_pid(entry.file_name().to_str()?)?;
        // `pid (name) state parent ...`, where the name can hold anything.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Fields are numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or_default();
        let [blocked, ignored, caught] = [32, 33, 34].map(|it| field(it).parse().unwrap_or(0_u64));
        let (parent, is_zombie) = (to_pid(field(4))?, field(3) == "Z");
        Some(Self { pid, parent, is_zombie, blocked, handled: ignored | caught })
    }

    pub fn handles(&self, signal: Signal) -> bool {
        self.handled & bit(signal) != 0
    }

    /// Whether a signal would have its default effect now.
    pub fn takes_default_action(&self, signal: Signal) -> bool {
        !self.is_zombie && (self.handled | self.blocked) & bit(signal) == 0
    }

    /// Whether the process reads a pipe from within the job, as `sed` does in `program | sed`.
    pub fn is_filter(&self) -> bool {
        fs::read_link(self.input()).is_ok_and(|input| {
            input.to_string_lossy().starts_with("pipe:")
                && fs::read_link("/proc/self/fd/0").ok() != Some(input)
        })
    }

    /// How many bytes a filter has yet to read from a pipe whose writers have all closed it.
    /// Returns 0 for any other process.
    pub fn unread_bytes_after_eof(&self) -> u64 {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = || rustix::fs::open(self.input(), flags, Mode::empty()).ok();
        let Some(pipe) = self.is_filter().then(open).flatten() else { return 0 };
        let ready = wait_for(&pipe, PollFlags::IN, Duration::ZERO);
        let has_ended = ready.is_ok_and(|ready| ready.contains(PollFlags::HUP));
        if has_ended { rustix::io::ioctl_fionread(&pipe).unwrap_or(0) } else { 0 }
    }

    fn input(&self) -> String {
        format!("/proc/{}/fd/0", self.pid.as_raw_nonzero())
    }
}

fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}
