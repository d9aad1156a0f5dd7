//! Each failure is reported once at every rank, and while links hold, nobody is falsely accused.

use std::time::Duration;

use tautline::{Cause, Endpoint, FailureEvent};

use super::Life;
use crate::scenario::Scenario;

fn names(events: &[FailureEvent], rank: usize) -> bool {
    events.iter().any(|event| (event.rank, event.incarnation) == (rank, 0))
}

/// Collects events until the first processes of these ranks are among them, or none comes.
pub fn await_events(endpoint: &Endpoint, dead: &[usize], patience: Duration) -> Vec<FailureEvent> {
    let mut events = Vec::new();
    while !dead.iter().all(|&rank| names(&events, rank))
        && let Some(event) = endpoint.wait_failure(patience)
    {
        events.push(event);
    }
    events
}

pub fn check(scenario: &Scenario, lives: &[Life], early_deaths: &[usize]) {
    for life in lives {
        for (place, event) in life.events.iter().enumerate() {
            let subject = |event: &FailureEvent| (event.rank, event.incarnation);
            let is_repeat = life.events[..place].iter().any(|it| subject(it) == subject(event));
            assert!(!is_repeat, "reported twice: {event}, at {life:?}");
            // A replacement cannot know how a process ended that was gone before it came.
            let is_excused = scenario.breaks_links
                || matches!(event.cause, Cause::Departed | Cause::Vanished)
                || life.incarnation > 0 && life.finished_among().is_none();
            // One that has finished its work can still be killed while it closes.
            let is_spared = |it: &Life| !scenario.kills(it.number);
            let lived = lives.iter().any(|it| it.is_subject_of(event) && is_spared(it));
            assert!(is_excused || !lived, "falsely accused: {event}, at {life:?}");
        }
        if life.incarnation == 0 && life.finished_among().is_some() && !scenario.breaks_links {
            let unheard = early_deaths.iter().find(|&&rank| !names(&life.events, rank));
            assert_eq!(unheard, None, "a death was never reported at {life:?}");
        }
    }
}
