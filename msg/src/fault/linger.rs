//! How long a closing endpoint waits for other ranks to take the fault protocols' own frames.
//!
//! The caller has no message among these, so a rank that computes must not hold the close up.

use std::time::{Duration, Instant};

use super::frames::FaultKind;
use crate::services::collective;
use crate::state::Core;

/// How long a member may stay silent about a revoke before the next one is asked as well.
const STEP: Duration = Duration::from_millis(20);
/// The limit for news of failures and revokes, which other ranks pass on too.
const NEWS: Duration = Duration::from_secs(1);
/// After that, how often frames that wait for a busy rank are dropped.
const LATE_STEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Linger {
    /// When closing began.
    start: Option<Instant>,
    /// As of the last step.
    elapsed: Duration,
}

impl Linger {
    pub fn begin(&mut self, now: Instant) {
        self.start.get_or_insert(now);
    }

    pub fn alarm(&self) -> Option<Instant> {
        let step = if self.waits_for_news() { STEP } else { LATE_STEP };
        self.start.map(|start| start + self.elapsed + step)
    }

    /// Takes a step, if one is due.
    pub fn step(&mut self, now: Instant) -> bool {
        let start = self.start.filter(|_| self.alarm().is_some_and(|at| at <= now));
        start.inspect(|&start| self.elapsed = now - start).is_some()
    }

    pub fn waits_for_news(&self) -> bool {
        self.elapsed < NEWS
    }
}

/// Drops the frames that still wait for a busy rank, since closing would wait for them.
pub(crate) fn drop_unsent(core: &mut Core) {
    for process in Vec::from_iter(core.processes.iter().map(|(process, _)| process)) {
        let Some(link) = core.processes.link(process) else { continue };
        let is_up = link.up;
        link.notes.retain(|note| match FaultKind::try_from(note.head.kind) {
            Ok(FaultKind::Revoke | FaultKind::Relayed) => false,
            Ok(_) => is_up,
            // On a link that is up, the first fragments of a ballot may have left.
            Err(_) if note.head.kind / 32 == 3 => is_up,
            Err(_) => !collective::is_implied_by_departure(note.head.kind),
        });
    }
}
