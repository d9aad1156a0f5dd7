//! The word that lets one rank at a time update a target's memory.
//!
//! It is 0, or the mark of its holder. It keeps no queue, so a waiter that gives up or is
//! descheduled holds nobody else back. These functions are for the CPU's domain, and `loom-tests`
//! compiles this file.

use super::sync::{AtomicU64, Ordering};

/// Takes the lock if it is free at one of `looks` looks. The error is its holder's mark.
#[inline]
pub(super) fn try_take(word: &AtomicU64, mark: u64, looks: u32) -> Result<(), u64> {
    let mut holder = 0;
    for _ in 0..looks {
        if holder == 0 {
            // Acquire: pairs with `release`, so that this update starts from the last one's result.
            // Relaxed: a failure reads nothing that the lock guards.
            match word.compare_exchange(0, mark, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => return Ok(()),
                Err(found) => holder = found,
            }
        } else {
            std::hint::spin_loop();
            // Relaxed: it only says when to try again. A load leaves the cache line shared.
            holder = word.load(Ordering::Relaxed);
        }
    }
    Err(holder)
}

#[inline]
pub(super) fn release(word: &AtomicU64) {
    // Release: pairs with the next holder's `try_take`.
    word.store(0, Ordering::Release);
}
