//! Ranks that never fence each other are told the same, even those that die next.

use super::Life;
use crate::scenario::Scenario;

pub fn check(scenario: &Scenario, lives: &[Life]) {
    for (place, one) in lives.iter().enumerate() {
        for other in &lives[..place] {
            if scenario.breaks_links && !stayed_together(scenario, one, other) {
                continue;
            }
            for (number, verdict) in &one.verdicts {
                let theirs = other.verdicts.iter().find(|(theirs, _)| theirs == number);
                let is_same = theirs.is_none_or(|(_, theirs)| theirs == verdict);
                assert!(is_same, "verdict {number} differs:\n{one:x?}\n{other:x?}");
            }
        }
    }
}

fn stayed_together(scenario: &Scenario, one: &Life, other: &Life) -> bool {
    let keeps = |one: &Life, other: &Life| {
        // A replacement may have joined another side, of which this process has never heard.
        let knows = |size| size == scenario.size || one.incarnation + other.incarnation == 0;
        one.finished_among().is_some_and(knows)
            && !one
                .events
                .iter()
                .any(|it| it.rank == other.rank && it.incarnation >= other.incarnation)
    };
    keeps(one, other) && keeps(other, one)
}
