//! An incarnation is dismissed while it still lives, and then connects or is named in gossip.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tautline_driver::{Access, Address, Cause, Reach, Secret, Transport};

use super::{ARRIVAL, frame};
use crate::api::endpoint::Endpoint;
use crate::api::engine::Engine;
use crate::api::open::Unjoined;
use crate::services::recovery::{Ballot, Recovery};
use crate::settings::Settings;
use crate::sim::Network;

const MOMENT: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(100);

/// Rank 0 of two, and the first four incarnations of rank 1, which all hang before they join.
fn job(settings: &Settings, open: impl Fn(&Settings) -> Unjoined) -> (Endpoint, [Unjoined; 4]) {
    let me = open(settings);
    let others = [0, 1, 2, 3].map(|at| open(&settings.clone().driver(|it| it.incarnation = at)));
    let addresses = [me.address().clone(), others[0].address().clone()];
    (me.join(&addresses).unwrap(), others)
}

fn simulated(network: &Network) -> (Endpoint, [Unjoined; 4]) {
    job(&Settings::default(), |settings| crate::sim::open(network, settings).unwrap())
}

/// Queues the gossip that a process has taken rank 1, as if from this rank itself.
fn mention(endpoint: &Endpoint, address: &Address) {
    let mut engine = endpoint.engine();
    let me = engine.cx().peers().me();
    engine.parts().0.queue(me, frame(ARRIVAL, 1, 0, &address.to_bytes()));
}

fn replace(endpoint: &Endpoint, address: &Address) {
    mention(endpoint, address);
    assert_eq!(endpoint.wait_failure(PATIENCE).unwrap().incarnation, address.incarnation() - 1);
}

fn knows(engine: &Engine, address: &Address) -> bool {
    engine.cx().peers().ids().any(|process| engine.cx().address_of(process) == Some(address))
}

/// Checks that rank 1 is where it was, that nothing is reported, and that nothing is kept.
fn check_unmoved(endpoint: &Endpoint, stale: &Address) {
    assert!(endpoint.wait_failure(MOMENT).is_none());
    let deadline = endpoint.now() + PATIENCE;
    assert!(endpoint.engine().wait_until(Some(deadline), |engine| !knows(engine, stale)));
    assert!(endpoint.poll_failure().is_none());
    assert_eq!(endpoint.wait_replacement(1, MOMENT).unwrap(), 2);
}

