//! Why a process could not join its job.

use std::io;

/// Why a process could not join its job.
#[derive(Clone, Debug, thiserror::Error)]
pub enum JoinError {
    /// The environment or the settings describe no job that can be joined.
    #[error("{0}")]
    Environment(String),
    /// The launcher, the coordinator or some ranks did not turn up in time.
    #[error("{0} (the wait is limited by TAUTLINE_JOIN_TIMEOUT)")]
    TimedOut(String),
    /// The ranks disagree about their numbers, the job's size or its secret.
    #[error("{0}")]
    Conflict(String),
    /// Talking to the launcher or the coordinator failed.
    #[error("{0}")]
    Launcher(String),
}

impl JoinError {
    /// For `map_err`: turns an I/O error into "could not {doing}: {error}".
    pub(crate) fn os(doing: &str) -> impl Fn(io::Error) -> Self {
        move |why| Self::Launcher(format!("could not {doing}: {why}"))
    }
}
