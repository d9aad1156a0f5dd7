//! A job's options, and the ways in which a job and its processes end.

use std::fmt;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// How to run a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// The number of ranks.
    pub size: u32,
    /// Whether the others carry on when a rank fails.
    pub keep_going: bool,
    /// How many restarts of failed ranks the whole job may have.
    pub respawns: u32,
    /// Whether each rank is bound to its own share of the CPUs.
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
    /// The process's rank.
    pub rank: u32,
    /// How many processes had that rank before.
    pub incarnation: u32,
    /// How the process ended.
    pub status: ExitStatus,
    /// What the launcher does in response.
    pub action: Action,
}

/// The launcher's response to an [`Exit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The others carry on.
    Continue,
    /// The rank is started again.
    Respawn,
    /// The others are stopped.
    EndJob,
    /// Nothing: the job was ending already.
    AlreadyEnding,
}

/// How a job ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The last process of every rank exited with status 0.
    Success,
    /// The first failure of a rank that was not restarted.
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
        /// The rank that the program was started as.
        rank: u32,
        /// The system's error.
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
}

/// The number by which a shell would report `status`.
pub fn shell_status(status: ExitStatus) -> u8 {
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
    /// The status for the launcher to exit with. The numbers are those of `env` and `timeout`.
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
        f.write_str(match self.action {
            Action::Respawn => "; starting it again",
            Action::EndJob => "; ending the job",
            Action::Continue | Action::AlreadyEnding => "",
        })
    }
}
