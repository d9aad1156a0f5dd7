//! When to look at the slow sources, so that a busy caller pays next to nothing for them and a
//! rare one still hears of a death at once; and whether to wait by yielding.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_gettime};

/// How stale the slow sources may get under a busy caller.
const PERIOD: Duration = Duration::from_micros(250);
const MAX_STRIDE: u32 = 128;
/// A yield that takes this long went to a task that computes, not to a peer that waits too.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
/// How long such a yield keeps waits from yielding. It doubles if it was of use and the next yield
/// is costly again. So a rank that computes once is soon forgiven, and one that never stops costs
/// little.
const WARINESS: RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(128);
/// It was of use if so many waits slept meanwhile.
const SLEEPS_TO_DOUBLE: u32 = 4;

pub(crate) struct Pace {
    /// Calls left until the clock is read.
    countdown: u32,
    stride: u32,
    clock_read: Instant,
    polled: Instant,
    coarse: Timespec,
    wary_until: Instant,
    wariness: Duration,
    /// Sleeps since the last costly yield, less the cheap yields after them.
    sleeps: u32,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            countdown: 1,
            stride: 1,
            clock_read: now,
            polled: now,
            coarse: Timespec::default(),
            wary_until: now,
            wariness: *WARINESS.start(),
            sleeps: 0,
        }
    }

    /// Counts a call. `true` asks for [`Pace::is_due`].
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Counts a call, unless it is the one that would ask for [`Pace::is_due`].
    #[inline(always)]
    pub fn tick_unless_last(&mut self) -> bool {
        let spare = self.countdown > 1;
        if spare {
            self.countdown -= 1;
        }
        spare
    }

    pub fn is_due(&mut self, now: Instant, handshaking: bool) -> bool {
        let calls_are_rare = now - self.clock_read > PERIOD;
        self.stride = if calls_are_rare { 1 } else { MAX_STRIDE.min(self.stride * 2) };
        self.countdown = if handshaking { self.stride.min(8) } else { self.stride };
        self.clock_read = now;
        let due = handshaking || now - self.polled >= PERIOD;
        if due {
            self.polled = now;
        }
        due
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

    /// Whether a scheduler tick has passed since this was last asked: a far cheaper clock.
    #[inline]
    pub fn tick_passed(&mut self) -> bool {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        std::mem::replace(&mut self.coarse, now) != now
    }
}
