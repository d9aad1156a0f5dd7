//! Sender and receiver always agree on whether a cancel won.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tautline::Cancelled;

use super::job::joined;
use super::{Job, Protocol, Rank};

const ROUNDS: usize = 16;

/// Each side acts after a delay of its own.
fn races(rank: &Rank<'_>, mut race: impl FnMut(Protocol, usize, &dyn Fn())) {
    let mut random = Rng::with_seed(rank.seed() * 2 + rank.me as u64);
    for (round, protocol) in Protocol::ALL.into_iter().cycle().take(ROUNDS).enumerate() {
        let delay = Duration::from_micros(random.u64(..300));
        rank.sync();
        race(protocol, round, &|| rank.pause(delay));
    }
}

/// Returns the protocol of each send, and whether its cancel won.
fn cancel_sends(rank: &Rank<'_>) -> Vec<(Protocol, bool)> {
    let mut seen = Vec::new();
    races(rank, |protocol, round, delay_own_side| {
        if rank.me == 0 {
            let send = rank.start(protocol, 1, 0, round);
            delay_own_side();
            let (won, buffer) = match send.cancel() {
                Cancelled::Won(buffer) => (true, buffer),
                Cancelled::Lost(outcome) => (false, outcome.unwrap().0),
            };
            assert!(joined(&buffer) == rank.data(protocol, round));
            seen.push((protocol, won));
            return rank.world.send(1, 1, &[u8::from(won)]).unwrap();
        }
        delay_own_side();
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(protocol)]).unwrap();
        let won = rank.world.recv_vec::<u8>(0, 1).unwrap().0 == [1];
        match receive.cancel() {
            Cancelled::Won(buffer) => assert!(won && buffer.iter().all(|&byte| byte == 0)),
            Cancelled::Lost(outcome) => {
                assert!(!won && outcome.unwrap().0 == rank.data(protocol, round))
            }
        }
    });
    seen
}

fn cancel_receives(rank: &Rank<'_>) -> Vec<(Protocol, bool)> {
    let mut seen = Vec::new();
    races(rank, |protocol, round, delay_own_side| {
        if rank.me == 0 {
            delay_own_side();
            return drop(rank.start(protocol, 1, 0, round).wait().unwrap());
        }
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(protocol)]).unwrap();
        delay_own_side();
        rank.endpoint.progress();
        let outcome = receive.cancel();
        seen.push((protocol, matches!(outcome, Cancelled::Won(_))));
        match outcome {
            Cancelled::Won(_) => rank.expect(protocol, 0, 0, round),
            Cancelled::Lost(outcome) => assert!(outcome.unwrap().0 == rank.data(protocol, round)),
        }
    });
    seen
}

fn both_outcomes_occur(protocols: &[Protocol], race: fn(&Rank<'_>) -> Vec<(Protocol, bool)>) {
    Job::new(2).in_processes(|rank| drop(race(rank)));
    let seen = RefCell::new(Vec::new());
    Job::new(2).seeds(64).in_sim(|rank| {
        let outcomes = race(rank);
        seen.borrow_mut().extend(outcomes);
    });
    let seen = seen.take();
    for protocol in protocols {
        let outcomes = seen.iter().filter(|seen| seen.0 == *protocol).map(|seen| seen.1);
        assert_eq!(BTreeSet::from_iter(outcomes).len(), 2, "{protocol:?} never raced");
    }
}

#[test]
fn a_cancelled_send_is_received_exactly_if_the_cancellation_lost() {
    both_outcomes_occur(&Protocol::RENDEZVOUS, cancel_sends);
}

#[test]
fn a_cancelled_receive_either_gets_the_message_or_leaves_it() {
    both_outcomes_occur(&Protocol::ALL, cancel_receives);
}

#[test]
#[ignore = "needs an RDMA device"]
fn cancellations_race_without_breaking_the_link_on_verbs() {
    Job::new(2).on_verbs(|rank| drop((cancel_sends(rank), cancel_receives(rank))));
}

#[test]
fn a_send_that_has_not_left_is_cancelled_without_the_receiver() {
    Job::new(2).in_sim(|rank| {
        rank.sync();
        if rank.me == 1 {
            rank.pause(Duration::from_secs(2));
        } else {
            rank.pause(Duration::from_millis(1));
            let began = rank.endpoint.now();
            // These use up the link's credits.
            (0..16).for_each(|_| drop(rank.start(Protocol::Eager, 1, 1, 0)));
            for protocol in Protocol::ALL {
                assert!(matches!(rank.start(protocol, 1, 0, 0).cancel(), Cancelled::Won(_)));
            }
            assert!(rank.endpoint.now() - began < Duration::from_secs(1));
        }
        rank.sync();
        assert_eq!(rank.world.try_probe(0, 0).unwrap(), None);
        (0..16 * rank.me).for_each(|_| rank.expect(Protocol::Eager, 0, 1, 0));
        rank.sync();
    });
}
