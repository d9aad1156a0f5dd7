//! Decides whether a wait gives its CPU away by yielding or by sleeping.
//!
//! Yielding is cheaper while the other tasks on the CPU are waiting too. But a task that computes
//! keeps the CPU for its whole time slice after a yield, whereas it gives way to a woken sleeper.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A yield that takes this long went to a task that computes.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
/// How long waits sleep instead of yielding, after a costly yield. The time doubles while yields
/// stay costly. So a task that computes once changes little, and one that never stops costs little.
const BACKOFF: RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(128);
/// The backoff doubles only if at least this many waits slept during it.
const SLEEPS_TO_DOUBLE: u32 = 4;

pub(super) struct YieldPolicy {
    backoff: Duration,
    backoff_until: Instant,
    /// Sleeps since the last costly yield, less the cheap yields after them.
    sleeps: u32,
}

impl YieldPolicy {
    pub fn new(now: Instant) -> Self {
        Self { backoff: *BACKOFF.start(), backoff_until: now, sleeps: 0 }
    }

    /// Yields the CPU, or returns `false` if the caller should sleep instead.
    pub fn try_yield(&mut self, now: Instant) -> bool {
        if now < self.backoff_until {
            self.sleeps = (self.sleeps + 1).min(4 * SLEEPS_TO_DOUBLE);
            return false;
        }
        std::thread::yield_now();
        let back = Instant::now();
        if back - now < COSTLY_YIELD {
            self.sleeps = self.sleeps.saturating_sub(1);
        } else {
            let doubled = (2 * self.backoff).min(*BACKOFF.end());
            let was_useful = std::mem::take(&mut self.sleeps) >= SLEEPS_TO_DOUBLE;
            self.backoff = if was_useful { doubled } else { *BACKOFF.start() };
            self.backoff_until = back + self.backoff;
        }
        true
    }
}
