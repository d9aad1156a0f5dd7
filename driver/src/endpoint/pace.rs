//! When to look at the slow sources: deaths, new connections and timers.
//!
//! A busy caller looks every [`PERIOD`]. It reads the exact clock only once in many calls, since
//! that takes as long as a small send. A count of calls cannot tell that the caller has gone away
//! in between, so calls also read the coarse clock, which is far cheaper. Once that has moved, the
//! next call that is counted takes a look.

use std::time::{Duration, Instant};

use crate::os::cpu::coarse_time;

/// How stale the slow sources may get under a busy caller.
const PERIOD: Duration = Duration::from_micros(250);
/// A gap between two looks that a busy caller does not leave.
const ABSENCE: Duration = Duration::from_millis(2);
const MAX_STRIDE: u32 = 128;

pub(crate) struct Pace {
    /// Calls left until the exact clock is read.
    countdown: u32,
    stride: u32,
    clock_read: Instant,
    polled: Instant,
    coarse: u64,
    has_just_read: bool,
}

/// What the exact clock says about the slow sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Look {
    NotDue,
    Due,
    /// The caller has been away, so what its last poll found is stale too.
    Overdue,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            countdown: 1,
            stride: 1,
            clock_read: now,
            polled: now,
            coarse: 0,
            has_just_read: false,
        }
    }

    /// Counts a call. `true` asks for [`Pace::look`].
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Counts a call, unless it is the one that would ask for [`Pace::look`].
    #[inline(always)]
    pub fn tick_unless_last(&mut self) -> bool {
        let spare = self.countdown > 1;
        if spare {
            self.countdown -= 1;
        }
        spare
    }

    /// Makes the next call the last of its stride, if the coarse clock has moved since this was
    /// last called.
    #[inline(always)]
    pub fn read_coarse_clock(&mut self) {
        let now = coarse_time();
        self.has_just_read = true;
        if now != self.coarse {
            (self.coarse, self.countdown) = (now, 1);
        }
    }

    /// `true` unless the call before has read the coarse clock. Reading it for each of a burst of
    /// small sends would let the receiver catch up and fight for their cache lines.
    #[inline(always)]
    pub fn is_glance_due(&mut self) -> bool {
        !std::mem::take(&mut self.has_just_read)
    }

    /// As [`Pace::read_coarse_clock`], on a clock that is simulated.
    pub fn read_virtual_clock(&mut self, now: Instant) {
        self.has_just_read = true;
        if now - self.clock_read >= ABSENCE {
            self.countdown = 1;
        }
    }

    pub fn look(&mut self, now: Instant, handshaking: bool) -> Look {
        let calls_are_rare = now - self.clock_read > PERIOD;
        self.stride = if calls_are_rare { 1 } else { MAX_STRIDE.min(self.stride * 2) };
        self.countdown = if handshaking { self.stride.min(8) } else { self.stride };
        self.clock_read = now;
        let stale_for = now - self.polled;
        if stale_for < PERIOD && !handshaking {
            return Look::NotDue;
        }
        self.polled = now;
        if stale_for < ABSENCE { Look::Due } else { Look::Overdue }
    }
}
