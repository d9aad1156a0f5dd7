//! Errors and their classes.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use tautline::ErrorKind;
use tautline_ffi_common::NoMemory;

use crate::abi::*;
use crate::exception::Exception;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// An error. Its code is always its class, because programs compare codes with classes directly.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: c_int,
    detail: String,
    /// Where the error goes, if the call's arguments do not say.
    recipient: Option<Recipient>,
    /// Whether the call returns `MPI_ERR_IN_STATUS`. The handler still gets the class.
    in_status: bool,
    /// Whether the collective or agreement that failed has used up its turn.
    has_used_turn: bool,
    /// An exception from a callback, which is thrown again when the call ends. The clones of an
    /// error share it, and only the first to take it gets it.
    exception: Option<Rc<Cell<Option<Exception>>>>,
}

/// An error handler, and the communicator or window to call it with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Recipient {
    pub object: usize,
    pub handler: MPI_Errhandler,
}

macro_rules! bail {
    ($class:expr, $($detail:tt)+) => {
        return Err($crate::error::Error::new($class, format!($($detail)+)))
    };
}

macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        if !$holds {
            $crate::error::bail!($($error)+);
        }
    };
}

pub(crate) use {bail, ensure};

/// Checks that a count or a size is not negative.
#[inline]
pub fn natural(number: impl Into<i64>, class: c_int) -> Result<usize> {
    #[cold]
    fn negative(number: i64, class: c_int) -> Error {
        Error::new(class, format!("{number} is negative"))
    }
    let number = number.into();
    usize::try_from(number).map_err(|_| negative(number, class))
}

impl Error {
    #[cold]
    pub fn new(class: c_int, detail: impl Into<String>) -> Self {
        let (recipient, in_status, has_used_turn, exception) = Default::default();
        let detail = detail.into();
        Self(Box::new(Details { class, detail, recipient, in_status, has_used_turn, exception }))
    }

    pub fn is_exception(&self) -> bool {
        self.0.exception.is_some()
    }

    pub fn take_exception(&self) -> Option<Exception> {
        self.0.exception.as_ref()?.take()
    }

    pub fn has_used_turn(&self) -> bool {
        self.0.has_used_turn
    }

    pub fn after_turn(mut self) -> Self {
        self.0.has_used_turn = true;
        self
    }

    pub fn class(&self) -> c_int {
        self.0.class
    }

    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    pub fn recipient(&self) -> Option<Recipient> {
        self.0.recipient
    }

    pub fn with_recipient(mut self, recipient: Option<Recipient>) -> Self {
        self.0.recipient = recipient;
        self
    }

    pub fn in_status(mut self) -> Self {
        self.0.in_status = true;
        self
    }

    /// What the call returns.
    pub fn code(&self) -> c_int {
        if self.0.in_status { MPI_ERR_IN_STATUS } else { self.class() }
    }

    pub fn with_class(mut self, class: c_int) -> Self {
        self.0.class = class;
        self
    }

    /// Replaces the general class `MPI_ERR_ARG` with a more exact one.
    pub fn or_class(self, class: c_int) -> Self {
        if self.class() == MPI_ERR_ARG { self.with_class(class) } else { self }
    }
}

impl From<tautline::Error> for Error {
    #[cold]
    fn from(error: tautline::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::RankFailed => MPIX_ERR_PROC_FAILED,
            ErrorKind::Revoked => MPIX_ERR_REVOKED,
            ErrorKind::Truncated => MPI_ERR_TRUNCATE,
            ErrorKind::Denied => MPI_ERR_RMA_RANGE,
            ErrorKind::Invalid => MPI_ERR_ARG,
            ErrorKind::Mismatch => MPI_ERR_NOT_SAME,
            // The only limit that a program can reach is the number of windows.
            ErrorKind::OutOfMemory | ErrorKind::Limit => MPI_ERR_NO_MEM,
            _ => MPI_ERR_OTHER,
        };
        let converted = Self::new(class, error.to_string());
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Retry => converted,
            _ => converted.after_turn(),
        }
    }
}

impl From<Exception> for Error {
    #[cold]
    fn from(exception: Exception) -> Self {
        let mut error = Self::new(MPI_ERR_OTHER, "a callback has thrown an exception");
        error.0.exception = Some(Rc::new(Cell::new(Some(exception))));
        error
    }
}

impl From<NoMemory> for Error {
    #[cold]
    fn from(lack: NoMemory) -> Self {
        Self::new(MPI_ERR_NO_MEM, lack.to_string())
    }
}

impl<B> From<tautline::Failed<B>> for Error {
    fn from(failed: tautline::Failed<B>) -> Self {
        failed.error.into()
    }
}
