//! Errors: what happened, to whom, and whether the message may have got through.

use std::sync::Arc;
use std::{fmt, io};

use tautline_driver::{self as driver, Cause, Failure, WorkStatus};

use super::status::Status;

pub(super) const OUT_OF_MEMORY: &str = "this process is out of memory";

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank that the operation needs is gone: see [`Error::cause`].
    RankFailed,
    /// The communicator has been revoked.
    Revoked,
    /// The message was longer than the buffer, which holds its start: see [`Error::status`].
    Truncated,
    /// The operation was cancelled, and had no effect.
    Cancelled,
    /// The deadline passed.
    TimedOut,
    /// Too many requests are open. Nothing was started; finish some and try again.
    Retry,
    /// The operation was given up, and may have had an effect: by the other side, which may also
    /// have freed its communicator, or by a cancel that got no answer in time.
    Abandoned,
    /// A key is revoked, or does not allow this access.
    Denied,
    /// An argument or a setting is wrong. Nothing was done, but a window that is freed is gone.
    Invalid,
    /// The ranks of a communicator have not called the same collectives, or not with the same
    /// root, reduction or lengths. It can run no more of them.
    Mismatch,
    /// A stated limit was passed. Nothing was done.
    Limit,
    /// This process could not get the memory. Work that is under way goes on.
    OutOfMemory,
    /// The shared endpoint has been closed. Nothing was done.
    Closed,
    /// The job could not be joined.
    Join,
    /// This endpoint's own device or system failed. No other rank is to blame.
    Local,
}

/// What became of the message of a send that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// No receive got it, or ever will.
    Undelivered,
    /// A receive may have got it.
    Possibly,
}

/// An error, with all that is known about it.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    /// Shared, since one death can end millions of requests with copies of one error.
    message: Arc<str>,
    operation: Option<&'static str>,
    /// The rank that the message names, and whether that rank has caused the error.
    peer: Option<(usize, bool)>,
    cause: Option<Cause>,
    delivery: Option<Delivery>,
    work_status: Option<WorkStatus>,
    status: Option<Status>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that has caused it, in the operation's communicator: one that is gone, or has
    /// refused the operation or sent what does not fit. A rank that is merely late may be waiting
    /// for another, and is never named: `Comm::absent_ranks` finds the one that hangs.
    pub fn rank(&self) -> Option<usize> {
        self.0.peer.and_then(|(rank, is_cause)| is_cause.then_some(rank))
    }

    /// Why that rank is gone, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
    }

    /// The bad work completion behind the error, if a card reported one.
    pub fn work_status(&self) -> Option<WorkStatus> {
        self.0.work_status
    }

    /// For a send that had been started: whether a receive may have got the message.
    pub fn delivery(&self) -> Option<Delivery> {
        self.0.delivery
    }

    /// For a truncated message: its source and tag, and how many of its bytes were stored.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }
}

