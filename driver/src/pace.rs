//! When to look at the slow sources, so that a busy caller pays next to nothing for them and a
//! rare one still hears of a death at once.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_gettime};

/// How stale the slow sources may get under a busy caller.
const PERIOD: Duration = Duration::from_micros(250);
const MAX_STRIDE: u32 = 128;

pub(crate) struct Pace {
    /// Calls left until the clock is read.
    countdown: u32,
    stride: u32,
    clock_read: Instant,
    polled: Instant,
    coarse: Timespec,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { countdown: 1, stride: 1, clock_read: now, polled: now, coarse: Timespec::default() }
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

    /// Whether a scheduler tick has passed since this was last asked: a far cheaper clock.
    #[inline]
    pub fn tick_passed(&mut self) -> bool {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        std::mem::replace(&mut self.coarse, now) != now
    }
}
