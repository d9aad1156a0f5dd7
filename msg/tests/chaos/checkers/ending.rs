//! Every process that is not killed gets to the end, unless it has been cut off or came too late.

use std::time::Duration;

use tautline::ErrorKind;
use tautline::sim::Fault;

use super::Life;
use crate::scenario::{Blow, Scenario};

pub fn check(scenario: &Scenario, lives: &[Life]) {
    // Stalls that follow each other can outlast the deadline of a repair.
    let stalls = scenario.strikes.iter().filter_map(|strike| match strike.blow {
        Blow::Fault(Fault::Stall(_, time)) => Some(time),
        _ => None,
    });
    let stalled: Duration = stalls.sum();
    let is_patient_enough = scenario.workload.patience.is_some_and(|patience| stalled < patience);
    for life in lives {
        if let Some(Err(error)) = &life.outcome {
            let was_expelled = scenario.breaks_links && error.kind() == ErrorKind::Local;
            let found_no_job = life.incarnation > 0
                && life.verdicts.is_empty()
                && matches!(error.kind(), ErrorKind::RankFailed | ErrorKind::TimedOut);
            assert!(was_expelled || found_no_job, "it gave up: {life:?}");
        }
        if is_patient_enough && !scenario.breaks_links {
            let is_whole = life.finished_among().is_none_or(|size| size == scenario.size);
            assert!(is_whole, "a repair failed although every rank was replaced: {life:?}");
        }
    }
}
