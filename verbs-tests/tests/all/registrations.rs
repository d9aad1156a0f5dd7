//! When memory is registered, as the cards count it.

use std::ops::Range;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tautline::{Reach, Secret, Settings, Transport, Unjoined};
use tautline_driver::{Lane, LazyRegistration, Plan, Posted, Span};
use tautline_verbs_tests::{Call, Fabric, Model};

use crate::rig::{End, config, open, pair, plain};
use crate::support::{child, contents, deliver, pattern, poll_all};

const KIB: usize = 1 << 10;

fn register_lazily(end: &mut End, memory: &Span) -> LazyRegistration {
    let memory = std::ptr::slice_from_raw_parts(memory.as_ptr(), memory.len());
    let registration = end.node.endpoint.register_lazily(memory).unwrap();
    // SAFETY: the memory is never freed.
    unsafe { registration.activate() };
    registration
}

fn plan(end: &mut End, memory: &Span) -> Plan {
    end.node.endpoint.plan(end.peer, memory, true)
}

/// Has `b` read what `a` lends, into plain memory.
fn lend_and_read(a: &mut End, b: &mut End, memory: &Span) {
    let (key, into) = (a.node.endpoint.lend(a.peer, memory.clone()).unwrap(), plain(memory.len()));
    into.copy_from(0, &vec![0; into.len()]);
    deliver(&mut a.node, &mut b.node, 0);
    let posted = b.node.post(|at, token| at.read(b.peer, &key, 0, &into, token));
    assert_eq!(posted.unwrap(), Posted::InFlight);
    while !b.node.log.in_flight.is_empty() {
        poll_all([&mut a.node, &mut b.node]);
    }
    b.node.flush();
    _ = a.node.post(|at, token| at.revoke(&key, token)).unwrap();
    a.node.flush();
    assert!(contents(&into) == contents(memory));
}

#[test]
fn a_loop_of_messages_from_and_into_vectors_registers_nothing() {
    let (fabric, secret) = (Fabric::default(), Secret::new("stand-in"));
    let settings = Settings::default().transport(Transport::Verbs);
    let ranks = [(); 2].map(|()| {
        let card = fabric.enter_new_host(Model::full());
        (card, Unjoined::open(&settings, &secret, Reach::Host).unwrap())
    });
    let addresses = &ranks.each_ref().map(|(_, rank)| rank.address().clone());
    std::thread::scope(|scope| {
        for (card, rank) in ranks {
            scope.spawn(move || {
                let endpoint = rank.join(addresses).unwrap();
                let (world, other) = (endpoint.world(), 1 - endpoint.world().rank());
                let exchange = |len| {
                    let (from, mut into) = (pattern(1 - other as u64, len), vec![0u8; len]);
                    world.sendrecv((other, 0, &from[..]), (other, 0, &mut into[..])).unwrap();
                    assert!(into == pattern(other as u64, len));
                    let send = world.isend(other, 0, from).unwrap();
                    world.recv(other, 0, &mut into[..]).unwrap();
                    send.wait().unwrap();
                };
                exchange(8);
                let before = card.counts().registrations;
                [64 * KIB, 1024 * KIB].repeat(2).into_iter().for_each(exchange);
                assert_eq!(card.counts().registrations, before);
                endpoint.close().unwrap();
            });
        }
    });
}

#[test]
fn lazy_memory_is_registered_at_its_first_use_and_until_it_is_dropped() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    let (memory, before) = (plain(256 * KIB), [&a, &b].map(|end| end.card.counts()));
    let registration = register_lazily(&mut a, &memory);
    assert_eq!(a.card.counts().registrations, before[0].registrations);
    // More loans than a window has keys.
    for start in 0..260 {
        let part = memory.slice(start..start + 9 * KIB);
        assert_eq!(plan(&mut a, &part), Plan::Read);
        lend_and_read(&mut a, &mut b, &part);
    }
    let counts = a.card.counts();
    assert_eq!(counts.registrations, before[0].registrations + 1);
    assert_eq!((counts.binds, counts.invalidations, counts.live_windows), (260, 260, 1));
    assert_eq!(b.card.counts().registrations, before[1].registrations);

    registration.deactivate();
    assert_eq!(plan(&mut a, &memory), Plan::Stream);
    drop(registration);
    assert_eq!(a.card.counts().live_registrations, before[0].live_registrations);
}

