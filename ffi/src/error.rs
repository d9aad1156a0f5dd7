//! Errors, and their description for C.

use std::borrow::Cow;
use std::ffi::c_char;

use bytemuck::Zeroable;
use tautline::{Cause, Delivery, ErrorKind, Failed};
use tautline_ffi_common::NoMemory;

use crate::result::*;
use crate::types::{TAUTLINE_NO_RANK, tautline_status, text};

/// The details of a result other than `TAUTLINE_OK`. The size of this struct never changes.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct tautline_error {
    /// What the call returned.
    pub result: tautline_result,
    /// Why `rank` is gone, or 0.
    pub cause: tautline_cause,
    /// What became of the message if a send had been started, or 0.
    pub delivery: tautline_delivery,
    /// The `ibv_wc_status` that a card reported, or 0.
    pub work_status: u32,
    /// The rank concerned, or `TAUTLINE_NO_RANK`.
    pub rank: usize,
    /// For a truncated message, its source and tag, and how many bytes were stored.
    pub status: tautline_status,
    /// For later versions.
    pub reserved: [u64; 2],
    /// What happened, in UTF-8 with a final NUL.
    pub message: [c_char; 960],
}

static_assertions::assert_eq_size!(tautline_error, [u8; 1024]);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

pub enum Error {
    Library(tautline_result, tautline::Error),
    Own(tautline_result, Cow<'static, str>),
    /// The error that a callback has returned.
    Callback(Box<tautline_error>),
}

impl Error {
    #[cold]
    pub fn new(result: tautline_result, why: impl Into<Cow<'static, str>>) -> Self {
        Self::Own(result, why.into())
    }

    #[cold]
    pub fn invalid(why: impl Into<Cow<'static, str>>) -> Self {
        Self::new(TAUTLINE_ERROR_INVALID, why)
    }

    pub fn pending(why: &'static str) -> Self {
        Self::Own(TAUTLINE_PENDING, why.into())
    }

    pub fn result(&self) -> tautline_result {
        match self {
            Self::Library(result, _) | Self::Own(result, _) => *result,
            Self::Callback(error) => error.result,
        }
    }

    pub fn describe(&self) -> tautline_error {
        let blank =
            tautline_error { result: self.result(), rank: TAUTLINE_NO_RANK, ..Zeroable::zeroed() };
        match self {
            Self::Callback(error) => **error,
            Self::Own(_, why) => tautline_error { message: text(why), ..blank },
            Self::Library(_, error) => tautline_error {
                cause: error.cause().map_or(0, cause),
                delivery: error.delivery().map_or(0, |delivery| match delivery {
                    Delivery::Undelivered => TAUTLINE_DELIVERY_UNDELIVERED,
                    _ => TAUTLINE_DELIVERY_POSSIBLY,
                }),
                work_status: error.work_status().map_or(0, |status| status.code()),
                rank: error.rank().unwrap_or(TAUTLINE_NO_RANK),
                status: error.status().map_or(blank.status, Into::into),
                message: text(&error.to_string()),
                ..blank
            },
        }
    }
}

pub fn cause(cause: Cause) -> tautline_cause {
    match cause {
        Cause::Crashed => TAUTLINE_CAUSE_CRASHED,
        Cause::Departed => TAUTLINE_CAUSE_DEPARTED,
        Cause::Vanished => TAUTLINE_CAUSE_VANISHED,
        Cause::Protocol => TAUTLINE_CAUSE_PROTOCOL,
        Cause::Evicted => TAUTLINE_CAUSE_EVICTED,
        Cause::LocalFault => TAUTLINE_CAUSE_LOCAL_FAULT,
        _ => TAUTLINE_CAUSE_UNREACHABLE,
    }
}

impl From<tautline::Error> for Error {
    #[cold]
    fn from(error: tautline::Error) -> Self {
        let result = match error.kind() {
            ErrorKind::RankFailed => TAUTLINE_ERROR_RANK_FAILED,
            ErrorKind::Revoked => TAUTLINE_ERROR_REVOKED,
            ErrorKind::Truncated => TAUTLINE_ERROR_TRUNCATED,
            ErrorKind::Cancelled => TAUTLINE_ERROR_CANCELLED,
            ErrorKind::TimedOut => TAUTLINE_ERROR_TIMED_OUT,
            ErrorKind::Retry => TAUTLINE_ERROR_RETRY,
            ErrorKind::Abandoned => TAUTLINE_ERROR_ABANDONED,
            ErrorKind::Denied => TAUTLINE_ERROR_DENIED,
            ErrorKind::Invalid => TAUTLINE_ERROR_INVALID,
            ErrorKind::Limit => TAUTLINE_ERROR_LIMIT,
            ErrorKind::OutOfMemory => TAUTLINE_ERROR_OUT_OF_MEMORY,
            ErrorKind::Mismatch => TAUTLINE_ERROR_MISMATCH,
            ErrorKind::Join => TAUTLINE_ERROR_JOIN,
            ErrorKind::Closed => TAUTLINE_ERROR_CLOSED,
            _ => TAUTLINE_ERROR_LOCAL,
        };
        Self::Library(result, error)
    }
}

impl From<NoMemory> for Error {
    #[cold]
    fn from(lack: NoMemory) -> Self {
        Self::new(TAUTLINE_ERROR_OUT_OF_MEMORY, lack.to_string())
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error.into()
    }
}
