//! What `/proc` says about the launcher's descendants.

use std::collections::HashMap;
use std::fs;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal};

pub struct Process {
    pub pid: Pid,
    parent: Pid,
    is_zombie: bool,
    /// A bit for each signal that it blocks.
    blocked: u64,
    /// A bit for each signal that it catches or ignores.
    handled: u64,
}

/// All but `except` and what is below those, or below a process that `descend` refuses. Parents
/// come before their children, so that a script does not go on to its next command.
pub fn descendants(except: &[Pid], descend: impl Fn(&Process) -> bool) -> Vec<Process> {
    let me = process::getpid();
    // In a pid namespace that kept its parent's /proc, the numbers there name other processes.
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
        // By the field's number in proc(5).
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or_default();
        let [blocked, ignored, caught] = [32, 33, 34].map(|it| field(it).parse().unwrap_or(0_u64));
        let (parent, is_zombie) = (to_pid(field(4))?, field(3) == "Z");
        Some(Self { pid, parent, is_zombie, blocked, handled: ignored | caught })
    }

    pub fn handles(&self, signal: Signal) -> bool {
        self.handled & bit(signal) != 0
    }

    /// Whether a signal would have its default effect now.
    pub fn is_exposed_to(&self, signal: Signal) -> bool {
        !self.is_zombie && (self.handled | self.blocked) & bit(signal) == 0
    }

    /// Whether its input is a pipe from within the job, as that of `sed` is in `program | sed`.
    pub fn is_filter(&self) -> bool {
        fs::read_link(self.input()).is_ok_and(|input| {
            input.to_string_lossy().starts_with("pipe:")
                && fs::read_link("/proc/self/fd/0").ok() != Some(input)
        })
    }

    /// For a filter whose writers have all gone: how much it has yet to read.
    pub fn last_unread_bytes(&self) -> u64 {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = || rustix::fs::open(self.input(), flags, Mode::empty()).ok();
        let Some(pipe) = self.is_filter().then(open).flatten() else { return 0 };
        let mut polled = [PollFd::new(&pipe, PollFlags::IN)];
        let has_ended = poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::HUP);
        if has_ended { rustix::io::ioctl_fionread(&pipe).unwrap_or(0) } else { 0 }
    }

    fn input(&self) -> String {
        format!("/proc/{}/fd/0", self.pid.as_raw_nonzero())
    }
}

fn bit(signal: Signal) -> u64 {
    1 << (signal.as_raw() - 1)
}
