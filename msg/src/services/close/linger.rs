//! How long a closing endpoint waits for other ranks to take the library's own frames.
//!
//! The caller has no message among these, so a rank that computes must not hold the close up.

use std::time::{Duration, Instant};

use tautline_core::FrameContext;

use crate::services::revoke::Revokes;

/// How long a member may stay silent about a revoke before the next member is asked as well.
const STEP: Duration = Duration::from_millis(20);
/// How long to try to pass failures and revokes on, which other ranks pass on too.
const SPREADING: Duration = Duration::from_secs(1);
/// After that, how often the expendable frames that wait for a busy rank are dropped.
const LATE_STEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Linger {
    /// When closing began.
    start: Option<Instant>,
    /// The time from then to the last step.
    elapsed: Duration,
    /// When a close that does not block must be looked at again.
    wakeup: Option<Instant>,
}

impl Linger {
    pub fn begin(&mut self, now: Instant) {
        self.start.get_or_insert(now);
    }

    /// Whether closing still waits for failures and revokes to be passed on.
    pub fn is_spreading(&self) -> bool {
        self.elapsed < SPREADING
    }

    pub fn set_wakeup(&mut self, at: Option<Instant>) {
        self.wakeup = at;
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.next_step().into_iter().chain(self.wakeup).min()
    }

    fn next_step(&self) -> Option<Instant> {
        let step = if self.is_spreading() { STEP } else { LATE_STEP };
        self.start.map(|start| start + self.elapsed + step)
    }

    /// Takes a step, if one is due. With `must_flush`, no frame is dropped.
    pub fn on_alarm(
        &mut self,
        cx: &mut FrameContext,
        revokes: &mut Revokes,
        now: Instant,
        must_flush: bool,
    ) {
        self.wakeup.take_if(|at| *at <= now);
        let is_due = self.next_step().is_some_and(|at| at <= now);
        let Some(start) = self.start.filter(|_| is_due) else { return };
        self.elapsed = now - start;
        if self.is_spreading() {
            revokes.ask_further(cx);
        } else if !must_flush && !revokes.is_any_unsent(cx.peers()) {
            cx.drop_expendable_frames();
        }
    }
}
