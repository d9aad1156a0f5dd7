//! Decides when to serve the slow sources: deaths, new connections and timers.
//!
//! Serving them takes a system call, so a busy caller does it only once in each [`PERIOD`]. Even
//! the exact clock costs as much as a small send, so it is read only once in many calls. A count of
//! calls cannot show that the caller has paused, so calls also read a cheaper, coarse clock. When
//! the coarse clock has moved, the next call reads the exact one.

use std::time::{Duration, Instant};

use crate::os::cpu::coarse_time;

/// How long the slow sources may wait while the caller is busy.
const PERIOD: Duration = Duration::from_micros(250);
/// A longer gap than this means that the caller has paused.
const PAUSE: Duration = Duration::from_millis(2);
/// The most calls between two readings of the exact clock.
const MAX_STRIDE: u32 = 128;
/// The same during a handshake, when each reading also serves the slow sources.
const HANDSHAKE_STRIDE: u32 = 8;
/// A value that the coarse clock never has.
const NEVER: u64 = u64::MAX;

pub(super) struct PollTimer {
    /// Calls left until the exact clock is read.
    countdown: u32,
    stride: u32,
    exact_read_at: Instant,
    served_at: Instant,
    /// The last reading of the coarse clock. It stays [`NEVER`] in a simulation, so that every
    /// reading leads to [`PollTimer::note_virtual_time`] and the real clock has no effect.
    coarse: u64,
    /// Whether the owner's last call has read the coarse clock.
    has_just_read: bool,
    is_taken_over: bool,
    /// Whether the owner has polled since the slow sources were last served.
    has_polled: bool,
    is_poll_due: bool,
}

/// What the exact clock says about the slow sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    No,
    Yes,
    /// The caller has paused, so the result of its last poll is stale too.
    AfterPause,
}

impl PollTimer {
    pub fn new(now: Instant) -> Self {
        Self {
            countdown: 1,
            stride: 1,
            exact_read_at: now,
            served_at: now,
            coarse: NEVER,
            has_just_read: false,
            is_taken_over: false,
            has_polled: false,
            is_poll_due: false,
        }
    }

    pub fn take_over(&mut self) {
        self.is_taken_over = true;
    }

    /// Whether the owner counts its own calls and reads the coarse clock.
    #[inline(always)]
    pub fn is_taken_over(&self) -> bool {
        self.is_taken_over
    }

    /// Counts a call. After `true`, the caller must call [`PollTimer::check`].
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Whether this call of the owner reads the coarse clock, which every second call does.
    ///
    /// Reading it for each send of a stream would slow the sender down. The receiver would then
    /// catch up, and both would fight for the same cache lines.
    #[inline(always)]
    pub fn is_coarse_clock_due(&mut self) -> bool {
        self.has_just_read = !self.has_just_read;
        self.has_just_read
    }

    /// Notes that this call of the owner reads the coarse clock in any case.
    #[inline(always)]
    pub fn note_coarse_reading(&mut self) {
        self.has_just_read = true;
    }

    #[inline(always)]
    pub fn has_coarse_clock_moved(&self) -> bool {
        coarse_time() != self.coarse
    }

    /// Makes the next call read the exact clock, because the coarse clock has moved.
    pub fn note_coarse_time(&mut self) {
        (self.coarse, self.countdown) = (coarse_time(), 1);
    }

    /// Makes the next call read the exact clock, if a simulated caller has paused.
    pub fn note_virtual_time(&mut self, now: Instant) {
        if now - self.exact_read_at >= PAUSE {
            self.countdown = 1;
        }
    }

    /// Takes a reading of the exact clock, and restarts the count of calls. Unless the answer is
    /// `No`, the caller must serve the slow sources and call [`PollTimer::note_served`].
    pub fn check(&mut self, now: Instant, is_handshaking: bool) -> Due {
        let calls_are_rare = now - self.exact_read_at > PERIOD;
        self.stride = if calls_are_rare { 1 } else { MAX_STRIDE.min(self.stride * 2) };
        self.countdown =
            if is_handshaking { self.stride.min(HANDSHAKE_STRIDE) } else { self.stride };
        self.exact_read_at = now;
        let stale_for = now - self.served_at;
        if stale_for < PERIOD && !is_handshaking {
            return Due::No;
        }
        self.served_at = now;
        if stale_for < PAUSE { Due::Yes } else { Due::AfterPause }
    }

    /// Decides whether the owner should poll, now that the slow sources have been served.
    ///
    /// An owner that polls anyway is not asked without a reason, since an extra poll would make it
    /// take messages before it wants them.
    pub fn note_served(&mut self, due: Due, has_events: bool) {
        let polls_anyway = std::mem::take(&mut self.has_polled) && due != Due::AfterPause;
        self.is_poll_due = has_events || !polls_anyway;
    }

    #[inline(always)]
    pub fn note_poll(&mut self) {
        (self.has_polled, self.is_poll_due) = (true, false);
    }

    /// Whether the owner should poll. The answer stays `true` until it has.
    #[inline(always)]
    pub fn is_poll_due(&self) -> bool {
        self.is_poll_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receive_spares_the_next_send_the_coarse_clock_and_later_sends_alternate() {
        let mut timer = PollTimer::new(Instant::now());
        timer.note_coarse_reading();
        let reads = [(); 4].map(|()| timer.is_coarse_clock_due());
        assert_eq!(reads, [false, true, false, true]);
    }
}
