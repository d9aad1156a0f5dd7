//! Each failure is reported once at every rank, and while links hold, nobody is falsely accused.

use std::time::Duration;

use tautline::{Cause, Endpoint, FailureEvent};

use super::ProcessLog;
use crate::plan::Plan;

fn names(events: &[FailureEvent], rank: usize) -> bool {
    events.iter().any(|event| (event.rank, event.incarnation) == (rank, 0))
}

/// Collects events until they name the original process of each of these ranks, or none comes.
pub fn await_events(endpoint: &Endpoint, dead: &[usize], timeout: Duration) -> Vec<FailureEvent> {
    let mut events = Vec::new();
    while !dead.iter().all(|&rank| names(&events, rank))
        && let Some(event) = endpoint.wait_failure(timeout)
    {
        events.push(event);
    }
    events
}

pub fn check(plan: &Plan<'_>, logs: &[ProcessLog], early_deaths: &[usize]) {
    for log in logs {
        for (place, event) in log.events.iter().enumerate() {
            let subject = |event: &FailureEvent| (event.rank, event.incarnation);
            let is_repeat = log.events[..place].iter().any(|it| subject(it) == subject(event));
            assert!(!is_repeat, "reported twice: {event}, at {log:?}");
            // A replacement cannot know how a process ended that was gone before it came.
            let is_excused = plan.setup.breaks_links
                || matches!(event.cause, Cause::Departed | Cause::Vanished)
                || log.incarnation > 0 && log.finished_among().is_none();
            // A process that has finished its work can still be killed while it closes.
            let is_spared = |it: &ProcessLog| !plan.kills(it.number);
            let lived = logs.iter().any(|it| it.is_subject_of(event) && is_spared(it));
            assert!(is_excused || !lived, "falsely accused: {event}, at {log:?}");
        }
        if log.incarnation == 0 && log.finished_among().is_some() && !plan.setup.breaks_links {
            let unheard = early_deaths.iter().find(|&&rank| !names(&log.events, rank));
            assert_eq!(unheard, None, "a death was never reported at {log:?}");
        }
    }
}
