//! Errors: what happened, to whom, and whether the message may have got through.

use std::fmt;

use tautline_driver as driver;

use crate::{Cause, Status};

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
    /// The other side gave the message up, or freed its communicator.
    Abandoned,
    /// A key is revoked, or does not allow this access.
    Denied,
    /// An argument or a setting is wrong. Nothing was done.
    Invalid,
    /// A stated limit was passed. Nothing was done.
    Limit,
    /// The shared endpoint has been closed. Nothing was done.
    Closed,
    /// The job could not be joined.
    Join,
    /// This endpoint's own device or system failed. No other rank is to blame.
    Local,
}

/// What became of the message of a send that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// No receive got it, or ever will.
    Undelivered,
    /// A receive may have got it.
    Possibly,
}

#[derive(Clone, Debug)]
struct Facts {
    kind: ErrorKind,
    detail: String,
    operation: Option<&'static str>,
    rank: Option<usize>,
    failure: Option<driver::Failure>,
    delivery: Option<Delivery>,
    status: Option<Status>,
}

/// An error, with all that is known about it.
#[derive(Clone)]
pub struct Error(Box<Facts>);

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        let (operation, rank, failure, delivery, status) = Default::default();
        let detail = detail.into();
        Self(Box::new(Facts { kind, detail, operation, rank, failure, delivery, status }))
    }

    #[cold]
    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, detail)
    }

    #[cold]
    pub(crate) fn revoked() -> Self {
        Self::new(ErrorKind::Revoked, "the communicator has been revoked")
    }

    #[cold]
    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "it was cancelled")
    }

    #[cold]
    pub(crate) fn timed_out() -> Self {
        Self::new(ErrorKind::TimedOut, "the deadline passed")
    }

    /// The error of whatever needed a link that has ended.
    #[cold]
    pub(crate) fn of_failure(failure: &driver::Failure) -> Self {
        let local = failure.cause() == Cause::LocalFault;
        let kind = if local { ErrorKind::Local } else { ErrorKind::RankFailed };
        let mut error = Self::new(kind, failure.to_string());
        error.0.failure = Some(failure.clone());
        error
    }

    #[cold]
    pub(crate) fn truncated(status: Status, message_bytes: u64) -> Self {
        let detail = format!(
            "a message of {message_bytes} bytes with tag {} does not fit a buffer of {}",
            status.tag, status.bytes
        );
        let mut error = Self::new(ErrorKind::Truncated, detail);
        error.0.status = Some(status);
        error.during("receive").with_rank(status.source)
    }

    /// Names the operation. The outermost name wins, since it is the one that the caller knows.
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Names the rank concerned, unless the error names one already.
    pub(crate) fn with_rank(mut self, rank: usize) -> Self {
        self.0.rank.get_or_insert(rank);
        self
    }

    /// Gives a cancellation's error the kind and words of the reason for cancelling.
    pub(crate) fn because(self, mut reason: Self) -> Self {
        reason.0.operation = self.0.operation;
        reason.0.rank = reason.0.rank.or(self.0.rank);
        reason.0.delivery = self.0.delivery;
        reason
    }

    pub(crate) fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.0.delivery = Some(delivery);
        self
    }

    /// For an operation whose messages are no concern of the caller's.
    pub(crate) fn without_delivery(mut self) -> Self {
        self.0.delivery = None;
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank concerned, in the operation's communicator.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// Why that rank is gone, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.0.failure.as_ref().map(driver::Failure::cause)
    }

    /// The bad work completion behind the error, if a card reported one.
    pub fn work_status(&self) -> Option<driver::WorkStatus> {
        self.0.failure.as_ref()?.status()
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

impl From<driver::Error> for Error {
    #[cold]
    fn from(error: driver::Error) -> Self {
        let kind = match error.kind() {
            driver::ErrorKind::Link(failure) => return Self::of_failure(failure),
            driver::ErrorKind::Denied => ErrorKind::Denied,
            driver::ErrorKind::Invalid(_) => ErrorKind::Invalid,
            driver::ErrorKind::Limit(_) => ErrorKind::Limit,
            driver::ErrorKind::TimedOut(_) => ErrorKind::TimedOut,
            _ => ErrorKind::Local,
        };
        // The driver's number for the peer would mean nothing to the caller.
        Self::new(kind, error.kind().to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.0.operation {
            write!(f, "{operation} failed: ")?;
        }
        if let Some(rank) = self.0.rank {
            write!(f, "rank {rank}: ")?;
        }
        f.write_str(&self.0.detail)?;
        match self.0.delivery {
            Some(Delivery::Undelivered) => f.write_str("; the message was not delivered"),
            Some(Delivery::Possibly) => f.write_str("; the message may have been delivered"),
            None => Ok(()),
        }
    }
}

/// As `Display`, so that an error returned from `main` reads well.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// An error, with the buffer that the operation had been given. `?` turns it into an [`Error`].
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffer, which nothing touches any more.
    pub buffer: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
