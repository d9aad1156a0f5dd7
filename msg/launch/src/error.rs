//! Why a process could not join its job.

use std::io;

/// Why a process could not join its job.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct JoinError(pub(crate) String);

pub type Result<T, E = JoinError> = std::result::Result<T, E>;

impl JoinError {
    /// For `map_err`: turns an I/O error into "could not {doing}: {error}".
    pub(crate) fn os(doing: &str) -> impl Fn(io::Error) -> Self {
        move |why| Self(format!("could not {doing}: {why}"))
    }

    /// The launcher, the coordinator or some ranks did not turn up in time.
    pub(crate) fn timed_out(why: &str) -> Self {
        Self(format!("{why} (the wait is limited by TAUTLINE_JOIN_TIMEOUT)"))
    }
}
