//! A deadline, a cancel or a revoke gets its buffer back while the peer makes no call.

use std::time::Duration;

use tautline::{Cancelled, Delivery, ErrorKind, Gather, Outcome, Settings, sim};

use super::{Job, Protocol, Rank, SideChannel};
use crate::support::simulated::{SECOND, quiet_job, serve_for};

const BRIEF: Duration = Duration::from_millis(10);

fn between_processes(body: impl Fn(&Rank<'_>)) {
    let double_copy = |settings: Settings| settings.driver(|config| config.shm.single_copy = false);
    Job::new(2).in_processes(&body);
    Job::new(2).tuned(double_copy).in_processes(&body);
}

/// A card may honour a key that has been revoked, so there the sender waits for its receiver.
fn without_a_card(body: impl Fn(&Rank<'_>)) {
    between_processes(&body);
    Job::new(2).without_cards().in_sim(&body);
}

/// Rank 0 cancels a send and overwrites its buffer. Rank 1 computes meanwhile, with a receive posted.
fn cancel_and_overwrite(
    rank: &Rank<'_>,
    end: impl Fn(Protocol) -> Outcome<Gather<tautline::Region>>,
) {
    let channel = SideChannel::new(rank);
    for protocol in Protocol::RENDEZVOUS {
        if rank.me == 0 {
            channel.wait();
            let mut failed = end(protocol).unwrap_err();
            let outcome = (failed.error.kind(), failed.error.delivery());
            assert_eq!(outcome, (ErrorKind::Abandoned, Some(Delivery::Possibly)), "{protocol:?}");
            failed.buffer.0.iter_mut().for_each(|part| part.fill(0xff));
            channel.signal();
            rank.sync();
            continue;
        }
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(protocol)]).unwrap();
        channel.signal();
        channel.wait();
        match receive.wait() {
            Ok((data, _)) => {
                assert!(protocol == Protocol::Inline && data == rank.data(protocol, 0))
            }
            Err(failed) => {
                assert_eq!(failed.error.kind(), ErrorKind::Abandoned, "{protocol:?}");
                assert!(failed.buffer.iter().all(|&byte| byte == 0), "{protocol:?}");
            }
        }
        rank.sync();
    }
}

#[test]
fn a_cancelled_send_comes_back_and_its_receiver_never_gets_later_bytes() {
    let body = |rank: &Rank<'_>| {
        cancel_and_overwrite(rank, |protocol| match rank.start(protocol, 1, 0, 0).cancel() {
            Cancelled::Won(_) => panic!("only the receiver could know that"),
            Cancelled::Lost(outcome) => outcome,
        });
    };
    between_processes(body);
    Job::new(2).without_cards().with_spare_credits().in_sim(body);
}

/// The other legal outcome: the busy receiver holds the only credit, so the send never leaves.
#[test]
fn a_cancel_wins_if_the_send_still_waits_for_the_only_credit() {
    let mut settings = sim::Settings::default();
    (settings.card, settings.data_credits) = (false, 1);
    let (network, ranks) = quiet_job(2, settings);
    let run = network.run_each(ranks, |me, endpoint| {
        let rank = Rank::new(&endpoint, Some(&network));
        if me == 1 {
            let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(Protocol::Read)]).unwrap();
            serve_for(&endpoint, SECOND);
            rank.pause(2 * SECOND);
            rank.sync();
            return assert!(!receive.is_done());
        }
        serve_for(&endpoint, 2 * SECOND);
        rank.world.send::<u8>(1, 1, &[]).unwrap();
        for protocol in Protocol::RENDEZVOUS {
            assert!(
                matches!(rank.start(protocol, 1, 0, 0).cancel(), Cancelled::Won(_)),
                "{protocol:?}"
            );
        }
        rank.sync();
    });
    run.unwrap();
}

#[test]
fn a_deadline_ends_every_send_and_later_messages_keep_their_order() {
    without_a_card(|rank| {
        let channel = SideChannel::new(rank);
        if rank.me == 1 {
            channel.signal();
            channel.wait();
            rank.sync();
            return assert_eq!(rank.world.recv_vec::<u8>(0, 0).unwrap().0, b"next");
        }
        channel.wait();
        let (world, large) = (rank.world.within(BRIEF), rank.data(Protocol::Read, 0));
        let halves = [&large[..77], &large[77..]];
        let sends = [world.ssend(1, 0, b"a"), world.send(1, 0, &large)];
        for error in sends.into_iter().chain([world.send_gathered(1, 0, &halves)]) {
            let error = error.unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, None));
            assert!(error.to_string().contains("rank 1"), "{error}");
        }
        channel.signal();
        rank.sync();
        rank.world.send(1, 0, b"next").unwrap();
    });
}

