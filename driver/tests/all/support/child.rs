//! Child processes for tests. A child runs the same test again, and is given a role.
//!
//! ```ignore
//! if let Some(role) = child::role() {
//!     child::report("ready");
//!     child::idle();
//! }
//! let mut child = Child::spawn("any text, such as an address");
//! assert_eq!(child.read_line(), "ready");
//! child.kill();
//! ```

use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Once;

const ROLE: &str = "DRIVER_TEST_ROLE";
/// Marks the child's own lines, to tell them from those of its test harness.
const MARK: &str = "child says: ";

/// The current test's name, which the harness gives to its thread.
pub fn test_name() -> String {
    std::thread::current().name().expect("called on the test's own thread").into()
}

/// Returns the text that the parent gave to [`Child::spawn`], if this process is a child. After
/// this call, a child exits as soon as its parent does.
pub fn role() -> Option<String> {
    static WATCH_PARENT: Once = Once::new();
    let role = std::env::var(ROLE).ok()?;
    WATCH_PARENT.call_once(|| {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(1);
        });
    });
    Some(role)
}

/// Runs `case` in a process of its own, so that it may change limits, fork or count descriptors.
pub fn alone(case: impl FnOnce()) {
    let _watchdog = super::Watchdog::start();
    if role().is_some() {
        case();
        return report("passed");
    }
    assert_eq!(Child::spawn("alone").read_line(), "passed");
}

/// In a child: sends one line to [`Child::read_line`].
pub fn report(line: &str) {
    println!("{MARK}{line}");
}

/// In a child: does nothing more until it is killed.
pub fn idle() -> ! {
    loop {
        std::thread::park();
    }
}

/// A child process, which is killed when this is dropped.
pub struct Child {
    pub process: std::process::Child,
    output: BufReader<ChildStdout>,
}

impl Child {
    pub fn spawn(role: &str) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([&test_name(), "--exact", "--include-ignored", "--nocapture"])
            .env(ROLE, role)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    /// Waits for the next line that the child gives to [`report`].
    pub fn read_line(&mut self) -> String {
        (&mut self.output)
            .lines()
            .find_map(|line| Some(line.unwrap().split_once(MARK)?.1.to_owned()))
            .expect("the child ended before it spoke")
    }

    /// Sends `SIGKILL` and waits until the process is gone.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
