//! Builds the commands under test, and runs them with a watchdog.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{self, OpenptFlags};
use serde_json::Value;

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

/// Waits until a process is in the state that `ps` shows as this letter. `None` waits until it has
/// been reaped.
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

    /// The next line of output, or `None` once every process that shares the output has ended.
    pub fn line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(WATCHDOG);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "a process hangs, or was left behind");
        line.ok()
    }

    /// Reads up to the next line that contains `words`, and returns the rest of that line.
    pub fn after(&self, words: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.line());
        let rest = lines.find_map(|line| Some(line.split_once(words)?.1.trim().to_owned()));
        rest.unwrap_or_else(|| panic!("the output ended without {words:?}"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end. This also proves that no descendant is left, since one would hold the
    /// output open.
    pub fn finish(mut self) -> Finished {
        let mut lines: Vec<_> = std::iter::from_fn(|| self.line()).collect();
        lines.sort();
        let errors = self.errors.take().unwrap().join().unwrap();
        Finished { code: self.child.wait().unwrap().code(), lines, errors }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Without `finish` the child has not been reaped, so its process group cannot have been
        // reused.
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

/// `tautline run` with these options, whose ranks run a shell script.
pub fn script(options: &str, script: &str) -> Command {
    let mut command = tautline(&format!("run {options} sh -c"));
    command.arg(script);
    command
}

/// A bash script in which `$0` is the command under test.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script, TAUTLINE]).stdin(Stdio::null());
    command
}

/// Opens a pseudo-terminal. Returns the master side, to type into, and the terminal.
pub fn terminal() -> (File, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard, terminal)
}

/// Runs a command that has `--json`, and parses its output.
pub fn json_report(command: &mut Command) -> Value {
    let mut running = Running::start(command);
    let text: String = std::iter::from_fn(|| running.line()).collect();
    assert!(running.child.wait().unwrap().success(), "{:?}", running.finish());
    serde_json::from_str(&text).unwrap()
}

/// A free `host:port` on loopback. Each test passes its own `last_byte`, so no other test takes the
/// port.
pub fn free_address(last_byte: u8) -> String {
    let [.., a, b] = std::process::id().to_be_bytes();
    let listener = TcpListener::bind(SocketAddr::from(([127, a, b, last_byte], 0))).unwrap();
    listener.local_addr().unwrap().to_string()
}

/// A file that `scripts/install-peers` has installed.
pub fn peer(path: &str) -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/mpi-peers");
    std::env::var_os("MPI_PEERS").map_or_else(default, PathBuf::from).join(path)
}
