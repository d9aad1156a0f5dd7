//! Whoever is told that a cancellation won or lost, the other side sees the same.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tautline::Cancelled;

use super::{Job, Rank, Way};

const ROUNDS: usize = 16;

/// Each side acts after a delay of its own.
fn races(rank: &Rank<'_>, mut race: impl FnMut(Way, usize, &dyn Fn())) {
    let mut random = Rng::with_seed(rank.seed() * 2 + rank.me as u64);
    for (round, way) in Way::ALL.into_iter().cycle().take(ROUNDS).enumerate() {
        let delay = Duration::from_micros(random.u64(..300));
        rank.meet();
        race(way, round, &|| rank.pause(delay));
    }
}

/// Returns the ways and verdicts that the sender has seen.
fn cancel_sends(rank: &Rank<'_>) -> Vec<(Way, bool)> {
    let mut seen = Vec::new();
    races(rank, |way, round, dawdle| {
        if rank.me == 0 {
            let send = rank.start(way, 1, 0, round);
            dawdle();
            let (won, buffer) = match send.cancel() {
                Cancelled::Won(buffer) => (true, buffer),
                Cancelled::Lost(outcome) => (false, outcome.unwrap().0),
            };
            assert!(buffer.0.concat() == rank.data(way, round));
            seen.push((way, won));
            return rank.world.send(1, 1, &[u8::from(won)]).unwrap();
        }
        dawdle();
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(way)]).unwrap();
        let won = rank.world.recv_vec::<u8>(0, 1).unwrap().0 == [1];
        match receive.cancel() {
            Cancelled::Won(buffer) => assert!(won && buffer.iter().all(|&byte| byte == 0)),
            Cancelled::Lost(outcome) => {
                assert!(!won && outcome.unwrap().0 == rank.data(way, round))
            }
        }
    });
    seen
}

fn cancel_receives(rank: &Rank<'_>) -> Vec<(Way, bool)> {
    let mut seen = Vec::new();
    races(rank, |way, round, dawdle| {
        if rank.me == 0 {
            dawdle();
            return drop(rank.start(way, 1, 0, round).wait().unwrap());
        }
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(way)]).unwrap();
        dawdle();
        rank.endpoint.progress();
        let verdict = receive.cancel();
        seen.push((way, matches!(verdict, Cancelled::Won(_))));
        match verdict {
            Cancelled::Won(_) => rank.expect(way, 0, 0, round),
            Cancelled::Lost(outcome) => assert!(outcome.unwrap().0 == rank.data(way, round)),
        }
    });
    seen
}

fn both_verdicts_occur(ways: &[Way], race: fn(&Rank<'_>) -> Vec<(Way, bool)>) {
    Job::new(2).in_processes(|rank| drop(race(rank)));
    let seen = RefCell::new(Vec::new());
    Job::new(2).seeds(64).in_sim(|rank| {
        let verdicts = race(rank);
        seen.borrow_mut().extend(verdicts);
    });
    let seen = seen.take();
    for way in ways {
        let verdicts = seen.iter().filter(|seen| seen.0 == *way).map(|seen| seen.1);
        assert_eq!(BTreeSet::from_iter(verdicts).len(), 2, "{way:?} never raced");
    }
}

#[test]
fn a_cancelled_send_is_received_exactly_if_the_cancellation_lost() {
    both_verdicts_occur(&Way::OFFERED, cancel_sends);
}

#[test]
fn a_cancelled_receive_either_gets_the_message_or_leaves_it() {
    both_verdicts_occur(&Way::ALL, cancel_receives);
}

#[test]
#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
#[ignore = "needs an RDMA device"]
fn cancellations_race_without_breaking_the_link_on_verbs() {
    Job::new(2).on_verbs(|rank| drop((cancel_sends(rank), cancel_receives(rank))));
}

#[test]
fn a_send_that_has_not_left_is_cancelled_without_the_receiver() {
    Job::new(2).in_sim(|rank| {
        rank.meet();
        if rank.me == 1 {
            rank.pause(Duration::from_secs(2));
        } else {
            rank.pause(Duration::from_millis(1));
            let began = rank.endpoint.now();
            // These use up the link's credits.
            (0..16).for_each(|_| drop(rank.start(Way::Eager, 1, 1, 0)));
            for way in Way::ALL {
                assert!(matches!(rank.start(way, 1, 0, 0).cancel(), Cancelled::Won(_)));
            }
            assert!(rank.endpoint.now() - began < Duration::from_secs(1));
        }
        rank.meet();
        assert_eq!(rank.world.try_probe(0, 0).unwrap(), None);
        (0..16 * rank.me).for_each(|_| rank.expect(Way::Eager, 0, 1, 0));
        rank.meet();
    });
}
