//! Counters and tracing events.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Counters, Deadline, ErrorKind, wait_all};

use crate::p2p::{Job, Protocol, Rank};
use crate::support::everywhere::simulated;

#[test]
fn messages_and_bytes_are_counted_for_each_peer_by_every_path() {
    Job::new(3).seeds(8).everywhere(|rank| {
        let (world, me) = (rank.world, rank.me);
        if me < 2 {
            for protocol in Protocol::ALL.repeat(20) {
                let send = rank.start(protocol, 1 - me, 0, 0);
                let into = vec![0u8; rank.len(protocol)];
                match fastrand::Rng::with_seed(world.counters(1 - me).unwrap().bytes_sent).bool() {
                    true => drop(world.irecv(1 - me, 0, into).unwrap().wait().unwrap()),
                    false => drop(world.recv(1 - me, 0, &mut { into }).unwrap()),
                }
                send.wait().unwrap();
            }
            let bytes =
                20 * Protocol::ALL.map(|protocol| rank.len(protocol) as u64).iter().sum::<u64>();
            let seen = world.counters(1 - me).unwrap();
            assert_eq!((seen.messages_sent, seen.bytes_sent), (80, bytes));
            assert_eq!((seen.messages_received, seen.bytes_received), (80, bytes));
            assert_eq!((seen.unexpected_bytes, seen.errors), (0, 0));
            assert_eq!(world.counters(2).unwrap().bytes_sent, 0);
        }
        assert_eq!(world.counters(me).unwrap(), Counters::default());
        assert_eq!(world.counters(3).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn stalls_and_unexpected_bytes_show_a_slow_receiver() {
    Job::new(2).seeds(8).tuned(|settings| settings.eager_budget_bytes(16 << 10)).in_sim(|rank| {
        let seen = || rank.world.counters(1 - rank.me).unwrap();
        rank.sync();
        if rank.me == 0 {
            let mut sends = (0..100).map(|_| rank.start(Protocol::Eager, 1, 0, 0)).collect();
            rank.sync();
            wait_all(&mut sends, Deadline::NEVER).unwrap();
            return assert!(seen().credit_stalls > 0 && seen().budget_stalls >= 40, "{:?}", seen());
        }
        rank.pause(Duration::from_secs(1));
        rank.sync();
        assert!((15 << 10..=16 << 10).contains(&seen().unexpected_bytes), "{:?}", seen());
        (0..100).for_each(|_| rank.expect(Protocol::Eager, 0, 0, 0));
        assert_eq!(seen().unexpected_bytes, 0);
    });
}

/// Rank 0 truncates one message, cancels a receive, and then loses rank 1 during a send.
fn meet_with_errors() -> Counters {
    let (network, settings) = simulated(0);
    let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |me, endpoint| {
        let rank = Rank::new(&endpoint, Some(&network));
        if me == 1 {
            rank.start(Protocol::Read, 0, 0, 0).wait().unwrap();
            rank.world.probe(0, 0).unwrap();
            network.inject(When::Now, Fault::Kill(1));
        } else {
            rank.world.recv(1, 0, &mut [0u8]).unwrap_err();
            drop(rank.world.irecv(1, 0, vec![0u8]));
            rank.start(Protocol::Read, 1, 0, 0).wait().unwrap_err();
        }
        rank.world.counters(1 - me).unwrap()
    });
    run.unwrap()[0].unwrap()
}

#[test]
fn errors_are_counted_and_the_counts_outlast_the_peer() {
    let seen = meet_with_errors();
    assert_eq!((seen.errors, seen.messages_sent, seen.messages_received), (2, 1, 1));
}

#[test]
fn a_subscriber_hears_of_links_rendezvous_and_failures() {
    // In a process of its own, as other tests' threads would cache that nobody listens.
    crate::support::processes::Ranks::new(1).run(|| {
        let memory = rustix::fs::memfd_create("log", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let (file, mut log) = (Arc::new(std::fs::File::from(memory)), String::new());
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        tracing::subscriber::with_default(
            subscriber.with_writer(file.clone()).finish(),
            meet_with_errors,
        );
        (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();
        for words in ["a link is up", "an RTS is sent", "an RTS is matched", "a request has failed"]
        {
            assert!(log.contains(words), "no {words:?} in\n{log}");
        }
    });
}
