//! Runs a closure as the ranks of a real job, each in a process of its own.
//!
//! ```ignore
//! Ranks::new(3).on_each_transport(|| {
//!     let world = tautline::init().unwrap();
//! });
//! ```
//!
//! Each rank is this test binary, running the calling test from its start: there, earlier jobs of
//! the test are skipped, and the process exits after the closure. So a test must start the same
//! jobs in the same order every time, from its own thread, and hand what is random on with
//! [`Ranks::env`].

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{MemfdFlags, OFlags};
use tautline::launch::{Exit, Job, Outcome};

const WHICH_JOB: &str = "TAUTLINE_TEST_JOB";
const BEGAN: &str = "the test's closure began on rank";

thread_local!(static JOBS_SO_FAR: Cell<u32> = const { Cell::new(0) });

/// A job for a test. It passes if every rank returns from the closure, or dies as expected.
#[derive(Clone)]
pub struct Ranks {
    job: Job,
    env: Vec<(String, String)>,
    deaths: Vec<u32>,
}

impl Ranks {
    pub fn new(size: u32) -> Self {
        let mut job = Job::new(size);
        (job.bind, job.keep_going) = (false, true);
        job.timeout = Some(Duration::from_secs(180));
        // Tests run side by side, so a rank that spins holds others up.
        Self { job, env: Vec::new(), deaths: Vec::new() }.env("TAUTLINE_CROWDED", "yes")
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// A process of this rank must die of `SIGKILL`, once for each call. See [`crash`].
    pub fn expect_death(mut self, rank: u32) -> Self {
        self.deaths.push(rank);
        self
    }

    /// Starts dead ranks again, this many times in all.
    pub fn respawn(mut self, times: u32) -> Self {
        self.job.respawns = times;
        self
    }

    pub fn watchdog(mut self, timeout: Duration) -> Self {
        self.job.timeout = Some(timeout);
        self
    }

    /// One job over shared memory, then one over TCP.
    #[track_caller]
    pub fn on_each_transport(self, body: impl Fn()) {
        for transport in ["shm", "tcp"] {
            self.clone().env("TAUTLINE_TRANSPORT", transport).run(&body);
        }
    }

    #[track_caller]
    pub fn run(self, body: impl FnOnce()) {
        if let Some(Err(report)) = self.try_run(body) {
            panic!("{report}");
        }
    }

    /// What the ranks printed, or a report of the failure. `None` in the ranks of a later job.
    pub fn try_run(self, body: impl FnOnce()) -> Option<Result<String, String>> {
        let number = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1).to_string();
        match std::env::var(WHICH_JOB) {
            Err(_) => Some(self.launch(&number)),
            Ok(wanted) if wanted != number => None,
            Ok(_) => {
                // In one write, so that ranks do not mix their lines.
                std::io::stderr().write_all(format!("{BEGAN} {}.\n", rank()).as_bytes()).unwrap();
                body();
                std::process::exit(0);
            }
        }
    }

    fn launch(mut self, number: &str) -> Result<String, String> {
        let test = std::thread::current().name().expect("called on the test's thread").to_owned();
        let mut log = File::from(rustix::fs::memfd_create("ranks", MemfdFlags::CLOEXEC).unwrap());
        rustix::fs::fcntl_setfl(&log, OFlags::APPEND).unwrap();
        let command = |_| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([&test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
            command.envs(self.env.iter().cloned()).env(WHICH_JOB, number).stdin(Stdio::null());
            command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
            command
        };
        let mut faults = Vec::new();
        let observe = |exit: &Exit| {
            let killed = exit.status.signal() == Some(libc::SIGKILL);
            match self.deaths.iter().position(|&rank| killed && rank == exit.rank) {
                Some(expected) => drop(self.deaths.swap_remove(expected)),
                None if exit.status.success() => {}
                None => faults.push(exit.to_string()),
            }
            if faults.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        if let Outcome::TimedOut = self.job.run(command, observe).unwrap() {
            faults.push("the watchdog ended a job that hung".into());
        }

        let mut output = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut output)).unwrap();
        let output = String::from_utf8_lossy(&output);
        if faults.is_empty() {
            faults.extend(self.deaths.iter().map(|rank| format!("rank {rank} did not die")));
            let idle =
                (0..self.job.size).filter(|rank| !output.contains(&format!("{BEGAN} {rank}.")));
            faults.extend(idle.map(|rank| format!("rank {rank} never reached the closure")));
        }
        let is_noise =
            |line: &str| ["", "running 1 test"].contains(&line) || line.starts_with(BEGAN);
        let output = output.lines().filter(|line| !is_noise(line)).collect::<Vec<_>>().join("\n");
        if faults.is_empty() {
            return Ok(output);
        }
        Err(format!("{}\nin job {number}, with {:?}:\n{output}", faults.join("\n"), self.env))
    }
}

/// The calling process's rank, which it can know before it joins.
pub fn rank() -> u32 {
    std::env::var("TAUTLINE_RANK").unwrap().parse().unwrap()
}

/// How many processes had this rank before the calling one.
pub fn incarnation() -> u32 {
    std::env::var("TAUTLINE_INCARNATION").unwrap().parse().unwrap()
}

/// Dies as by `kill -9`.
pub fn crash() -> ! {
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        .unwrap();
    unreachable!("SIGKILL cannot be survived")
}

#[test]
fn each_job_of_a_test_runs_its_own_closure_on_every_rank() {
    for word in ["first", "second"] {
        if let Some(output) = Ranks::new(2).try_run(|| println!("{word} {}", rank())) {
            let mut lines: Vec<_> = output.unwrap().lines().map(String::from).collect();
            lines.sort();
            assert_eq!(lines, [format!("{word} 0"), format!("{word} 1")]);
        }
    }
    Ranks::new(1).on_each_transport(|| assert!(std::env::var("TAUTLINE_TRANSPORT").is_ok()));
}

#[test]
fn panics_hangs_and_wrong_deaths_fail_a_job() {
    let fails_with = |words: &str, ranks: Ranks, body: fn()| {
        if let Some(report) = ranks.try_run(body) {
            assert!(report.as_ref().is_err_and(|report| report.contains(words)), "{report:?}");
        }
    };
    let hang = || std::thread::sleep(Duration::MAX);
    fails_with("on purpose", Ranks::new(2).respawn(1), || assert!(rank() == 0, "on purpose"));
    fails_with("hung", Ranks::new(1).watchdog(Duration::from_millis(100)), hang);
    fails_with("rank 0 was killed by signal 9 (SIGKILL)", Ranks::new(1), || crash());
    fails_with("rank 0 did not die", Ranks::new(1).expect_death(0), || ());
}

#[test]
fn a_rank_that_dies_as_expected_can_be_started_again() {
    Ranks::new(2).expect_death(1).expect_death(1).respawn(2).run(|| {
        if rank() == 1 && incarnation() < 2 {
            crash();
        }
    });
}
