//! A command under test, with a watchdog.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

pub const TAUTLINE: &str = env!("CARGO_BIN_EXE_tautline");
const WATCHDOG: Duration = Duration::from_secs(120);

/// `tautline` with these words as its first arguments.
pub fn tautline(words: &str) -> Command {
    let mut command = Command::new(TAUTLINE);
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command
}

/// Runs a command to its end.
pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// Waits until a process is in the state that `ps` shows as this letter, or has been reaped.
#[track_caller]
pub fn await_state(pid: &str, state: Option<char>) {
    let began = Instant::now();
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    while stat().and_then(|stat| stat.rsplit_once(") ")?.1.chars().next()) != state {
        assert!(began.elapsed() < WATCHDOG, "{:?} does not become {state:?}", stat());
        thread::sleep(Duration::from_millis(1));
    }
}

pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
    errors: Option<JoinHandle<String>>,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    /// The lines of standard output that had not been read, sorted.
    pub lines: Vec<String>,
    pub errors: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|why| panic!("{command:?}: {why}"));
        let (output, mut errors) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (send, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|it| send.send(it.ok()?).ok())
        });
        let errors = thread::spawn(move || {
            let mut text = String::new();
            errors.read_to_string(&mut text).unwrap();
            text
        });
        Self { child, lines, errors: Some(errors) }
    }

    /// `None` once every process that shares the output has ended.
    pub fn line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(WATCHDOG);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "a process hangs, or was left behind");
        line.ok()
    }

    /// Reads up to the next line that holds `words`, and gives what follows them.
    pub fn after(&self, words: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.line());
        let rest = lines.find_map(|line| Some(line.split_once(words)?.1.trim().to_owned()));
        rest.unwrap_or_else(|| panic!("the output ended without {words:?}"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returning proves that no descendant is left, since each would hold the output open.
    pub fn finish(mut self) -> Finished {
        let mut lines: Vec<_> = std::iter::from_fn(|| self.line()).collect();
        lines.sort();
        let errors = self.errors.take().unwrap().join().unwrap();
        Finished { code: self.child.wait().unwrap().code(), lines, errors }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Unless it was finished, the child has not been reaped, so the group is still its own.
        if self.errors.is_some() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn assert(&self, code: i32, errors: &str) -> &Self {
        assert!(self.code == Some(code) && self.errors.contains(errors), "{self:#?}");
        self
    }
}
