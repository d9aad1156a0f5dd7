//! The numbers of results, causes and deliveries.

use std::ffi::c_char;

/// What a call returns: `TAUTLINE_OK`, `TAUTLINE_PENDING`, `TAUTLINE_INTERRUPTED`, or one of the
/// `TAUTLINE_ERROR_` values.
pub type tautline_result = i32;

/// The call has done its work and written its outputs.
pub const TAUTLINE_OK: i32 = 0;
/// The timeout passed before the awaited event happened. Nothing has changed.
pub const TAUTLINE_PENDING: i32 = 1;
/// A receive from any source was interrupted, because a possible sender has failed. The request
/// stays open. Wait for it again after acknowledging the failure.
pub const TAUTLINE_INTERRUPTED: i32 = 2;
/// A pointer is null or misaligned. Nothing was done.
pub const TAUTLINE_ERROR_POINTER: i32 = 3;
/// A handle has ended, has been freed, or is of another kind or endpoint. Nothing was done.
pub const TAUTLINE_ERROR_STALE: i32 = 4;
/// An argument or a setting is wrong. Nothing was done, except that `tautline_window_free` has
/// still freed its window.
pub const TAUTLINE_ERROR_INVALID: i32 = 5;
/// The call would exceed a documented limit. Nothing was done.
pub const TAUTLINE_ERROR_LIMIT: i32 = 6;
/// Too many requests are open. Nothing was started: finish some and try again.
pub const TAUTLINE_ERROR_RETRY: i32 = 7;
/// The endpoint has been closed or shared.
pub const TAUTLINE_ERROR_CLOSED: i32 = 8;
/// A rank that the operation needs is gone.
pub const TAUTLINE_ERROR_RANK_FAILED: i32 = 9;
/// The communicator has been revoked.
pub const TAUTLINE_ERROR_REVOKED: i32 = 10;
/// The message was longer than the buffer. The buffer holds the first part of it.
pub const TAUTLINE_ERROR_TRUNCATED: i32 = 11;
/// The operation was cancelled, and had no effect.
pub const TAUTLINE_ERROR_CANCELLED: i32 = 12;
/// The operation did not complete before its deadline.
pub const TAUTLINE_ERROR_TIMED_OUT: i32 = 13;
/// The other rank gave up on the message, or freed its communicator.
pub const TAUTLINE_ERROR_ABANDONED: i32 = 14;
/// A key is revoked, or does not allow this access.
pub const TAUTLINE_ERROR_DENIED: i32 = 15;
/// The job could not be joined.
pub const TAUTLINE_ERROR_JOIN: i32 = 16;
/// This endpoint's own device or system failed. No other rank is to blame.
pub const TAUTLINE_ERROR_LOCAL: i32 = 17;
/// A bug in the library. Free the endpoint, and make no other use of it.
pub const TAUTLINE_ERROR_INTERNAL: i32 = 18;
/// This process has no memory for the work. Free some, and try again.
pub const TAUTLINE_ERROR_OUT_OF_MEMORY: i32 = 19;
/// The ranks have not called the same collectives, or not with the same root, reduction or lengths.
/// The communicator can run no more of them.
pub const TAUTLINE_ERROR_MISMATCH: i32 = 20;

/// Why a rank is gone: one of the `TAUTLINE_CAUSE_` values.
pub type tautline_cause = u32;

/// The rank's process ended without closing its endpoint.
pub const TAUTLINE_CAUSE_CRASHED: u32 = 1;
/// The rank closed its endpoint.
pub const TAUTLINE_CAUSE_DEPARTED: u32 = 2;
/// The rank crashed or departed before any link to it was made.
pub const TAUTLINE_CAUSE_VANISHED: u32 = 3;
/// The path to the rank is down, or the rank has cut this endpoint off.
pub const TAUTLINE_CAUSE_UNREACHABLE: u32 = 4;
/// The rank sent something that the protocol forbids.
pub const TAUTLINE_CAUSE_PROTOCOL: u32 = 5;
/// A caller evicted the rank.
pub const TAUTLINE_CAUSE_EVICTED: u32 = 6;
/// This endpoint's own device failed. The rank may still be alive.
pub const TAUTLINE_CAUSE_LOCAL_FAULT: u32 = 7;

/// What became of a send that failed: one of the `TAUTLINE_DELIVERY_` values.
pub type tautline_delivery = u32;

/// No receive got the message, or ever will.
pub const TAUTLINE_DELIVERY_UNDELIVERED: u32 = 1;
/// A receive may have got the message.
pub const TAUTLINE_DELIVERY_POSSIBLY: u32 = 2;

/// Returns a result's name, such as "rank failed". The string is static and never null.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_result_name(result: tautline_result) -> *const c_char {
    let name = match result {
        TAUTLINE_OK => c"ok",
        TAUTLINE_PENDING => c"pending",
        TAUTLINE_INTERRUPTED => c"interrupted",
        TAUTLINE_ERROR_POINTER => c"bad pointer",
        TAUTLINE_ERROR_STALE => c"stale handle",
        TAUTLINE_ERROR_INVALID => c"invalid argument",
        TAUTLINE_ERROR_LIMIT => c"limit passed",
        TAUTLINE_ERROR_RETRY => c"retry",
        TAUTLINE_ERROR_CLOSED => c"closed",
        TAUTLINE_ERROR_RANK_FAILED => c"rank failed",
        TAUTLINE_ERROR_REVOKED => c"revoked",
        TAUTLINE_ERROR_TRUNCATED => c"truncated",
        TAUTLINE_ERROR_CANCELLED => c"cancelled",
        TAUTLINE_ERROR_TIMED_OUT => c"timed out",
        TAUTLINE_ERROR_ABANDONED => c"abandoned",
        TAUTLINE_ERROR_DENIED => c"denied",
        TAUTLINE_ERROR_JOIN => c"cannot join",
        TAUTLINE_ERROR_LOCAL => c"local fault",
        TAUTLINE_ERROR_INTERNAL => c"internal error",
        TAUTLINE_ERROR_OUT_OF_MEMORY => c"out of memory",
        TAUTLINE_ERROR_MISMATCH => c"collectives differ",
        _ => c"unknown result",
    };
    name.as_ptr()
}
