//! How long a closing endpoint waits for other ranks to take the fault protocols' own frames.
//!
//! The caller has no message among these, so a rank that computes must not hold the close up.

use std::time::{Duration, Instant};

use super::frames::FaultKind;
use crate::state::Core;

/// How long a member may stay silent about a revoke before the next one is asked as well.
const STEP: Duration = Duration::from_millis(20);
/// The limit for news of failures and revokes, which other ranks pass on too.
const NEWS: Duration = Duration::from_secs(1);
/// The limit for a first neighbour's greeting. Until then that rank has not finished joining, and
/// would take this one's departure for a crash.
const GREETINGS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Linger {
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
        let next = if self.waits_for_news() { self.elapsed + STEP } else { GREETINGS };
        self.start.filter(|_| self.waits_for_greetings()).map(|start| start + next)
    }

    /// Takes a step, if one is due.
    pub fn step(&mut self, now: Instant) -> bool {
        let start = self.start.filter(|_| self.alarm().is_some_and(|at| at <= now));
        start.inspect(|&start| self.elapsed = now - start).is_some()
    }

    pub fn waits_for_news(&self) -> bool {
        self.elapsed < NEWS
    }

    pub fn waits_for_greetings(&self) -> bool {
        self.elapsed < GREETINGS
    }
}

/// Drops the frames that still wait for a busy rank, since closing would wait for them.
pub(super) fn drop_unsent(core: &mut Core) {
    for process in Vec::from_iter(core.processes.iter().map(|(process, _)| process)) {
        let Some(link) = core.processes.link(process) else { continue };
        let is_up = link.up;
        link.notes.retain(|note| match FaultKind::try_from(note.head.kind) {
            Ok(FaultKind::Revoke | FaultKind::Relayed) => false,
            // On a link that is up, the first pages of a ballot may have left.
            Ok(_) => is_up,
            Err(_) => true,
        });
    }
}