/// How Tautline's own crates build errors.
#[doc(hidden)]
impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let (operation, peer, cause, delivery, work_status, status) = Default::default();
        let message = message.as_ref().into();
        let details =
            Details { kind, message, operation, peer, cause, delivery, work_status, status };
        Self(Box::new(details))
    }

    #[cold]
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[cold]
    pub fn revoked() -> Self {
        Self::new(ErrorKind::Revoked, "the communicator has been revoked")
    }

    #[cold]
    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "it was cancelled")
    }

    #[cold]
    pub fn timed_out() -> Self {
        Self::new(ErrorKind::TimedOut, "the deadline passed")
    }

    #[cold]
    pub fn out_of_memory() -> Self {
        Self::new(ErrorKind::OutOfMemory, OUT_OF_MEMORY)
    }

    /// The error of an operation that needed a link which has ended.
    #[cold]
    pub fn of_failure(failure: &Failure) -> Self {
        let is_local = failure.cause() == Cause::LocalFault;
        let kind = if is_local { ErrorKind::Local } else { ErrorKind::RankFailed };
        let mut error = Self::new(kind, failure.to_string());
        (error.0.cause, error.0.work_status) = (Some(failure.cause()), failure.status());
        error
    }

    #[cold]
    pub(crate) fn truncated(status: Status, message_bytes: u64) -> Self {
        let Status { source, tag, bytes } = status;
        let message = format!(
            "a message of {message_bytes} bytes with tag {tag} does not fit a buffer of {bytes}"
        );
        let mut error = Self::new(ErrorKind::Truncated, message);
        error.0.status = Some(status);
        error.during("receive").with_rank(source)
    }

    /// Names the operation. The outermost name wins, since that is the one the caller knows.
    pub fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Names the rank that has caused the error, unless a rank is named already.
    pub fn with_rank(mut self, rank: usize) -> Self {
        self.0.peer.get_or_insert((rank, true));
        self
    }

    /// Names the other side of a transfer. That rank counts as the cause only if it is gone or has
    /// denied the access.
    pub fn with_peer(mut self, rank: usize) -> Self {
        let is_cause = self.cause().is_some() || self.kind() == ErrorKind::Denied;
        self.0.peer.get_or_insert((rank, is_cause));
        self
    }

    /// Takes the rank out of an error that is no fault of that rank.
    pub fn without_rank(mut self) -> Self {
        self.0.peer = None;
        self
    }

    /// The rank that the message names, whether or not it is the cause.
    pub fn peer(&self) -> Option<usize> {
        self.0.peer.map(|(rank, _)| rank)
    }

    pub fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.0.delivery = Some(delivery);
        self
    }

    /// For an operation whose messages are no concern of the caller's.
    pub fn without_delivery(mut self) -> Self {
        self.0.delivery = None;
        self
    }

    /// Whether a cancel gave this error, with or without the peer's answer.
    pub fn is_of_cancel(&self) -> bool {
        let is_undecided = self.delivery() == Some(Delivery::Possibly);
        self.kind() == ErrorKind::Cancelled || self.kind() == ErrorKind::Abandoned && is_undecided
    }

    /// Gives the error of a cancel the kind and message of the reason for cancelling.
    pub fn because(self, mut reason: Self) -> Self {
        reason.0.delivery = self.0.delivery;
        reason.0.operation = self.0.operation.or(reason.0.operation);
        self.peer().into_iter().fold(reason, Self::with_peer)
    }
}

impl From<driver::Error> for Error {
    #[cold]
    fn from(error: driver::Error) -> Self {
        let kind = match error.kind() {
            driver::ErrorKind::Link(failure) => return Self::of_failure(failure),
            driver::ErrorKind::Denied => ErrorKind::Denied,
            driver::ErrorKind::Cancelled => ErrorKind::Cancelled,
            driver::ErrorKind::Invalid(_) => ErrorKind::Invalid,
            driver::ErrorKind::Limit(_) => ErrorKind::Limit,
            driver::ErrorKind::TimedOut(_) => ErrorKind::TimedOut,
            driver::ErrorKind::Os { source, .. } if source.kind() == io::ErrorKind::OutOfMemory => {
                ErrorKind::OutOfMemory
            }
            _ => ErrorKind::Local,
        };
        // The whole error would name the peer by the driver's number, which callers never see.
        Self::new(kind, error.kind().to_string())
    }
}

impl From<driver::AddressError> for Error {
    fn from(error: driver::AddressError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.0.operation {
            write!(f, "{operation} failed: ")?;
        }
        if let Some(rank) = self.peer() {
            write!(f, "rank {rank}: ")?;
        }
        f.write_str(&self.0.message)?;
        match self.delivery() {
            Some(Delivery::Undelivered) => f.write_str("; the message was not delivered"),
            Some(Delivery::Possibly) => f.write_str("; the message may have been delivered"),
            None => Ok(()),
        }
    }
}

/// Shows the same text as `Display`, so that an error returned from `main` reads well.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