#[test]
fn nested_and_overlapping_memory_is_found_in_a_registration_that_holds_all_of_it() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    let (memory, before) = (plain(400 * KIB), a.card.counts().registrations);
    let part = |range: Range<usize>| memory.slice(range.start * KIB..range.end * KIB);
    let [outer, _inner, _overlapping] =
        [0..200, 50..70, 150..300].map(|range| register_lazily(&mut a, &part(range)));
    let mut check = |range, expected, registrations| {
        assert_eq!(plan(&mut a, &part(Range::clone(&range))), expected);
        if expected == Plan::Read {
            lend_and_read(&mut a, &mut b, &part(range));
        }
        assert_eq!(a.card.counts().registrations - before, registrations);
    };
    check(50..70, Plan::Read, 1);
    check(80..100, Plan::Read, 1);
    check(160..200, Plan::Read, 1);
    check(140..210, Plan::Stream, 1);
    check(160..210, Plan::Read, 2);
    check(290..301, Plan::Stream, 2);
    drop(outer);
    check(80..100, Plan::Stream, 2);
    check(50..70, Plan::Read, 3);
    check(160..200, Plan::Read, 3);
}

#[test]
fn memory_that_the_card_refuses_is_streamed_and_not_tried_again() {
    let fabric = Fabric::default();
    let (mut a, _b) = pair(&fabric, Model::full());
    let memory = plain(64 * KIB);
    let _registration = register_lazily(&mut a, &memory);
    a.card.refuse(Call::Register, libc::ENOMEM, 1);
    assert_eq!([(); 2].map(|()| plan(&mut a, &memory)), [Plan::Stream; 2]);
}

#[test]
fn a_large_loan_of_plain_memory_has_a_registration_and_a_window_until_it_is_revoked() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    let (memory, before) = (plain(4096 * KIB + 1), a.card.counts());
    assert_eq!(plan(&mut a, &memory), Plan::Read);
    assert_eq!(a.node.endpoint.plan(a.peer, &memory, false), Plan::Read);
    // The reader falls back to its bounce buffer.
    b.card.refuse(Call::Register, libc::ENOMEM, 1);
    lend_and_read(&mut a, &mut b, &memory);
    let after = a.card.counts();
    assert_eq!((after.registrations, after.binds), (before.registrations + 1, 1));
    assert_eq!(after.live_registrations, before.live_registrations);
}

#[test]
fn without_a_window_the_card_gets_no_key_for_a_loan() {
    for has_windows in [false, true] {
        let fabric = Fabric::default();
        let (mut a, mut b) = pair(&fabric, Model { has_windows, ..Model::full() });
        let region = a.node.span(&pattern(1, 64 * KIB));
        assert_eq!(plan(&mut a, &region) == Plan::Read, has_windows);
        a.card.refuse(Call::AllocWindow, libc::ENOMEM, 1);
        lend_and_read(&mut a, &mut b, &region);
        assert_eq!(b.card.counts().reads, 0);
    }
}

#[test]
fn a_card_that_advertises_windows_and_makes_none_streams() {
    let fabric = Fabric::default();
    let [mut a, mut b] = [(); 2].map(|()| {
        fabric.enter_new_host(Model::full()).refuse(Call::AllocWindow, libc::EOPNOTSUPP, u32::MAX);
        open(&config())
    });
    deliver(&mut a, &mut b, 0);
    let to_b = a.peer(&b);
    assert_eq!(a.endpoint.plan(to_b, &plain(4096 * KIB + 1), true), Plan::Stream);
}

#[test]
fn no_loan_is_planned_while_its_key_could_not_be_sent() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    let region = a.node.span(&pattern(1, 64 * KIB));
    while a.node.try_send(a.peer, Lane::Data, 0) {}
    assert_eq!(plan(&mut a, &region), Plan::Stream);
    deliver(&mut a.node, &mut b.node, 0);
    assert_eq!(plan(&mut a, &region), Plan::Read);
}

#[test]
fn lazy_registrations_leave_half_of_the_memlock_limit_to_links() {
    child::alone(|| {
        let mut held = capabilities(None).unwrap();
        held.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, held).unwrap();
        let limit = Some(64 * KIB as u64);
        setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
        let fabric = Fabric::default();
        let (mut a, _b) = pair(&fabric, Model::full());
        let memory = [(); 2].map(|()| plain(20 * KIB));
        let [first, _second] = memory.each_ref().map(|memory| register_lazily(&mut a, memory));
        let plans = memory.each_ref().map(|memory| plan(&mut a, memory));
        assert_eq!(plans, [Plan::Read, Plan::Stream]);
        drop(first);
        assert_eq!(plan(&mut a, &memory[1]), Plan::Read);
    });
}
