//! An operation that is dropped takes nothing with it.

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{Any, Endpoint, ErrorKind, Settings, Source, Tag};

use super::{alone, ended, job, settle, step, turn_until, watched};
use crate::p2p::{Rank, Way};
use crate::support::everywhere::{pattern, simulated};

/// Sends what it is asked for, and then a small message with the same tag.
fn send_on_demand(endpoint: Endpoint, network: Option<&Network>) {
    let rank = Rank::new(&endpoint, network);
    while let [way] = rank.world.recv_vec::<usize>(1, 0).unwrap().0[..] {
        let sends = [rank.start(Way::ALL[way], 1, 0, 0), rank.start(Way::Eager, 1, 0, 1)];
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    }
}

/// Drops a receive after more and more turns, until its outcome had been delivered.
fn drop_at_every_moment(endpoint: Endpoint, network: Option<&Network>) {
    let messages = Way::ALL.map(|way| Rank::new(&endpoint, network).data(way, 0));
    let (handle, mut pump) = endpoint.share();
    let patterns: [(Source, Tag); 2] = [(0.into(), 0.into()), (Any.into(), Any.into())];
    for (way, message) in messages.iter().enumerate() {
        for (len, (from, tag)) in [message.len(), 0, message.len(), 50]
            .into_iter()
            .zip(patterns.into_iter().flat_map(|pattern| [pattern; 2]))
        {
            let (mut turns, mut had_ended) = (0, false);
            while !had_ended {
                drop(handle.isend(0, 0, vec![way]).unwrap());
                let loser = handle.irecv(from, tag, vec![0u8; len]).unwrap();
                (0..turns).for_each(|_| step(&mut pump, network));
                (turns, had_ended) = (turns + 1 + turns / 4, loser.is_done());
                drop(loser);
                for expected in [message, &pattern(100, 1)] {
                    let receive = handle.irecv(from, tag, vec![0u8; message.len()]).unwrap();
                    let (data, status) = turn_until(&mut pump, network, receive).unwrap();
                    assert!(data[..status.bytes] == **expected, "way {way}, {len}, {turns} turns");
                }
            }
        }
    }
    drop(handle.isend(0, 0, Vec::<usize>::new()).unwrap());
    turn_until(&mut pump, network, handle.close()).unwrap();
}

#[test]
fn the_next_receive_gets_the_message_whenever_one_is_dropped() {
    watched(|settings| {
        let [sender, receiver] = job(&settings);
        std::thread::scope(|threads| {
            threads.spawn(|| send_on_demand(sender, None));
            drop_at_every_moment(receiver, None);
        });
    });
    for seed in 0..8 {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |rank, endpoint| {
            [send_on_demand, drop_at_every_moment][rank](endpoint, Some(&network));
        });
        run.unwrap_or_else(|halt| panic!("{halt}"));
    }
}

#[test]
fn messages_keep_their_order_whichever_of_their_receives_is_dropped_first() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for (sent_first, is_waiting) in [(false, false), (true, false), (false, true)] {
            let (handle, mut pump) = alone(&Settings::default());
            let send = || (0..3).for_each(|tag| drop(handle.issend(0, tag, vec![tag]).unwrap()));
            let receive = || handle.irecv(0, Any, vec![9u64]).unwrap();
            sent_first.then(send);
            let mut losers = [(); 3].map(|()| Some(receive()));
            (!sent_first).then(send);
            let mut receives = Vec::from_iter(is_waiting.then(receive));
            settle(&mut pump);
            order.into_iter().for_each(|at| assert!(losers[at].take().unwrap().is_done()));
            drop(handle.isend(0, 3, vec![3u64]));
            receives.resize_with(4, receive);
            settle(&mut pump);
            let values = Vec::from_iter(receives.into_iter().map(|it| ended(it).unwrap().0[0]));
            assert_eq!(values, [0, 1, 2, 3]);
        }
    }
}

#[test]
fn a_message_that_was_read_does_not_come_again() {
    let (handle, mut pump) = alone(&Settings::default());
    drop(handle.isend(0, 0, vec![1u8, 2]));
    let short = handle.irecv(0, 0, vec![0u8]).unwrap();
    settle(&mut pump);
    assert_eq!(ended(short).unwrap_err().error.kind(), ErrorKind::Truncated);
    let next = handle.irecv(0, 0, vec![0u8; 2]).unwrap();
    settle(&mut pump);
    assert!(!next.is_done());
}

#[test]
fn a_message_that_is_too_long_to_keep_fails_the_next_receive() {
    let (handle, mut pump) = alone(&Settings::default());
    drop(handle.isend(0, 0, vec![0u8; (64 << 20) + 1]));
    drop(handle.isend(0, 0, vec![1u8]));
    let short = handle.irecv(0, 0, vec![0u8]).unwrap();
    settle(&mut pump);
    drop(short);
    let [first, second] = [(); 2].map(|()| handle.irecv(0, 0, vec![0u8]).unwrap());
    settle(&mut pump);
    assert!(ended(first).unwrap_err().error.to_string().contains("too many to keep"));
    assert_eq!(ended(second).unwrap().0, [1]);
}

#[test]
fn a_failure_event_that_is_dropped_unread_is_reported_again() {
    let (network, settings) = simulated(0);
    let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |rank, endpoint| {
        if rank == 1 {
            return network.inject(When::Now, Fault::Kill(1));
        }
        let (handle, mut pump) = endpoint.share();
        let loser = handle.until(Endpoint::poll_failure).unwrap();
        while !loser.is_done() {
            settle(&mut pump);
            network.sleep(Duration::from_millis(1));
        }
        drop(loser);
        let [again, no_more] = [(); 2].map(|()| handle.call(Endpoint::poll_failure).unwrap());
        settle(&mut pump);
        assert_eq!(ended(again).unwrap().unwrap().rank, 1);
        assert!(ended(no_more).unwrap().is_none());
    });
    run.unwrap_or_else(|halt| panic!("{halt}"));
}

#[test]
fn a_refusal_that_is_dropped_unread_is_reported_on_closing() {
    let (handle, pump) = alone(&Settings::default());
    drop(handle.start(vec![0u8], |comm, data| comm.isend(9, 0, data)));
    drop(handle);
    assert!(pump.run().unwrap_err().to_string().contains("there is no rank 9"));
}

#[test]
fn dropping_receives_again_and_again_takes_no_more_memory() {
    watched(|settings| {
        let [endpoint] = job(&settings);
        let (handle, mut pump) = endpoint.share();
        let mut after = |rounds| {
            for len in [100, 100_000].repeat(rounds) {
                drop(handle.isend(0, 0, pattern(len, 0)));
                for capacity in [1, len, len] {
                    let _loser = handle.irecv(0, 0, vec![0u8; capacity]).unwrap();
                    settle(&mut pump);
                }
                let receive = handle.irecv(0, 0, vec![0u8; len]).unwrap();
                assert!(turn_until(&mut pump, None, receive).unwrap().0 == pattern(len, 0));
            }
            crate::support::heap::live_bytes()
        };
        let before = after(5);
        assert!(after(200) - before < 1000);
    });
}
