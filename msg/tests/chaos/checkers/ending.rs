//! Every process that is not killed gets to the end, unless it has been cut off or came too late.

use tautline::ErrorKind;

use super::ProcessLog;
use crate::plan::Plan;

pub fn check(plan: &Plan<'_>, logs: &[ProcessLog]) {
    // Stalls that follow each other can outlast the deadline of a repair.
    let can_repair = plan.setup.repair_timeout.is_some_and(|timeout| plan.stall_time() < timeout);
    for log in logs {
        if let Some(Err(error)) = &log.outcome {
            let was_expelled = plan.setup.breaks_links && error.kind() == ErrorKind::Local;
            let found_no_job = log.incarnation > 0
                && log.decisions.is_empty()
                && matches!(error.kind(), ErrorKind::RankFailed | ErrorKind::TimedOut);
            assert!(was_expelled || found_no_job, "it gave up: {log:?}");
        }
        if can_repair && !plan.setup.breaks_links {
            let is_whole = log.finished_among().is_none_or(|size| size == plan.setup.size);
            assert!(is_whole, "a repair failed although every rank was replaced: {log:?}");
        }
    }
}
