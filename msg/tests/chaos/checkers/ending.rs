//! Every process that is not killed gets to the end, unless it has been cut off or came too late.

use tautline::ErrorKind;

use super::Life;
use crate::scenario::Scenario;

pub fn check(scenario: &Scenario, lives: &[Life]) {
    for life in lives {
        if let Some(Err(error)) = &life.outcome {
            let was_expelled = scenario.breaks_links && error.kind() == ErrorKind::Local;
            let found_no_job = life.incarnation > 0
                && life.verdicts.is_empty()
                && matches!(error.kind(), ErrorKind::RankFailed | ErrorKind::TimedOut);
            assert!(was_expelled || found_no_job, "it gave up: {life:?}");
        }
        if scenario.workload.patience.is_some() && !scenario.breaks_links {
            let is_whole = life.finished_among().is_none_or(|size| size == scenario.size);
            assert!(is_whole, "a repair failed although every rank was replaced: {life:?}");
        }
    }
}
