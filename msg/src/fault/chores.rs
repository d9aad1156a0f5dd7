//! What the noticing of failures puts off, and for how long.

use std::time::{Duration, Instant};

use crate::Cause;
use crate::state::ProcessId;

/// How long a rank that has lost a link keeps its accusation back. It may be about to hear that
/// it is the one who was given up, and must then take nobody with it.
const DOUBT: Duration = Duration::from_millis(20);
/// How long a fence waits for the verdict ahead of it to leave.
const LAST_WORD: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Chore {
    /// Passes a batch of departures on.
    Release,
    Accuse,
    Fence(ProcessId, Cause),
    /// Counts a vanished process as crashed, unless its departure has been reported meanwhile.
    Presume(ProcessId),
}

impl Chore {
    fn delay(self, job_size: u32) -> Duration {
        // This interval keeps the whole job's rate of frames level.
        let batch = Duration::from_millis(10 + u64::from(job_size.min(2000)));
        match self {
            Self::Release => batch,
            Self::Accuse => DOUBT,
            Self::Fence(..) => LAST_WORD,
            Self::Presume(_) => 4 * batch,
        }
    }
}

#[derive(Default)]
pub(crate) struct Chores(Vec<(Instant, Chore)>);

impl Chores {
    /// One that is planned already keeps its time.
    pub fn plan(&mut self, chore: Chore, now: Instant, job_size: u32) {
        if !self.include(chore) {
            self.0.push((now + chore.delay(job_size), chore));
        }
    }

    pub fn include(&self, chore: Chore) -> bool {
        self.0.iter().any(|&(_, planned)| planned == chore)
    }

    pub fn subjects(&self) -> impl Iterator<Item = ProcessId> {
        self.0.iter().filter_map(|&(_, chore)| match chore {
            Chore::Fence(process, _) | Chore::Presume(process) => Some(process),
            Chore::Release | Chore::Accuse => None,
        })
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.0.iter().map(|&(at, _)| at).min()
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Chore> {
        self.0.extract_if(.., |(at, _)| *at <= now).map(|(_, chore)| chore).collect()
    }
}
