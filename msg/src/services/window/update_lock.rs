//! The word that lets one rank at a time update a target's memory.
//!
//! The word is 0, or the mark of its holder. There is no queue, so a waiter that gives up or is
//! descheduled delays nobody. These functions serve the CPU domain. `loom-tests` compiles this file.

use super::sync::{AtomicU64, Ordering};

/// Tries to take the lock, reading its word up to `tries` times. The error is the holder's mark.
#[inline]
pub(crate) fn try_take(word: &AtomicU64, mark: u64, tries: u32) -> Result<(), u64> {
    let mut holder = 0;
    for _ in 0..tries {
        if holder == 0 {
            // Acquire: pairs with `release`, so that this update starts from the last one's result.
            // Relaxed: a failure reads nothing that the lock guards.
            match word.compare_exchange(0, mark, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => return Ok(()),
                Err(found) => holder = found,
            }
        } else {
            std::hint::spin_loop();
            // Relaxed: the value only says when to try again. A load leaves the cache line shared.
            holder = word.load(Ordering::Relaxed);
        }
    }
    Err(holder)
}

#[inline]
pub(crate) fn release(word: &AtomicU64) {
    // Release: pairs with the next holder's `try_take`.
    word.store(0, Ordering::Release);
}