type Part<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Incarnation 1 wakes up once it is forgotten, sends, and connects or is connected to.
fn come_back(
    (endpoint, [_first, stale, holder, _]): (Endpoint, [Unjoined; 4]),
    is_dialled: bool,
    run: impl FnOnce([Part<'_>; 2]),
) {
    let addresses = &[endpoint.address(), stale.address().clone()];
    [&addresses[1], holder.address()].into_iter().for_each(|it| replace(&endpoint, it));
    assert!(!knows(&endpoint.engine(), &addresses[1]));
    // Relaxed is enough, since the flag publishes no data.
    let is_over = &AtomicBool::new(false);
    let survive = move || {
        let comm = endpoint.redirecting(0, 0..2, PATIENCE).unwrap();
        let listener = endpoint.incoming(()).unwrap();
        if is_dialled {
            assert!(endpoint.connect(&addresses[1], PATIENCE).unwrap_err().cause().is_some());
        }
        while !is_over.load(Ordering::Relaxed) {
            assert!(endpoint.accept(MOMENT).is_err());
        }
        assert!(comm.try_probe(1, 0).unwrap().is_none());
        assert!(!listener.is_done(), "its invitation was heard");
        drop(listener);
        check_unmoved(&endpoint, &addresses[1]);
        let _ = endpoint.close_by(Duration::ZERO);
    };
    let wake = move || {
        let endpoint = stale.join(addresses).unwrap();
        let _send = endpoint.redirecting(0, 0..2, MOMENT).unwrap().isend(0, 0, vec![1u8]).unwrap();
        let outcome = endpoint.connect(&addresses[0], PATIENCE);
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(outcome.unwrap_err().cause(), Some(Cause::Unreachable));
    };
    run([Box::new(survive), Box::new(wake)]);
}

/// `play` gets a job, a seed, and a way to run two parts at once.
fn in_every_setup(play: impl Fn((Endpoint, [Unjoined; 4]), u64, &dyn Fn([Part<'_>; 2]))) {
    for seed in 0..32 {
        let network = Network::new(seed, Default::default());
        play(simulated(&network), seed, &|parts| {
            network.run_each(parts, |_, part| part()).unwrap();
        });
    }
    for transport in [Transport::Shm, Transport::Tcp] {
        let settings = Settings::default().transport(transport).crowded(true);
        let open = |it: &Settings| Unjoined::open(it, &Secret::new("shared"), Reach::Host).unwrap();
        play(job(&settings, open), 1, &|parts| {
            std::thread::scope(|scope| parts.into_iter().for_each(|part| _ = scope.spawn(part)));
        });
    }
}

#[test]
fn a_forgotten_incarnation_that_comes_back_is_neither_member_nor_external_peer() {
    in_every_setup(|job, seed, run| come_back(job, seed % 2 == 0, run));
}

/// Incarnation 1 has a key, and wakes up to put once it is forgotten.
fn put_late(
    (endpoint, [_first, stale, holder, _]): (Endpoint, [Unjoined; 4]),
    run: impl FnOnce([Part<'_>; 2]),
) {
    let addresses = &[endpoint.address(), stale.address().clone()];
    // The export is leaked, because it borrows an endpoint that moves.
    let export = endpoint.export(endpoint.allocate(1).unwrap(), Access::ReadWrite).unwrap();
    let key = std::mem::ManuallyDrop::new(export).key();
    [&addresses[1], holder.address()].into_iter().for_each(|it| replace(&endpoint, it));
    assert!(!knows(&endpoint.engine(), &addresses[1]));
    // Relaxed is enough, since the flag publishes no data.
    let is_over = &AtomicBool::new(false);
    let survive = move || {
        while !is_over.load(Ordering::Relaxed) {
            assert!(endpoint.wait_failure(MOMENT).is_none());
        }
        let mut byte = [1u8];
        endpoint.world().get((0, &key), &[0..1, 0..0], &mut byte, None).unwrap();
        assert_eq!(byte, [0]);
        let _ = endpoint.close_by(Duration::ZERO);
    };
    let wake = move || {
        let endpoint = stale.join(addresses).unwrap();
        let comm = endpoint.redirecting(0, 0..2, MOMENT).unwrap();
        let outcome = comm.put((0, &key), &[0..1, 0..0], &[7u8], None);
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(outcome.unwrap_err().cause(), Some(Cause::Unreachable));
    };
    run([Box::new(survive), Box::new(wake)]);
}

#[test]
fn a_forgotten_incarnation_cannot_use_its_key() {
    in_every_setup(|job, _, run| put_late(job, run));
}

#[test]
fn late_gossip_of_a_forgotten_incarnation_changes_nothing() {
    let (endpoint, others) = simulated(&Network::new(0, Default::default()));
    others[1..3].iter().for_each(|it| replace(&endpoint, it.address()));
    for _ in 0..3 {
        check_unmoved(&endpoint, others[1].address());
        mention(&endpoint, others[1].address());
    }
    check_unmoved(&endpoint, others[1].address());
}

#[test]
fn a_late_repair_takes_a_forgotten_incarnation_on_as_dead() {
    let (endpoint, others) = simulated(&Network::new(0, Default::default()));
    others[1..3].iter().for_each(|it| replace(&endpoint, it.address()));
    let repair_with = |replacement: &Unjoined| {
        let mut engine = endpoint.engine();
        let (cx, services) = engine.parts();
        let Recovery { repairs, agreements, .. } = &mut services.recovery;
        repairs.ask_to_join(cx, endpoint.world_id());
        let replacements = [(1, replacement.address().clone())].into();
        let mut decision = Ballot { flag: !0, replacements, ..Ballot::default() };
        decision.note_loss(1, Cause::Crashed);
        repairs.finish_round(cx, agreements, decision).unwrap();
        repairs.members()[1]
    };
    assert!(!knows(&endpoint.engine(), others[1].address()));
    let member = repair_with(&others[1]);
    assert!(endpoint.wait_failure(PATIENCE).is_none());
    let failure = endpoint.engine().cx().peers().failure(member).cloned();
    assert_eq!(failure.unwrap().cause(), Cause::Crashed);

    repair_with(&others[2]);
    replace(&endpoint, others[3].address());
    assert!(!knows(&endpoint.engine(), others[1].address()));
    assert!(knows(&endpoint.engine(), others[2].address()), "it is in the repair group");
}

#[test]
fn an_eviction_returns_although_its_process_is_forgotten_meanwhile() {
    let (endpoint, others) = simulated(&Network::new(0, Default::default()));
    replace(&endpoint, others[1].address());
    let comm = endpoint.redirecting(0, 0..2, PATIENCE).unwrap();
    mention(&endpoint, others[2].address());
    comm.evict(1).unwrap();
    assert_eq!(endpoint.poll_failure().unwrap().cause, Cause::Evicted);
    check_unmoved(&endpoint, others[1].address());
}
