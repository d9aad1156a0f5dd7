//! Keeps a panic in the caller's code from unwinding through the library.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a user's code and stops any panic in it. Returns `None` after a panic, which the panic hook
/// has already reported.
///
/// Use this where unwinding would do harm: while tables are half updated, or while a peer can still
/// reach a buffer.
#[inline(always)]
pub fn contain<R>(code: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(code)).map_err(discard).ok()
}

/// Drops a panic's payload. The payload is the user's value, so its destructor may panic too.
#[cold]
fn discard(payload: Box<dyn std::any::Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
}

/// Emits a `tracing` event, as in `log!(debug, %peer, "a link is up")`, and [contains](contain) any
/// panic of the subscriber. The calling crate must depend on `tracing`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($event:tt)+) => {
        _ = $crate::contain(|| tracing::$level!($($event)+))
    };
}
