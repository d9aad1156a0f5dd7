//! Programs that are started one by one, with no launcher and an empty environment.
//!
//! Each is this test binary, running the calling test from its start with a [`role`].

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

const ROLE: &str = "TEST_ROLE";
/// After this long, `SIGALRM` ends a program that hangs, unless it sets an alarm of its own.
const WATCHDOG_S: u32 = 300;

/// The role that this process was started with, or `None` in the test itself.
pub fn role() -> Option<String> {
    let role = std::env::var(ROLE).ok()?;
    // SAFETY: the call only sets a timer.
    unsafe { libc::alarm(WATCHDOG_S) };
    // What the test harness has printed must not be taken for the program's first line.
    println!("\n{ROLE}");
    Some(role)
}

/// In a program: the next line that the test tells it.
pub fn read_line() -> String {
    std::io::stdin().lines().next().expect("the test has gone").unwrap()
}

/// A running program, which is killed when this is dropped.
pub struct Program {
    child: Child,
    output: std::io::Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(role: &str) -> Self {
        Self::start_under(&[], role)
    }

    /// Starts a program through a command that executes it, such as `ip netns exec NAME`.
    pub fn start_under(wrapper: &[&str], role: &str) -> Self {
        Self::start_with(wrapper, &[], role)
    }

    /// As [`Program::start_under`], with these environment variables.
    pub fn start_with(wrapper: &[&str], variables: &[(&str, &str)], role: &str) -> Self {
        let (binary, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let mut words = wrapper.iter().copied().chain(binary.to_str()).chain(thread.name());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
            .envs(variables.iter().copied())
            .env(ROLE, role)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut program = Self { child, output };
        while program.line() != ROLE {}
        program
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line that the program prints.
    pub fn line(&mut self) -> String {
        self.output.next().expect("the program ended early").unwrap()
    }

    pub fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn wait(mut self) -> ExitStatus {
        self.output.by_ref().for_each(drop);
        self.child.wait().unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
