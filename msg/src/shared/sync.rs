//! The synchronisation primitives of `hub`, `slot` and `operation`. `loom-tests` compiles those
//! files against its own version of this module.

pub(super) use std::sync::Mutex;
use std::sync::MutexGuard;
pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(super) use tautline_driver::Waker;
pub(super) use tautline_driver::{contain, mpsc};

/// Locks a mutex even if it is poisoned. No code of the caller's runs under the locks of `shared`,
/// so a panic cannot leave their data half updated.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
