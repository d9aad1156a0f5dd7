//! Who is watched, and the bound on the events that are kept.

use tautline_driver::Failure;

use super::events::{Events, FailureEvent};
use super::frames::Fate;
use super::roster::Roster;
use crate::Cause;
use crate::sim::{self, Network};
use crate::state::Processes;

#[test]
fn a_rank_watches_the_nearest_on_its_host_and_walks_past_the_gone() {
    let (mut processes, mut roster) = (Processes::new(0, 32), Roster::new(0, 32));
    let all = Vec::from_iter((0..32).map(|_| processes.add(None)));
    for (rank, &process) in (0..).zip(&all) {
        roster.enrol(process, rank, 0);
        roster.seat(process, [0, 11, 13, 21].contains(&rank));
    }
    for rank in [1, 2, 11] {
        roster.raise(all[rank], Fate::Departed);
    }
    let watched = Vec::from_iter(roster.neighbours().iter().map(|process| process.index()));
    assert_eq!(watched, [3, 4, 8, 13, 16, 21, 24, 28, 30, 31]);
    assert_eq!(roster.changed_since(1), [2, 11]);
}

#[test]
fn only_outdated_events_are_dropped_and_those_are_counted() {
    let network = Network::new(0, Default::default());
    let endpoint = sim::job(&network, 1, &Default::default()).unwrap().remove(0);
    let (world, freed) = (endpoint.world_id(), endpoint.solo().unwrap().id());
    let taken_after = |failures: &mut dyn Iterator<Item = _>| {
        let (mut events, why) = (Events::default(), Failure::new(Cause::Crashed, ""));
        for (comm, rank) in failures {
            events.push(FailureEvent::new(comm, rank, None, &why), 1, |comm| comm == world);
        }
        let taken = std::iter::from_fn(|| events.pop());
        Vec::from_iter(taken.map(|event| (event.rank, event.dropped_before)))
    };
    for flood in [(world, 1), (freed, 1)] {
        let taken = taken_after(&mut [(world, 0)].into_iter().chain([flood; 1029]));
        assert_eq!((&taken[..3], taken.len()), (&[(0, 0), (1, 5), (1, 0)][..], 1025));
    }
    let taken = taken_after(&mut (0..1030).map(|rank| (world, rank)));
    assert_eq!(taken, Vec::from_iter((0..1030).map(|rank| (rank, 0))));
}
