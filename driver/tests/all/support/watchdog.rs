//! The last resort against a test that hangs inside a call.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Generous, since the tests also run on loaded machines and under emulation.
const LIMIT: Duration = Duration::from_secs(240);

/// Ends the whole test process, naming the test, unless it is dropped in time.
pub struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    pub fn start() -> Self {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let (alive, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            if dropped.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
                // Not `eprintln!`, whose output the harness would capture and lose.
                let _ = writeln!(std::io::stderr(), "watchdog: {test} hangs after {LIMIT:?}");
                std::process::exit(101);
            }
        });
        Self { _alive: alive }
    }
}
