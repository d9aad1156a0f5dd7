//! Opening and ending a window's epochs.

use tautline::Lock;

use super::windows::on_window;
use crate::prelude::*;

/// How a window is locked: one of the `TAUTLINE_LOCK_` values.
pub type tautline_lock_kind = u32;

/// A lock that several ranks may hold at once.
pub const TAUTLINE_LOCK_SHARED: u32 = 1;
/// A lock that only this rank holds.
pub const TAUTLINE_LOCK_EXCLUSIVE: u32 = 2;
/// No lock. The program guarantees that no rank holds or requests a conflicting one.
pub const TAUTLINE_LOCK_UNCHECKED: u32 = 3;

/// A flag for fences: open no further epoch.
pub const TAUTLINE_FLAG_LAST_FENCE: u32 = 1 << 8;
/// A flag for flushes: wait only until this rank's buffers may be reused.
pub const TAUTLINE_FLAG_LOCAL_FLUSH: u32 = 1 << 9;

fn one_or_all(target: usize) -> Option<usize> {
    (target != TAUTLINE_ALL_RANKS).then_some(target)
}

/// Ends the present fence epoch, if there is one, and opens the next unless `flags` is
/// `TAUTLINE_FLAG_LAST_FENCE`. Every rank calls it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_fence(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    flags: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(if has_flag(flags, TAUTLINE_FLAG_LAST_FENCE)? {
            window.last_fence()
        } else {
            window.fence()
        }?)
    })
}

/// Opens an exposure epoch. Each of these ranks may then access this rank's memory in one epoch of
/// `tautline_window_start`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_post(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    origins: In<usize>,
    count: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.post(origins.slice(count, "origins")?)?)
    })
}

/// Opens an access epoch on these ranks, once each has called `tautline_window_post` for this rank.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_start(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    targets: In<usize>,
    count: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.start(targets.slice(count, "targets")?)?)
    })
}

/// Ends the epoch that `tautline_window_start` opened.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_complete(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.complete()?))
}

/// Ends the exposure epoch, once each origin has completed and all of its data has arrived.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_wait(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.wait()?))
}

/// As `tautline_window_wait`, but gives `TAUTLINE_PENDING` instead of waiting.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_test(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        window.test()?.then_some(()).ok_or(Error::pending("an origin has yet to complete"))
    })
}

/// Opens an epoch on one rank or `TAUTLINE_ALL_RANKS`, under a lock.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_lock(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    kind: tautline_lock_kind,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let lock = match kind {
            TAUTLINE_LOCK_SHARED => Lock::Shared,
            TAUTLINE_LOCK_EXCLUSIVE => Lock::Exclusive,
            TAUTLINE_LOCK_UNCHECKED => Lock::Unchecked,
            _ => return Err(unknown("kind of lock", kind)),
        };
        Ok(one_or_all(target)
            .map_or_else(|| window.lock_all(lock), |one| window.lock(one, lock))?)
    })
}

/// Ends the epoch that `tautline_window_lock` opened, once all of its accesses are complete.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_unlock(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(one_or_all(target).map_or_else(|| window.unlock_all(), |one| window.unlock(one))?)
    })
}

/// Waits until all earlier accesses to a locked rank, or to `TAUTLINE_ALL_RANKS`, are complete at
/// the target. `flags` is 0 or `TAUTLINE_FLAG_LOCAL_FLUSH`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_flush(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    flags: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(match has_flag(flags, TAUTLINE_FLAG_LOCAL_FLUSH)? {
            true => window.flush_local(one_or_all(target)),
            false => window.flush(one_or_all(target)),
        }?)
    })
}

/// Serves other ranks' requests, and orders this rank's loads and stores with theirs.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_sync(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.sync()?))
}
