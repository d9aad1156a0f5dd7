//! Errors: what happened, to whom, and whether the message may have got through.

use std::{fmt, io};

use tautline_driver as driver;
use tautline_driver::internal::heap::{self, Exhausted};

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
///
/// While memory is short, one may have no more than its kind, rank, cause and delivery.
pub struct Error {
    gist: Gist,
    particulars: Option<Box<Particulars>>,
}

/// What a caller acts on, which takes no memory: a death can end millions of requests at once.
#[derive(Clone, Copy)]
struct Gist {
    kind: ErrorKind,
    cause: Option<Cause>,
    delivery: Option<Delivery>,
    rank: u32,
    /// Whether that rank has caused the error. Otherwise only the error's words name it.
    is_to_blame: bool,
}

const NO_RANK: u32 = u32::MAX;

#[derive(Clone, Default)]
struct Particulars {
    detail: String,
    operation: Option<&'static str>,
    work_status: Option<driver::WorkStatus>,
    status: Option<Status>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self::described(kind, || Particulars { detail: detail.into(), ..Default::default() })
    }

    fn described(kind: ErrorKind, particulars: impl FnOnce() -> Particulars) -> Self {
        let gist = Gist { kind, cause: None, delivery: None, rank: NO_RANK, is_to_blame: false };
        Self { gist, particulars: heap::check(0).ok().map(|()| Box::new(particulars())) }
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
    pub(crate) fn out_of_memory() -> Self {
        Self::new(ErrorKind::OutOfMemory, OUT_OF_MEMORY)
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
        let mut error = Self::described(kind, || Particulars {
            detail: failure.to_string(),
            work_status: failure.status(),
            ..Default::default()
        });
        error.gist.cause = Some(failure.cause());
        error
    }

    #[cold]
    pub(crate) fn truncated(status: Status, message_bytes: u64) -> Self {
        let error = Self::described(ErrorKind::Truncated, || {
            let detail = format!(
                "a message of {message_bytes} bytes with tag {} does not fit a buffer of {}",
                status.tag, status.bytes
            );
            Particulars { detail, status: Some(status), ..Default::default() }
        });
        error.during("receive").with_rank(status.source)
    }

    /// Names the operation. The outermost name wins, since it is the one that the caller knows.
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        if let Some(particulars) = &mut self.particulars {
            particulars.operation = Some(operation);
        }
        self
    }

    /// Names the rank that has caused it, unless the error names one already.
    pub(crate) fn with_rank(self, rank: usize) -> Self {
        self.naming(rank, true)
    }

    /// Names the other side of a transfer, which is not to blame for a deadline, a revoke or the
    /// like.
    pub(crate) fn with_peer(self, rank: usize) -> Self {
        let is_to_blame = self.cause().is_some() || self.kind() == ErrorKind::Denied;
        self.naming(rank, is_to_blame)
    }

    fn naming(mut self, rank: usize, is_to_blame: bool) -> Self {
        if self.gist.rank == NO_RANK {
            (self.gist.rank, self.gist.is_to_blame) =
                (rank.try_into().unwrap_or(NO_RANK), is_to_blame);
        }
        self
    }

    /// The rank that its words name, be it to blame or not.
    pub(crate) fn peer(&self) -> Option<usize> {
        (self.gist.rank != NO_RANK).then_some(self.gist.rank as usize)
    }

    /// Whether a cancel gave this error, with a verdict or without one.
    pub(crate) fn is_of_cancel(&self) -> bool {
        let is_undecided = self.delivery() == Some(Delivery::Possibly);
        self.kind() == ErrorKind::Cancelled || self.kind() == ErrorKind::Abandoned && is_undecided
    }

    /// For an error that is no fault of the rank that it names.
    pub(crate) fn without_rank(mut self) -> Self {
        self.gist.rank = NO_RANK;
        self
    }

    /// Gives a cancellation's error the kind and words of the reason for cancelling.
    pub(crate) fn because(self, mut reason: Self) -> Self {
        reason.gist.delivery = self.gist.delivery;
        let reason = self.operation().into_iter().fold(reason, Self::during);
        self.peer().into_iter().fold(reason, Self::with_peer)
    }

    pub(crate) fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.gist.delivery = Some(delivery);
        self
    }

    /// For an operation whose messages are no concern of the caller's.
    pub(crate) fn without_delivery(mut self) -> Self {
        self.gist.delivery = None;
        self
    }

    fn operation(&self) -> Option<&'static str> {
        self.particulars.as_ref()?.operation
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.gist.kind
    }

    /// The rank that has caused it, in the operation's communicator: one that is gone, or has
    /// refused the operation or sent what does not fit. A rank that is merely late may be waiting
    /// for another, and is never named: see [`Comm::absent_ranks`](crate::Comm::absent_ranks).
    pub fn rank(&self) -> Option<usize> {
        self.peer().filter(|_| self.gist.is_to_blame)
    }

    /// Why that rank is gone, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.gist.cause
    }

    /// The bad work completion behind the error, if a card reported one.
    pub fn work_status(&self) -> Option<driver::WorkStatus> {
        self.particulars.as_ref()?.work_status
    }

    /// For a send that had been started: whether a receive may have got the message.
    pub fn delivery(&self) -> Option<Delivery> {
        self.gist.delivery
    }

    /// For a truncated message: its source and tag, and how many of its bytes were stored.
    pub fn status(&self) -> Option<Status> {
        self.particulars.as_ref()?.status
    }
}

impl Clone for Error {
    fn clone(&self) -> Self {
        let particulars = self.particulars.as_ref().filter(|_| heap::check(0).is_ok()).cloned();
        Self { gist: self.gist, particulars }
    }
}

/// Not a `From`, which would show in the public interface.
#[cold]
pub(crate) fn out_of_memory(Exhausted: Exhausted) -> Error {
    Error::out_of_memory()
}

/// Refuses new work of about `bytes` unless the heap has room for it and some to spare.
pub(crate) fn admit(bytes: usize) -> Result<()> {
    heap::check_new(bytes).map_err(out_of_memory)
}

pub(crate) const OUT_OF_MEMORY: &str = "this process is out of memory";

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
        // The driver's number for the peer would mean nothing to the caller.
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
        if let Some(operation) = self.operation() {
            write!(f, "{operation} failed: ")?;
        }
        if let Some(rank) = self.peer() {
            write!(f, "rank {rank}: ")?;
        }
        match (&self.particulars, self.cause()) {
            (Some(particulars), _) => f.write_str(&particulars.detail),
            (None, _) if self.kind() == ErrorKind::OutOfMemory => f.write_str(OUT_OF_MEMORY),
            (None, Some(cause)) => write!(f, "{cause} (no more is known, as {OUT_OF_MEMORY})"),
            (None, None) => write!(f, "{:?} (no more is known, as {OUT_OF_MEMORY})", self.kind()),
        }?;
        match self.delivery() {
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
