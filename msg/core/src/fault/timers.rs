//! What the failure detector puts off, and for how long.

use std::time::{Duration, Instant};

use tautline_driver::Cause;

use crate::types::ProcessId;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timer {
    /// Passes a batch of departures on.
    Batch,
    /// Passes on that a process is unreachable. The delay lets this rank first hear that it is the
    /// one which was given up, in which case it must take no other rank with it.
    Accuse,
    /// Fences a process off, after the frame that tells it why has had time to leave.
    Fence(ProcessId, Cause),
    /// Counts a vanished process as crashed, unless its departure has been reported meanwhile.
    PresumeCrashed(ProcessId),
}

impl Timer {
    fn delay(self, job_size: u32) -> Duration {
        // Growing with the job keeps the whole job's rate of frames level.
        let batch = Duration::from_millis(10 + u64::from(job_size.min(2000)));
        match self {
            Self::Batch => batch,
            Self::Accuse => Duration::from_millis(20),
            Self::Fence(..) => Duration::from_millis(1),
            Self::PresumeCrashed(_) => 4 * batch,
        }
    }
}

#[derive(Default)]
pub(super) struct Timers(Vec<(Instant, Timer)>);

impl Timers {
    /// Starts a timer. One that is running already keeps its time.
    pub fn start(&mut self, timer: Timer, now: Instant, job_size: u32) {
        if !self.is_running(timer) {
            self.0.push((now + timer.delay(job_size), timer));
        }
    }

    pub fn is_running(&self, timer: Timer) -> bool {
        self.0.iter().any(|&(_, running)| running == timer)
    }

    /// The processes that the running timers name.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.0.iter().filter_map(|&(_, timer)| match timer {
            Timer::Fence(process, _) | Timer::PresumeCrashed(process) => Some(process),
            Timer::Batch | Timer::Accuse => None,
        })
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.0.iter().map(|&(at, _)| at).min()
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Timer> {
        self.0.extract_if(.., |(at, _)| *at <= now).map(|(_, timer)| timer).collect()
    }
}
