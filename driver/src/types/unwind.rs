//! Keeps a panic in the caller's code from unwinding through the library.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs code of the caller's at a point where the library cannot unwind, because its tables are
/// half updated or a peer can still reach a buffer. Returns `None` if that code panicked. The panic
/// hook has reported it by then, and it goes no further.
#[inline(always)]
pub fn contain<R>(code: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(code)).map_err(discard).ok()
}

/// A panic's payload is the caller's value, so its destructor may panic too.
#[cold]
fn discard(payload: Box<dyn std::any::Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
}

/// Emits a `tracing` event, as in `log!(debug, %peer, "a link is up")`. A subscriber is the caller's
/// code, so its panic is contained.
#[doc(hidden)]
#[macro_export]
macro_rules! __log {
    ($level:ident, $($event:tt)+) => {
        _ = $crate::internal::contain(|| tracing::$level!($($event)+))
    };
}

pub use __log as log;
