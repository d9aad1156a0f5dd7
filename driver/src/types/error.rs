//! Errors: what happened, to whom, and in which operation.

use std::fmt;
use std::sync::Arc;

use crate::types::{Cause, Peer, Transport, WorkStatus};

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The end of a link: its cause, and the details.
#[derive(Clone, Debug)]
pub struct Failure(Arc<FailureData>);

#[derive(Debug)]
struct FailureData {
    cause: Cause,
    status: Option<WorkStatus>,
    detail: String,
}

impl Failure {
    /// A failure with a sentence that explains it.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self::of(cause, None, detail.into())
    }

    fn of(cause: Cause, status: Option<WorkStatus>, detail: String) -> Self {
        Self(Arc::new(FailureData { cause, status, detail }))
    }

    /// Turns a bad completion on `device` into a failure.
    pub(crate) fn of_status(status: WorkStatus, device: &str) -> Self {
        Self::of(status.cause(), Some(status), format!("{device}: {status}"))
    }

    /// Returns this failure as a local fault, with a new detail.
    pub(crate) fn made_local(&self, detail: String) -> Self {
        Self::of(Cause::LocalFault, self.status(), detail)
    }

    /// Returns this failure with advice added to its detail.
    pub(crate) fn with_advice(&self, advice: &str) -> Self {
        Self::of(self.cause(), self.status(), format!("{}; {advice}", self.detail()))
    }

    /// Whether this blames the peer for something that its death would explain as well.
    pub(crate) fn may_hide_a_crash(&self) -> bool {
        self.cause() != Cause::LocalFault && self.status().is_some_and(WorkStatus::is_refusal)
    }

    /// Why the link ended.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The status of the bad work completion that ended the link, if any.
    pub fn status(&self) -> Option<WorkStatus> {
        self.0.status
    }

    /// What was observed, in words.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cause(), self.detail())
    }
}

impl std::error::Error for Failure {}

/// What was being done on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Making the link.
    Connect,
    /// Sending a message.
    Send,
    /// Reading a peer's memory.
    Read,
    /// Writing a peer's memory.
    Write,
    /// An atomic update of a peer's memory.
    Atomic,
    /// Revoking a key.
    Revoke,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "connect",
            Self::Send => "send",
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic update",
            Self::Revoke => "revoke",
        })
    }
}

/// The kinds of [`Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The link has ended.
    #[error("{0}")]
    Link(Failure),
    /// The peer rejected the key. The link stays up.
    #[error("the key is revoked, or does not cover this range or this kind of access")]
    Denied,
    /// An argument or a setting is wrong. Nothing was done.
    #[error("{0}")]
    Invalid(String),
    /// A stated limit was reached. Nothing was done.
    #[error("{0}")]
    Limit(String),
    /// A transport cannot be used here.
    #[error("{transport} is unusable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The transport.
        transport: Transport,
        /// Why not, and what to do.
        reason: String,
    },
    /// Memory could not be pinned.
    #[error(
        "cannot pin {wanted_bytes} bytes under a memlock limit of {limit_bytes} bytes; raise it \
         with `ulimit -l unlimited`, or `--ulimit memlock=-1` for a container"
    )]
    #[non_exhaustive]
    Memlock {
        /// What was to be pinned.
        wanted_bytes: u64,
        /// The process's limit.
        limit_bytes: u64,
    },
    /// A deadline passed.
    #[error("{0}")]
    TimedOut(String),
    /// The caller cancelled the work with `Endpoint::cancel`. Part or all of it may have been done.
    #[error("it was cancelled")]
    Cancelled,
    /// The operating system refused something.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    Os {
        /// What was tried.
        action: String,
        /// The system's answer.
        source: Arc<std::io::Error>,
    },
}

/// An error, with the peer and the operation that it concerns.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorData>);

#[derive(Clone, Debug)]
struct ErrorData {
    kind: ErrorKind,
    context: Option<(Peer, Operation)>,
}

impl Error {
    #[cold]
    pub(crate) fn on(peer: Peer, operation: Operation, kind: ErrorKind) -> Self {
        Self(Box::new(ErrorData { kind, context: Some((peer, operation)) }))
    }

    #[cold]
    pub(crate) fn invalid(why: impl Into<String>) -> Self {
        ErrorKind::Invalid(why.into()).into()
    }

    #[cold]
    pub(crate) fn os(action: impl Into<String>, source: impl Into<std::io::Error>) -> Self {
        ErrorKind::Os { action: action.into(), source: Arc::new(source.into()) }.into()
    }

    #[cold]
    pub(crate) fn unavailable(transport: Transport, reason: impl Into<String>) -> Self {
        ErrorKind::Unavailable { transport, reason: reason.into() }.into()
    }

    /// What happened.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The peer that the error concerns, if any.
    pub fn peer(&self) -> Option<Peer> {
        self.0.context.map(|(peer, _)| peer)
    }

    /// The operation that failed, if it was one on a link.
    pub fn operation(&self) -> Option<Operation> {
        self.0.context.map(|(_, operation)| operation)
    }

    /// The end of a link, if that is what this error reports.
    pub fn failure(&self) -> Option<&Failure> {
        match self.kind() {
            ErrorKind::Link(failure) => Some(failure),
            _ => None,
        }
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(ErrorData { kind, context: None }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((peer, operation)) = self.0.context {
            write!(f, "{peer}: {operation} failed: ")?;
        }
        self.kind().fmt(f)
    }
}

impl std::error::Error for Error {}

/// The error text for a blob of an unknown version.
pub(crate) fn other_version(blob: &str, found: u8, known: u8) -> String {
    format!("the {blob} is of version {found}, and this release of Tautline reads version {known}")
}
