//! Frames that no correct rank sends, and the bounds on what is kept.

use std::time::Duration;

use tautline_driver::Failure;

use super::events::{Events, FailureEvent};
use super::frames::{Fate, FaultKind, Run};
use super::gossip::fates;
use super::roster::Roster;
use crate::sim::{self, Network};
use crate::state::{Contexts, Note, Processes};
use crate::{Cause, Endpoint};

/// Rank 1 of three sends these to rank 0. Returns the failures that rank 2 then hears of.
fn aftermath(notes: &[Note]) -> Vec<(usize, Cause)> {
    let network = Network::new(0, Default::default());
    let ranks = sim::job(&network, 3, &Default::default()).unwrap();
    let run = network.run_each(ranks, |rank, endpoint: Endpoint| {
        if rank == 1 {
            let core = &mut endpoint.engine().core;
            let first = core.contexts[endpoint.world_id()].members[0];
            notes.iter().for_each(|note| core.processes.note(first, note.clone()));
        }
        let events = std::iter::from_fn(|| endpoint.wait_failure(Duration::from_secs(1)));
        Vec::from_iter(events.map(|event| (event.rank, event.cause)))
    });
    run.unwrap().remove(2).unwrap()
}

#[test]
fn a_damaged_frame_expels_its_sender() {
    let crashed = Fate::Failed(Cause::Crashed);
    let page = |number| {
        Note::with_payload(FaultKind::Vote.head(Contexts::WORLD, number).with_detail(1), &[0; 256])
    };
    let cases = [
        vec![fates(&[Run::of(3, 0, crashed)])],
        vec![fates(&[Run { count: u32::MAX, ..Run::of(2, 0, crashed) }])],
        vec![fates(&[Run { fate: 200, ..Run::of(2, 0, crashed) }])],
        vec![Note::with_payload(FaultKind::Fates.head(0, 0), &[0; 15])],
        vec![Note::with_payload(FaultKind::Arrival.head(2, 0), &[0; 60])],
        vec![Note::with_payload(FaultKind::Vote.head(Contexts::WORLD, 0), &[0xff; 32])],
        vec![page(0); 9],
        (0..9).map(page).collect(),
    ];
    for (number, notes) in cases.iter().enumerate() {
        assert!(matches!(aftermath(notes)[..], [(1, _)]), "case {number}");
    }
}

#[test]
fn stale_and_future_frames_change_nothing() {
    let notes = [
        fates(&[Run::of(2, 7, Fate::Failed(Cause::Crashed))]),
        Note::new(FaultKind::Revoke.head(1 << 40, 1)),
        Note::new(FaultKind::Relayed.head(Contexts::WORLD, 0)),
        Note::new(FaultKind::Done.head(Contexts::WORLD, 5)),
        Note::with_payload(FaultKind::Held.head(1 << 40, 0), &[0; 32]),
        Note::with_payload(FaultKind::Invitation.head(0, 3), &[0; 32]),
    ];
    assert_eq!(aftermath(&notes), []);
}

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
