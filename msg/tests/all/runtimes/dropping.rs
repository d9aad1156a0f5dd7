//! Dropping an operation loses no message, event or error.

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{Any, Endpoint, ErrorKind, Settings, Source, Tag};

use super::{alone, ended, job, on_each_transport, step, turn_until, turn_until_idle};
use crate::p2p::{Protocol, Rank};
use crate::support::everywhere::{pattern, simulated};

/// Sends what it is asked for, and then a small message with the same tag.
fn send_on_demand(endpoint: Endpoint, network: Option<&Network>) {
    let rank = Rank::new(&endpoint, network);
    while let [protocol] = rank.world.recv_vec::<usize>(1, 0).unwrap().0[..] {
        let sends =
            [rank.start(Protocol::ALL[protocol], 1, 0, 0), rank.start(Protocol::Eager, 1, 0, 1)];
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    }
}

/// Drops a receive after more and more turns, until its outcome had been delivered.
fn drop_at_every_moment(endpoint: Endpoint, network: Option<&Network>) {
    let messages = Protocol::ALL.map(|protocol| Rank::new(&endpoint, network).data(protocol, 0));
    let (handle, mut pump) = endpoint.share();
    let patterns: [(Source, Tag); 2] = [(0.into(), 0.into()), (Any.into(), Any.into())];
    for (protocol, message) in messages.iter().enumerate() {
        for (len, (from, tag)) in [message.len(), 0, message.len(), 50]
            .into_iter()
            .zip(patterns.into_iter().flat_map(|pattern| [pattern; 2]))
        {
            let (mut turns, mut had_ended) = (0, false);
            while !had_ended {
                drop(handle.isend(0, 0, vec![protocol]).unwrap());
                let dropped = handle.irecv(from, tag, vec![0u8; len]).unwrap();
                (0..turns).for_each(|_| step(&mut pump, network));
                (turns, had_ended) = (turns + 1 + turns / 4, dropped.is_done());
                drop(dropped);
                for expected in [message, &pattern(100, 1)] {
                    let receive = handle.irecv(from, tag, vec![0u8; message.len()]).unwrap();
                    let (data, status) = turn_until(&mut pump, network, receive).unwrap();
                    assert!(
                        data[..status.bytes] == **expected,
                        "protocol {protocol}, {len}, {turns} turns"
                    );
                }
            }
        }
    }
    drop(handle.isend(0, 0, Vec::<usize>::new()).unwrap());
    turn_until(&mut pump, network, handle.close()).unwrap();
}

#[test]
fn the_next_receive_gets_the_message_whenever_one_is_dropped() {
    on_each_transport(|settings| {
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
        run.unwrap();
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
            let mut droppeds = [(); 3].map(|()| Some(receive()));
            (!sent_first).then(send);
            let mut receives = Vec::from_iter(is_waiting.then(receive));
            turn_until_idle(&mut pump);
            order.into_iter().for_each(|at| assert!(droppeds[at].take().unwrap().is_done()));
            drop(handle.isend(0, 3, vec![3u64]));
            receives.resize_with(4, receive);
            turn_until_idle(&mut pump);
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
    turn_until_idle(&mut pump);
    assert_eq!(ended(short).unwrap_err().error.kind(), ErrorKind::Truncated);
    let next = handle.irecv(0, 0, vec![0u8; 2]).unwrap();
    turn_until_idle(&mut pump);
    assert!(!next.is_done());
}

#[test]
fn a_message_that_is_too_long_to_keep_fails_the_next_receive() {
    let (handle, mut pump) = alone(&Settings::default());
    drop(handle.isend(0, 0, vec![0u8; (64 << 20) + 1]));
    drop(handle.isend(0, 0, vec![1u8]));
    let short = handle.irecv(0, 0, vec![0u8]).unwrap();
    turn_until_idle(&mut pump);
    drop(short);
    let [first, second] = [(); 2].map(|()| handle.irecv(0, 0, vec![0u8]).unwrap());
    turn_until_idle(&mut pump);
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
        let dropped = handle.until(Endpoint::poll_failure).unwrap();
        while !dropped.is_done() {
            turn_until_idle(&mut pump);
            network.sleep(Duration::from_millis(1));
        }
        drop(dropped);
        let [again, no_more] = [(); 2].map(|()| handle.call(Endpoint::poll_failure).unwrap());
        turn_until_idle(&mut pump);
        assert_eq!(ended(again).unwrap().unwrap().rank, 1);
        assert!(ended(no_more).unwrap().is_none());
    });
    run.unwrap();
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
    on_each_transport(|settings| {
        let [endpoint] = job(&settings);
        let (handle, mut pump) = endpoint.share();
        let mut after = |rounds| {
            for len in [100, 100_000].repeat(rounds) {
                drop(handle.isend(0, 0, pattern(len, 0)));
                for capacity in [1, len, len] {
                    let _dropped = handle.irecv(0, 0, vec![0u8; capacity]).unwrap();
                    turn_until_idle(&mut pump);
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
