//! A killed peer ends all that needs it, at any step of any protocol.

use std::cell::Cell;
use std::time::Duration;

use tautline::sim::{self, Counters, Fault, When};
use tautline::{Any, Cause, Deadline, Delivery, Error, ErrorKind, Waited};

use super::job::joined;
use super::{Protocol, Rank};
use crate::support::everywhere::simulated;
use crate::support::processes::{Ranks, crash};

#[track_caller]
fn assert_blames(error: &Error, victim: usize) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(victim)), "{error}");
    assert!(matches!(error.cause(), Some(Cause::Crashed | Cause::Vanished)), "{error}");
}

/// Sends one message from rank 0 to rank 1 while `victim` is killed. Returns the totals as the
/// survivor's request ended, and whether it failed.
fn transfer(seed: u64, protocol: Protocol, victim: usize, when: Option<When>) -> (Counters, bool) {
    let (network, settings) = simulated(seed);
    let ranks = sim::job(&network, 2, &settings).unwrap();
    when.into_iter().for_each(|when| network.inject(when, Fault::Kill(victim)));
    let (received, delivery) = (Cell::new(false), Cell::new(None));
    let run = network.run_each(ranks, |me, endpoint| {
        let rank = Rank::new(&endpoint, Some(&network));
        let data = rank.data(protocol, 0);
        let (mut buffer, error) = if me == 0 {
            match rank.start(protocol, 1, 0, 0).wait() {
                Ok((parts, _)) => (joined(&parts), None),
                Err(failed) => (joined(&failed.buffer), Some(failed.error)),
            }
        } else {
            match rank.world.irecv(0, 0, vec![0u8; data.len()]).unwrap().wait() {
                Ok((into, _)) => (into, None),
                Err(failed) => (failed.buffer, Some(failed.error)),
            }
        };
        let counters = network.counters();
        assert!(buffer.len() == data.len() && (buffer == data || me == 1 && error.is_some()));
        received.set(received.get() || me == 1 && error.is_none());
        if let Some(error) = error.as_ref().filter(|_| me != victim) {
            assert_blames(error, victim);
            assert_eq!(error.delivery().is_some(), me == 0);
            delivery.set(error.delivery());
        }
        // A transfer that outlived its request would show here.
        buffer.fill(0xee);
        let _ = rank.world.within(Duration::from_millis(10)).probe(me, 0);
        assert!(buffer.iter().all(|&byte| byte == 0xee));
        (counters, error.is_some())
    });
    let case = format!("{protocol:?} with rank {victim} killed at {when:?}");
    let ends = run.unwrap_or_else(|halt| panic!("{case}: {halt}"));
    assert!(!received.get() || delivery.get() != Some(Delivery::Undelivered), "{case}");
    ends[1 - victim].unwrap()
}

#[test]
fn a_kill_at_any_step_or_frame_hands_the_buffer_back_with_the_truth() {
    for (protocol, victim) in
        Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, 0), (protocol, 1)])
    {
        let mut failures = 0;
        for seed in 0..4 {
            let (whole, failed) = transfer(seed, protocol, victim, None);
            assert!(!failed);
            let moments =
                (0..=whole.steps).map(When::Step).chain((1..=whole.frames).map(When::Frame));
            failures +=
                moments.filter(|&when| transfer(seed, protocol, victim, Some(when)).1).count();
        }
        assert!(failures > 8, "{protocol:?}: the kills came too late to matter");
    }
}

