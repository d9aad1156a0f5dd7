//! Starting the ranks of a job on this host. This is the engine of `tautline run`. No promise of
//! compatibility covers it: it may change or go in any release.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

mod desk;
mod exits;
mod family;
mod placement;
mod supervisor;
mod tree;

use family::Family;
use supervisor::Supervisor;

pub use crate::join::MAX_SIZE;
pub use crate::join::abort::abort_job;

/// How to run a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// The number of ranks.
    pub size: u32,
    /// Whether the others carry on when a rank fails.
    pub keep_going: bool,
    /// How many times in all a rank that fails is started again.
    pub respawns: u32,
    /// Whether the CPUs are dealt out among the ranks.
    pub bind: bool,
    /// Whether ranks survive a launcher that is killed outright.
    pub outlive: bool,
    /// When to end a job that is still running.
    pub timeout: Option<Duration>,
}

/// The end of one process of a job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// Its rank.
    pub rank: u32,
    /// How many processes had that rank before it.
    pub incarnation: u32,
    /// How it ended.
    pub status: ExitStatus,
    /// What the launcher does about it.
    pub sequel: Sequel,
}

/// What follows from an [`Exit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// The others carry on.
    Continue,
    /// The rank is started again.
    Respawn,
    /// The others are stopped.
    EndJob,
    /// Nothing: the job was ending already.
    Ending,
}

/// How a job ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The last process of every rank exited with status 0.
    Success,
    /// This was the first failure that no respawn made up for.
    Failed(Exit),
    /// The launcher got this signal.
    Interrupted(i32),
    /// The timeout passed.
    TimedOut,
}

/// Why a job could not be run. No rank is left running.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The program could not be started.
    #[error("cannot start {program:?} as rank {rank}: {cause}")]
    Spawn {
        /// The program.
        program: std::ffi::OsString,
        /// The rank that it was to be.
        rank: u32,
        /// What the system said.
        cause: io::Error,
    },
    /// The job is too large, or empty.
    #[error("{0}")]
    Size(String),
    /// The launcher itself failed.
    #[error("cannot supervise the job: {0}")]
    Os(#[from] io::Error),
}

impl From<rustix::io::Errno> for LaunchError {
    fn from(error: rustix::io::Errno) -> Self {
        Self::Os(error.into())
    }
}

impl Job {
    /// A job that the first failure ends, with ranks bound to cores.
    pub fn new(size: u32) -> Self {
        Self { size, keep_going: false, respawns: 0, bind: true, outlive: false, timeout: None }
    }

    /// Runs the job from any thread, beside any other work. Only the processes that it starts are
    /// looked after, not their children.
    ///
    /// `command` is asked for each start of a rank. `observe` hears of each exit that the launcher
    /// did not bring about, a failure before those that it caused, and can end the job.
    pub fn run(
        &self,
        mut command: impl FnMut(u32) -> Command,
        mut observe: impl FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Outcome, LaunchError> {
        Supervisor::new(self, None, &mut command, &mut observe)?.run()
    }

    /// Like [`Job::run`], as the last work of a process that has one thread. It
    /// takes over the process's signals, and leaves no descendant behind even if it is killed.
    ///
    /// For that it forks, and returns in the child. The parent exits with the child's status.
    pub fn run_as_main(
        &self,
        mut command: impl FnMut(u32) -> Command,
        mut observe: impl FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Outcome, LaunchError> {
        let family = Family::found(self.outlive)?;
        Supervisor::new(self, Some(family), &mut command, &mut observe)?.run()
    }
}

/// The number by which a shell would report `status`.
fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

impl Outcome {
    /// The status for the launcher to exit with.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Success => 0,
            Self::Failed(exit) => shell_status(exit.status),
            Self::Interrupted(signal) => 128 + signal as u8,
            Self::TimedOut => 124,
        }
    }
}

impl LaunchError {
    /// The status for the launcher to exit with, as `env` and `timeout` have it.
    pub fn status(&self) -> u8 {
        match self {
            Self::Spawn { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Spawn { .. } => 126,
            _ => 125,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        if self.incarnation > 0 {
            write!(f, " (incarnation {})", self.incarnation)?;
        }
        match self.status.code() {
            Some(code) => write!(f, " exited with status {code}")?,
            None => write!(f, " was killed by {}", self.status.to_string().replacen(':', "", 1))?,
        }
        f.write_str(match self.sequel {
            Sequel::Respawn => "; starting it again",
            Sequel::EndJob => "; ending the job",
            Sequel::Continue | Sequel::Ending => "",
        })
    }
}
