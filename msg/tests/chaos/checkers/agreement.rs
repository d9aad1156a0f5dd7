//! Ranks that never give each other up get the same decisions, even if they die afterwards.

use super::ProcessLog;
use crate::plan::Setup;

pub fn check(setup: Setup, logs: &[ProcessLog]) {
    for (place, one) in logs.iter().enumerate() {
        for other in &logs[..place] {
            if setup.breaks_links && !stayed_together(setup, one, other) {
                continue;
            }
            for (number, decision) in &one.decisions {
                let theirs = other.decisions.iter().find(|(theirs, _)| theirs == number);
                let is_same = theirs.is_none_or(|(_, theirs)| theirs == decision);
                assert!(is_same, "decision {number} differs:\n{one:x?}\n{other:x?}");
            }
        }
    }
}

fn stayed_together(setup: Setup, one: &ProcessLog, other: &ProcessLog) -> bool {
    let keeps = |one: &ProcessLog, other: &ProcessLog| {
        // A replacement may have joined another side, of which this process has never heard.
        let knows = |size| size == setup.size || one.incarnation + other.incarnation == 0;
        one.finished_among().is_some_and(knows)
            && !one
                .events
                .iter()
                .any(|it| it.rank == other.rank && it.incarnation >= other.incarnation)
    };
    keeps(one, other) && keeps(other, one)
}
