//! The faults with which random runs once found bugs, as explicit scenarios.
//!
//! A seed finds its bug only as long as the library sends the same frames. These tests name the
//! fault itself, and run on a network without noise.

use std::time::Duration;

use tautline::sim::{Fault, Scenario, When};
use tautline::{ErrorKind, WorkStatus};

use crate::plan::{Operation, Setup};
use crate::simulated::{SECOND, quiet_job, serve_for};
use crate::simulation::play;
use crate::workload::Work;

#[test]
fn a_revoked_send_across_a_cut_ends_once_the_cut_heals_or_is_noticed() {
    for heals in [true, false] {
        let (network, ranks) = quiet_job(2, Default::default());
        let run = network.run_each(ranks, |rank, endpoint| {
            if rank == 0 {
                drop(endpoint.world().isend(1, 0, vec![0u8; 100_000]).unwrap());
                serve_for(&endpoint, SECOND);
                network.inject(When::Now, Fault::Cut(0, 1));
                endpoint.world().revoke().unwrap();
                serve_for(&endpoint, SECOND);
                // The receiver's card could still read the buffer, so the send waits for an answer.
                assert_eq!(endpoint.pending_sends().len(), 1);
                heals.then(|| network.inject(When::Now, Fault::Heal));
            }
            serve_for(&endpoint, 60 * SECOND);
            assert!(endpoint.pending_sends().is_empty());
            assert!(!heals || rank == 0 || endpoint.poll_failure().is_none());
        });
        run.unwrap();
    }
}

#[test]
fn ranks_agree_on_a_repair_that_two_stalls_in_a_row_outlast() {
    let setup = Setup { size: 3, repair_timeout: Some(20 * SECOND), breaks_links: false };
    for (first, second) in [(0, 0), (0, 2), (2, 0), (2, 2)] {
        // The stalls begin at each of several moments of the recovery from the kill.
        for micros in [0, 20, 40, 80] {
            let start = Duration::from_micros(micros);
            let faults = [
                (When::Now, Fault::Kill(1)),
                (When::After(start), Fault::Stall(first, 16 * SECOND)),
                (When::After(start + 15 * SECOND), Fault::Stall(second, 16 * SECOND)),
            ];
            let operations = [Operation::Allow(Work::Collectives)];
            play(setup, &Scenario::new(0, faults, operations).with_noise([]), false);
        }
    }
}

/// The ranks that would relay the revoke to rank 11 sleep, so only the sender can tell it.
#[test]
fn no_message_overtakes_one_that_a_revoke_has_withdrawn() {
    let (network, ranks) = quiet_job(16, Default::default());
    let run = network.run_each(ranks, |rank, endpoint| {
        let world = endpoint.world();
        match rank {
            0 => {
                let first = world.issend(11, 0, vec![1u8]).unwrap();
                world.send(11, 0, &[2u8]).unwrap();
                serve_for(&endpoint, SECOND);
                world.revoke().unwrap();
                assert_eq!(first.wait().unwrap_err().error.kind(), ErrorKind::Revoked);
            }
            11 => {
                serve_for(&endpoint, SECOND + SECOND / 1000);
                assert_eq!(world.recv_vec::<u8>(0, 0).unwrap_err().kind(), ErrorKind::Revoked);
            }
            _ => network.sleep(10 * SECOND),
        }
    });
    run.unwrap();
}

/// Breaks each link at each frame of an agreement.
#[test]
fn a_live_rank_that_an_agreement_passes_over_neither_hangs_nor_decides_otherwise() {
    let size = 4;
    for (one, other) in (0..size).flat_map(|one| (0..one).map(move |other| (one, other))) {
        for frame in 0..4 * size as u64 {
            let (network, ranks) = quiet_job(size, Default::default());
            let when = When::Frame(network.counters().frames + frame);
            network.inject(when, Fault::Status(one, other, WorkStatus::RetriesExceeded));
            let case = format!("link {one}-{other} breaks at frame {frame}");
            let run = network.run_each(ranks, |rank, endpoint| {
                let (world, mut flag) = (endpoint.world(), !(1 << rank));
                let error = world.agree(&mut flag).err().map(|error| error.kind());
                assert!(network.elapsed() < 30 * SECOND, "only a departure ended the wait");
                serve_for(&endpoint, 60 * SECOND - network.elapsed());
                let given_up = Vec::from_iter(std::iter::from_fn(|| endpoint.poll_failure()));
                let given_up = Vec::from_iter(given_up.iter().map(|event| event.rank));
                (error != Some(ErrorKind::Local)).then_some((rank, (flag, error), given_up))
            });
            let ends = run.unwrap_or_else(|halt| panic!("{case}: {halt}"));
            let ends = Vec::from_iter(ends.into_iter().flatten().flatten());
            for (a, b) in ends.iter().flat_map(|a| ends.iter().map(move |b| (a, b))) {
                let have_parted = a.2.contains(&b.0) || b.2.contains(&a.0);
                assert!(have_parted || a.1 == b.1, "{case}: {ends:x?}");
            }
        }
    }
}

/// In the agreement's tree, rank 13 is a child of rank 3. Rank 3 loses it, votes without it and
/// dies. The root has heard only the vote, so it adopts rank 13 and sends it the decision.
#[test]
fn a_decision_that_reaches_a_rank_before_it_enters_the_agreement_is_not_lost() {
    let (network, ranks) = quiet_job(14, Default::default());
    let run = network.run_each(ranks, |rank, endpoint| {
        let (world, mut flag) = (endpoint.world(), !(1 << rank));
        // This makes the links of the tree.
        world.agree(&mut 0).unwrap();
        serve_for(&endpoint, SECOND);
        if rank == 3 {
            (1..13).for_each(|other| network.inject(When::Now, Fault::CutOneWay(3, other)));
            network.inject(When::Now, Fault::Status(3, 13, WorkStatus::RetriesExceeded));
            let _vote = world.iagree(vec![flag]).unwrap();
            serve_for(&endpoint, SECOND / 10);
            network.sleep(SECOND);
            network.inject(When::Now, Fault::Kill(3));
            return None;
        }
        match rank {
            0 => serve_for(&endpoint, SECOND / 2),
            13 => (network.sleep(2 * SECOND), serve_for(&endpoint, SECOND)).1,
            _ => {}
        }
        let _ = world.agree(&mut flag);
        assert!(network.elapsed() < 30 * SECOND, "only a departure ended the wait");
        serve_for(&endpoint, 60 * SECOND);
        (rank != 13).then_some(flag)
    });
    let flags = Vec::from_iter(run.unwrap().into_iter().flatten().flatten());
    assert_eq!(flags, [!0x1fff; 12], "all votes count but that of rank 13");
}