/// Rank 1 dies with sends and receives of every kind open on both sides.
fn die_with_everything_open(rank: &Rank<'_>, die: impl Fn()) {
    let (world, other) = (rank.world, 1 - rank.me);
    let sends = Protocol::RENDEZVOUS.map(|protocol| rank.start(protocol, other, 0, 0));
    rank.start(Protocol::Eager, other, 0, 1).wait().unwrap();
    let claimed = [rank.start(Protocol::Read, other, 1, 0)];
    rank.sync();
    if rank.me == 1 {
        world.recv::<u8>(0, 2, &mut []).unwrap();
        die();
        return drop((sends, claimed));
    }
    let message = world.mprobe(1, 1).unwrap();
    let named = world.irecv(1, 3, vec![7u8]).unwrap();
    let wildcard = world.irecv(Any, 3, vec![8u8]).unwrap();
    // The receiver dies on this message, perhaps before the send completes.
    let _ = world.send::<u8>(1, 2, &[]);

    let failed = named.wait().unwrap_err();
    assert_blames(&failed.error, 1);
    assert_eq!((failed.error.cause(), failed.buffer), (Some(Cause::Crashed), vec![7]));
    let Waited::Interrupted(wildcard, error) = wildcard.wait_until(Deadline::NEVER) else {
        panic!("nobody is left to send");
    };
    assert_blames(&error, 1);
    assert_eq!(wildcard.wait().unwrap_err().buffer, [8]);
    let deliveries =
        [Delivery::Possibly, Delivery::Possibly, Delivery::Undelivered, Delivery::Possibly];
    for (send, delivery) in sends.into_iter().chain(claimed).zip(deliveries) {
        let error = send.wait().unwrap_err().error;
        assert_blames(&error, 1);
        assert_eq!(error.delivery(), Some(delivery));
    }
    assert_blames(&message.recv(&mut [0u8; 8]).unwrap_err(), 1);

    // What had arrived is received, and what had not leaves an error in its place, not a gap.
    rank.expect(Protocol::Inline, 1, 0, 0);
    (0..2).for_each(|_| assert_blames(&world.recv_vec::<u8>(1, 0).unwrap_err(), 1));
    rank.expect(Protocol::Eager, 1, 0, 1);
    assert_blames(&world.probe(1, 0).unwrap_err(), 1);
    assert_eq!(world.send(1, 0, &[0u8]).unwrap_err().delivery(), Some(Delivery::Undelivered));
}

fn crash_with_everything_open() {
    let endpoint = tautline::init().unwrap();
    die_with_everything_open(&Rank::new(&endpoint, None), || crash());
    endpoint.close().unwrap();
}

#[test]
fn a_crash_ends_every_request_and_leaves_what_had_arrived() {
    Ranks::new(2).expect_death(1).on_each_transport(crash_with_everything_open);
    for seed in 0..24 {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |_, endpoint| {
            let die = || network.inject(When::Now, Fault::Kill(1));
            die_with_everything_open(&Rank::new(&endpoint, Some(&network)), die);
        });
        assert!(run.unwrap()[0].is_some());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_crash_ends_every_request_and_leaves_what_had_arrived_on_verbs() {
    Ranks::new(2)
        .expect_death(1)
        .env("TAUTLINE_TRANSPORT", "verbs")
        .run(crash_with_everything_open);
}

#[test]
fn an_empty_message_that_is_all_in_its_rts_may_have_been_delivered() {
    let (network, settings) = simulated(0);
    let ranks = sim::job(&network, 2, &settings.eager_budget_bytes(0)).unwrap();
    let run = network.run_each(ranks, |me, endpoint| {
        if me == 0 {
            return endpoint.world().send::<u8>(1, 0, &[]).unwrap_err().delivery();
        }
        let message = endpoint.world().mprobe(0, 0).unwrap();
        network.inject(When::Now, Fault::Kill(1));
        message.recv::<u8>(&mut []).unwrap();
        None
    });
    assert_eq!(run.unwrap()[0], Some(Some(Delivery::Possibly)));
}

#[test]
fn a_wait_goes_on_if_its_last_poll_matches_an_interrupted_receive() {
    // With a single credit, the request to send could not arrive while its receiver pauses.
    for seed in (0..16).step_by(2) {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 3, &settings).unwrap(), |me, endpoint| {
            let rank = Rank::new(&endpoint, Some(&network));
            rank.sync();
            rank.pause(Duration::from_secs(1));
            match me {
                2 => network.inject(When::Now, Fault::Kill(2)),
                1 => {
                    rank.world.recv::<u8>(0, 1, &mut []).unwrap();
                    rank.pause(Duration::from_secs(1));
                    rank.start(Protocol::Streamed, 0, 0, 0).wait().unwrap();
                }
                _ => {
                    assert_blames(&rank.world.probe(2, 0).unwrap_err(), 2);
                    rank.world.ssend::<u8>(1, 1, &[]).unwrap();
                    let into = vec![0u8; rank.len(Protocol::Streamed)];
                    let receive = rank.world.irecv(Any, 0, into).unwrap();
                    rank.pause(Duration::from_secs(2));
                    assert!(matches!(receive.wait_until(Deadline::NEVER), Waited::Done(Ok(_))));
                }
            }
        });
        run.unwrap();
    }
}
