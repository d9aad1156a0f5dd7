//! A deadline, a cancel or a revoke gets its buffer back while the peer makes no call.

use std::time::Duration;

use tautline::{Cancelled, Delivery, ErrorKind, Gather, Outcome, Settings, sim};

use super::{Cue, Job, Rank, Way};
use crate::faults::SECOND;
use crate::support::everywhere::{quiet_job, serve_for};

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

/// Rank 0 takes a send back and overwrites it. Rank 1 computes meanwhile, with a receive posted.
fn take_back(rank: &Rank<'_>, end: impl Fn(Way) -> Outcome<Gather<Vec<u8>>>) {
    let cue = Cue::new(rank);
    for way in Way::OFFERED {
        if rank.me == 0 {
            cue.wait();
            let mut failed = end(way).unwrap_err();
            let verdict = (failed.error.kind(), failed.error.delivery());
            assert_eq!(verdict, (ErrorKind::Abandoned, Some(Delivery::Possibly)), "{way:?}");
            failed.buffer.0.iter_mut().for_each(|part| part.fill(0xff));
            cue.give();
            rank.meet();
            continue;
        }
        let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(way)]).unwrap();
        cue.give();
        cue.wait();
        match receive.wait() {
            Ok((data, _)) => assert!(way == Way::Inline && data == rank.data(way, 0)),
            Err(failed) => {
                assert_eq!(failed.error.kind(), ErrorKind::Abandoned, "{way:?}");
                assert!(failed.buffer.iter().all(|&byte| byte == 0), "{way:?}");
            }
        }
        rank.meet();
    }
}

#[test]
fn a_cancelled_send_comes_back_and_its_receiver_never_gets_later_bytes() {
    let body = |rank: &Rank<'_>| {
        take_back(rank, |way| match rank.start(way, 1, 0, 0).cancel() {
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
            let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(Way::Lent)]).unwrap();
            serve_for(&endpoint, SECOND);
            rank.pause(2 * SECOND);
            rank.meet();
            return assert!(!receive.is_done());
        }
        serve_for(&endpoint, 2 * SECOND);
        rank.world.send::<u8>(1, 1, &[]).unwrap();
        for way in Way::OFFERED {
            assert!(matches!(rank.start(way, 1, 0, 0).cancel(), Cancelled::Won(_)), "{way:?}");
        }
        rank.meet();
    });
    run.unwrap();
}

#[test]
fn a_deadline_ends_every_send_and_later_messages_keep_their_order() {
    without_a_card(|rank| {
        let cue = Cue::new(rank);
        if rank.me == 1 {
            cue.give();
            cue.wait();
            rank.meet();
            return assert_eq!(rank.world.recv_vec::<u8>(0, 0).unwrap().0, b"next");
        }
        cue.wait();
        let (world, large) = (rank.world.within(BRIEF), rank.data(Way::Lent, 0));
        let halves = [&large[..77], &large[77..]];
        let sends = [world.ssend(1, 0, b"a"), world.send(1, 0, &large)];
        for error in sends.into_iter().chain([world.send_gathered(1, 0, &halves)]) {
            let error = error.unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, None));
            assert!(error.to_string().contains("rank 1"), "{error}");
        }
        cue.give();
        rank.meet();
        rank.world.send(1, 0, b"next").unwrap();
    });
}

#[test]
fn a_deadline_ends_a_send_whose_link_is_full() {
    without_a_card(|rank| {
        let cue = Cue::new(rank);
        if rank.me == 1 {
            cue.give();
            cue.wait();
            rank.meet();
            let completed = rank.world.recv_vec::<u32>(0, 1).unwrap().0[0];
            let next = |_| rank.world.recv_vec::<u32>(0, 0).unwrap().0[0];
            return assert!((0..completed).map(next).eq(0..completed));
        }
        cue.wait();
        let send = |number: u32| (number, rank.world.within(BRIEF).send(1, 0, &[number; 200]));
        let (completed, error) = (0..).map(send).find(|(_, sent)| sent.is_err()).unwrap();
        assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut);
        cue.give();
        rank.meet();
        rank.world.send(1, 1, &[completed]).unwrap();
    });
}

#[test]
fn a_deadline_ends_a_receive_whose_sender_stops_after_the_match() {
    without_a_card(|rank| {
        let cue = Cue::new(rank);
        if rank.me == 0 {
            let sends = [Way::Streamed, Way::Lent].map(|way| rank.start(way, 1, way as u64, 0));
            rank.meet();
            cue.give();
            cue.wait();
            return sends.into_iter().for_each(|send| drop(send.wait()));
        }
        rank.meet();
        cue.wait();
        for way in [Way::Streamed, Way::Lent] {
            let mut data = vec![0u8; rank.len(way)];
            match rank.world.within(BRIEF).recv(0, way as u64, &mut data) {
                // A copy between processes needs no call by the sender.
                Ok(_) => assert!(way == Way::Lent && data == rank.data(way, 0)),
                Err(error) => assert_ne!(error.kind(), ErrorKind::RankFailed),
            }
        }
        cue.give();
    });
}

#[test]
fn a_probed_message_is_received_within_the_probes_deadline_or_goes_back() {
    without_a_card(|rank| {
        let cue = Cue::new(rank);
        if rank.me == 0 {
            let send = rank.start(Way::Streamed, 1, 0, 0);
            rank.meet();
            cue.give();
            cue.wait();
            return drop(send.wait().unwrap());
        }
        rank.meet();
        cue.wait();
        let message = rank.world.within(BRIEF).mprobe(0, 0).unwrap();
        let error = message.recv(&mut vec![0u8; rank.len(Way::Streamed)]).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, None));
        cue.give();
        rank.expect(Way::Streamed, 0, 0, 0);
    });
}

#[test]
fn a_revoke_ends_sends_and_matched_receives() {
    without_a_card(|rank| {
        let (cue, ways) = (Cue::new(rank), [Way::Streamed, Way::Lent]);
        let sends = ways.map(|way| rank.start(way, 1 - rank.me, way as u64, 0));
        rank.meet();
        if rank.me == 1 {
            cue.give();
            cue.wait();
            return sends.into_iter().for_each(|send| drop(send.wait()));
        }
        cue.wait();
        let receive = |way| rank.world.irecv(1, way as u64, vec![0u8; rank.len(way)]).unwrap();
        let receives = ways.map(receive);
        rank.world.revoke().unwrap();
        for send in sends {
            assert_eq!(send.wait().unwrap_err().error.kind(), ErrorKind::Revoked);
        }
        for (way, receive) in ways.into_iter().zip(receives) {
            match receive.wait() {
                Ok((data, _)) => assert!(way == Way::Lent && data == rank.data(way, 0)),
                Err(failed) => assert_eq!(failed.error.kind(), ErrorKind::Revoked),
            }
        }
        cue.give();
    });
}

#[test]
fn the_cancels_of_many_sends_share_one_grace() {
    Job::new(2).seeds(4).without_cards().in_sim(|rank| {
        let cue = Cue::new(rank);
        if rank.me == 1 {
            cue.give();
            return cue.wait();
        }
        cue.wait();
        let began = rank.endpoint.now();
        (0..4).for_each(|_| drop(rank.start(Way::Inline, 1, 0, 0).cancel()));
        assert!(rank.endpoint.now() - began < Duration::from_millis(60));
        cue.give();
    });
}
