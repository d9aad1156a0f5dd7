//! A panic in the caller's code leaves no freed buffer within a peer's reach.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tautline::{Cause, Deadline, Endpoint, Source, Tag};

use crate::p2p::{Job, Protocol, Rank, SideChannel};
use crate::support::heap;
use crate::support::processes::Ranks;

/// Runs a closure as it is converted, and then panics with no message.
struct Bomb<F>(F);

macro_rules! converts_to {
    ($($target:ty),+) => {$(
        impl<F: FnOnce()> From<Bomb<F>> for $target {
            fn from(bomb: Bomb<F>) -> Self {
                bomb.0();
                resume_unwind(Box::new(()))
            }
        }
    )+};
}

converts_to!(Deadline, Source, Tag);

fn panics<R>(call: impl FnOnce() -> R) {
    assert!(catch_unwind(AssertUnwindSafe(call)).is_err());
}

/// Rank 0 has dropped a matched receive. Its data comes only once `end` has called its closure.
fn end_during_a_receive(end: fn(Endpoint, &dyn Fn())) {
    const BYTES: usize = 1 << 20;
    Ranks::new(2).env("TAUTLINE_TRANSPORT", "tcp").run(|| {
        let endpoint = tautline::init().unwrap();
        let (channel, world) = (SideChannel::new(&Rank::new(&endpoint, None)), endpoint.world());
        if world.rank() == 1 {
            let send = world.isend(0, 0, vec![1u8; BYTES]).unwrap();
            world.recv::<u8>(0, 1, &mut []).unwrap();
            channel.signal();
            channel.wait();
            endpoint.progress();
            channel.signal();
            assert_eq!(endpoint.wait_failure(Deadline::NEVER).unwrap().cause, Cause::Unreachable);
            drop(send.wait());
            return channel.signal();
        }
        world.probe(1, 0).unwrap();
        world.send::<u8>(1, 1, &[]).unwrap();
        channel.wait();
        let receive = world.irecv(1, 0, heap::watched(BYTES)).unwrap();
        endpoint.progress();
        assert!(!receive.is_done());
        drop(receive);
        panics(|| end(endpoint, &|| (channel.signal(), channel.wait()).1));
        channel.wait();
        assert_eq!(heap::written_after_free(), Some(0));
    });
}

#[test]
fn a_deadline_that_panics_in_close_cuts_the_peers_off_before_buffers_are_freed() {
    end_during_a_receive(|endpoint, go_on| drop(endpoint.close_by(Bomb(go_on))));
}

#[test]
fn a_panic_that_drops_the_endpoint_cuts_the_peers_off_before_buffers_are_freed() {
    end_during_a_receive(|endpoint, go_on| _ = endpoint.wait_for_progress(Bomb(go_on)));
}

#[test]
fn a_conversion_may_use_the_endpoint_and_its_panic_starts_nothing() {
    Job::new(2).seeds(4).in_sim(|rank| {
        let (endpoint, world, other) = (rank.endpoint, rank.world, 1 - rank.me);
        let send = rank.start(Protocol::Read, other, 0, 0);
        let uses = AtomicUsize::new(0);
        let bomb = || {
            Bomb(|| {
                endpoint.progress();
                uses.fetch_add(1, Ordering::Relaxed);
            })
        };
        let calls: [&dyn Fn(); 11] = [
            &|| _ = endpoint.wait_for_progress(bomb()),
            &|| _ = world.within(bomb()),
            &|| _ = world.probe(bomb(), 0),
            &|| _ = world.try_probe(other, bomb()),
            &|| _ = world.mprobe(bomb(), 0),
            &|| _ = world.try_mprobe(other, bomb()),
            &|| _ = world.recv(bomb(), 0, &mut [0u8]),
            &|| _ = world.recv_vec::<u8>(other, bomb()),
            &|| _ = world.irecv(other, bomb(), vec![0u8]),
            &|| _ = world.sendrecv((other, 0, &[0u8]), (bomb(), 0, &mut [0u8])),
            &|| _ = world.sendrecv((other, 0, &[0u8]), (other, bomb(), &mut [0u8])),
        ];
        calls.iter().for_each(panics);
        assert_eq!(uses.load(Ordering::Relaxed), calls.len());
        rank.expect(Protocol::Read, other, 0, 0);
        send.wait().unwrap();
        rank.sync();
        assert_eq!(world.try_probe(other, 0).unwrap(), None);
    });
}

#[test]
fn a_subscriber_that_panics_at_every_event_harms_nothing() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    Ranks::new(2).on_each_transport(|| {
        let writer = || -> std::io::Sink {
            EVENTS.fetch_add(1, Ordering::Relaxed);
            resume_unwind(Box::new(()))
        };
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).init();
        let endpoint = tautline::init().unwrap();
        let rank = Rank::new(&endpoint, None);
        for protocol in Protocol::ALL {
            let send = rank.start(protocol, 1 - rank.me, 0, 0);
            rank.expect(protocol, 1 - rank.me, 0, 0);
            send.wait().unwrap();
        }
        rank.world.within(Duration::ZERO).recv::<u8>(rank.me, 0, &mut []).unwrap_err();
        endpoint.close().unwrap();
        assert!(EVENTS.load(Ordering::Relaxed) >= 8);
    });
}