#[test]
fn a_deadline_ends_a_send_whose_link_is_full() {
    without_a_card(|rank| {
        let channel = SideChannel::new(rank);
        if rank.me == 1 {
            channel.signal();
            channel.wait();
            rank.sync();
            let completed = rank.world.recv_vec::<u32>(0, 1).unwrap().0[0];
            let next = |_| rank.world.recv_vec::<u32>(0, 0).unwrap().0[0];
            return assert!((0..completed).map(next).eq(0..completed));
        }
        channel.wait();
        let send = |number: u32| (number, rank.world.within(BRIEF).send(1, 0, &[number; 200]));
        let (completed, error) = (0..).map(send).find(|(_, sent)| sent.is_err()).unwrap();
        assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut);
        channel.signal();
        rank.sync();
        rank.world.send(1, 1, &[completed]).unwrap();
    });
}

#[test]
fn a_deadline_ends_a_receive_whose_sender_stops_after_the_match() {
    without_a_card(|rank| {
        let channel = SideChannel::new(rank);
        if rank.me == 0 {
            let sends = [Protocol::Streamed, Protocol::Read]
                .map(|protocol| rank.start(protocol, 1, protocol as u64, 0));
            rank.sync();
            channel.signal();
            channel.wait();
            return sends.into_iter().for_each(|send| drop(send.wait()));
        }
        rank.sync();
        channel.wait();
        for protocol in [Protocol::Streamed, Protocol::Read] {
            let mut data = vec![0u8; rank.len(protocol)];
            match rank.world.within(BRIEF).recv(0, protocol as u64, &mut data) {
                // A copy between processes needs no call by the sender.
                Ok(_) => assert!(protocol == Protocol::Read && data == rank.data(protocol, 0)),
                Err(error) => assert_ne!(error.kind(), ErrorKind::RankFailed),
            }
        }
        channel.signal();
    });
}

#[test]
fn a_probed_message_is_received_within_the_probes_deadline_or_goes_back() {
    without_a_card(|rank| {
        let channel = SideChannel::new(rank);
        if rank.me == 0 {
            let send = rank.start(Protocol::Streamed, 1, 0, 0);
            rank.sync();
            channel.signal();
            channel.wait();
            return drop(send.wait().unwrap());
        }
        rank.sync();
        channel.wait();
        let message = rank.world.within(BRIEF).mprobe(0, 0).unwrap();
        let error = message.recv(&mut vec![0u8; rank.len(Protocol::Streamed)]).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, None));
        channel.signal();
        rank.expect(Protocol::Streamed, 0, 0, 0);
    });
}

#[test]
fn a_revoke_ends_sends_and_matched_receives() {
    without_a_card(|rank| {
        let (channel, protocols) = (SideChannel::new(rank), [Protocol::Streamed, Protocol::Read]);
        let sends = protocols.map(|protocol| rank.start(protocol, 1 - rank.me, protocol as u64, 0));
        rank.sync();
        if rank.me == 1 {
            channel.signal();
            channel.wait();
            return sends.into_iter().for_each(|send| drop(send.wait()));
        }
        channel.wait();
        let receive =
            |protocol| rank.world.irecv(1, protocol as u64, vec![0u8; rank.len(protocol)]).unwrap();
        let receives = protocols.map(receive);
        rank.world.revoke().unwrap();
        for send in sends {
            assert_eq!(send.wait().unwrap_err().error.kind(), ErrorKind::Revoked);
        }
        for (protocol, receive) in protocols.into_iter().zip(receives) {
            match receive.wait() {
                Ok((data, _)) => {
                    assert!(protocol == Protocol::Read && data == rank.data(protocol, 0))
                }
                Err(failed) => assert_eq!(failed.error.kind(), ErrorKind::Revoked),
            }
        }
        channel.signal();
    });
}

#[test]
fn the_cancels_of_many_sends_share_one_grace_period() {
    Job::new(2).seeds(4).without_cards().in_sim(|rank| {
        let channel = SideChannel::new(rank);
        if rank.me == 1 {
            channel.signal();
            return channel.wait();
        }
        channel.wait();
        let began = rank.endpoint.now();
        (0..4).for_each(|_| drop(rank.start(Protocol::Inline, 1, 0, 0).cancel()));
        assert!(rank.endpoint.now() - began < Duration::from_millis(60));
        channel.signal();
    });
}
