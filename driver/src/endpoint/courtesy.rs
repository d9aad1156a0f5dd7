//! Whether a wait lets others run by yielding or by sleeping.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A yield that takes this long went to a task that computes, not to a peer that waits too.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
/// How long such a yield keeps waits from yielding. It doubles if it was of use and the next yield
/// is costly again. So a rank that computes once is soon forgiven, and one that never stops costs
/// little.
const WARINESS: RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(128);
/// It was of use if so many waits slept meanwhile.
const SLEEPS_TO_DOUBLE: u32 = 4;

pub(super) struct Courtesy {
    wary_until: Instant,
    wariness: Duration,
    /// Sleeps since the last costly yield, less the cheap yields after them.
    sleeps: u32,
}

impl Courtesy {
    pub fn new(now: Instant) -> Self {
        Self { wary_until: now, wariness: *WARINESS.start(), sleeps: 0 }
    }

    /// Lets other tasks run, or says `false` if sleeping is the better way to do that: a task that
    /// computes keeps the CPU for its whole slice after a yield, but gives way to a woken sleeper.
    pub fn yield_cpu(&mut self, now: Instant) -> bool {
        if now < self.wary_until {
            self.sleeps = (self.sleeps + 1).min(4 * SLEEPS_TO_DOUBLE);
            return false;
        }
        std::thread::yield_now();
        let back = Instant::now();
        if back - now < COSTLY_YIELD {
            self.sleeps = self.sleeps.saturating_sub(1);
        } else {
            let doubled = (2 * self.wariness).min(*WARINESS.end());
            let of_use = std::mem::take(&mut self.sleeps) >= SLEEPS_TO_DOUBLE;
            self.wariness = if of_use { doubled } else { *WARINESS.start() };
            self.wary_until = back + self.wariness;
        }
        true
    }
}
