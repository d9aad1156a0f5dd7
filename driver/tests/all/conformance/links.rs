//! Making links, and ending them in good order.

use std::time::Duration;

use tautline_driver::{Access, Cause, ErrorKind, Lane};

use super::setup::{Pair, Setup, fill, join};
use crate::support::{EVENT_TIMEOUT, deliver, poll_all};

pub fn the_first_post_makes_the_link(setup: &Setup) {
    let (mut a, mut b) = (setup.node(), setup.node());
    let to_b = a.peer(&b);
    assert!(a.endpoint.link(to_b).is_none());
    while !a.try_send(to_b, Lane::Data, 5) {
        while !a.log.credited.contains(&to_b) {
            poll_all([&mut a, &mut b]);
        }
    }
    assert!(a.log.connected.contains(&to_b));
    while b.log.inbox.is_empty() {
        poll_all([&mut a, &mut b]);
    }
    // The acceptor was never told of the connector, and learns its address from the link.
    let to_a = b.log.inbox[0].peer;
    assert_eq!(b.endpoint.peer_address(to_a), Some(a.endpoint.address()));
    assert_eq!((b.peer(&a), b.check(to_a)), (to_a, 1));
}

pub fn crossed_connects_make_one_link(setup: &Setup) {
    for head_start in 0..12 {
        let (mut a, mut b) = (setup.node(), setup.node());
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        a.endpoint.connect(to_b).unwrap();
        for _ in 0..head_start / 2 {
            a.poll();
            if head_start % 2 == 1 {
                b.poll();
            }
        }
        b.endpoint.connect(to_a).unwrap();
        let mut pair = Pair { a, b, to_b, to_a };
        while pair.a.sent(to_b) < 10 || pair.b.sent(to_a) < 10 {
            pair.a.try_send(to_b, Lane::Data, 100);
            pair.b.try_send(to_a, Lane::Data, 100);
            pair.poll_all();
        }
        pair.settle();
        assert_eq!((pair.a.log.connected.len(), pair.b.log.connected.len()), (1, 1));
    }
}

pub fn greetings_and_link_facts_are_known(setup: &Setup) {
    let mut a = setup.node_with(|config| config.greeting = u64::MAX - 1);
    let mut b = setup.node_with(|config| config.greeting = 7);
    let (to_b, to_a) = join(&mut a, &mut b);
    for (node, peer, greeting) in [(&a, to_b, 7), (&b, to_a, u64::MAX - 1)] {
        let link = node.endpoint.link(peer).unwrap();
        assert_eq!((link.greeting, link.transport), (greeting, setup.transport));
        assert!(link.max_payload_bytes >= 1024 && !link.path.is_empty(), "{link:?}");
    }
}

pub fn a_new_incarnation_is_a_new_peer(setup: &Setup) {
    let Pair { mut a, b, to_b: old, .. } = setup.pair();
    drop(b);
    a.failure(old);
    let mut b = setup.node_with(|config| config.incarnation = 1);
    let (_, new) = join(&mut b, &mut a);
    assert_ne!(old, new);
    let incarnation = |peer| a.endpoint.peer_address(peer).unwrap().incarnation();
    assert_eq!((incarnation(old), incarnation(new)), (0, 1));
    let error = a.endpoint.send(old, Lane::Data, [0; 3], &[], None).unwrap_err();
    assert!(error.failure().is_some(), "{error}");
    deliver(&mut a, &mut b, 8);
}

pub fn a_removed_peer_is_refused(setup: &Setup) {
    let Pair { mut a, mut b, to_b: stale, to_a } = setup.pair();
    b.try_send(to_a, Lane::Control, 8);
    a.endpoint.remove_peer(stale);
    let mut c = setup.node();
    let (to_c, _) = join(&mut a, &mut c);
    assert_eq!(to_c.index(), stale.index());
    let error = a.endpoint.send(stale, Lane::Data, [0; 3], &[], None).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Invalid(_)), "{error}");
    assert!(a.endpoint.peer_address(stale).is_none() && a.endpoint.link(stale).is_none());
    assert_eq!(b.failure(to_a).cause(), Cause::Unreachable);
    deliver(&mut c, &mut a, 8);
    assert_eq!((a.check(stale), a.check(to_c), a.log.failed.len()), (1, 2, 0));
}

pub fn parting_loses_nothing(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    fill(&mut pair.a, pair.to_b, Lane::Data, max);
    while !pair.a.endpoint.part(pair.to_b) {
        pair.poll_all();
    }
    assert_eq!(pair.b.failure(pair.to_a).cause(), Cause::Departed);
    assert_eq!(pair.b.check(pair.to_a), pair.a.sent(pair.to_b));
    pair.a.flush();
}

pub fn closing_loses_no_completed_send(setup: &Setup) {
    for unread in [false, true] {
        let Pair { mut a, mut b, to_b, to_a } = setup.pair();
        let max = a.endpoint.link(to_b).unwrap().max_payload_bytes;
        fill(&mut a, to_b, Lane::Data, max);
        // Closing a socket with unread data resets it, which must not cost the peer anything.
        while unread && b.sent(to_a) < 50 && b.try_send(to_a, Lane::Data, 1000) {}
        let (sent, deadline) = (a.sent(to_b), a.endpoint.now() + EVENT_TIMEOUT);
        setup.together(
            || a.endpoint.close(Some(deadline)).unwrap(),
            || {
                setup.pause(super::setup::QUIET);
                assert_eq!(b.failure(to_a).cause(), Cause::Departed);
            },
        );
        assert_eq!(b.check(to_a), sent);
    }
}

pub fn a_read_that_comes_late_does_not_hold_parting_up(setup: &Setup) {
    let mut pair = setup.pair();
    let (max, to_a) = (pair.link().max_payload_bytes, pair.to_a);
    let (source, into) = (pair.a.span(&[1; 8]), pair.b.span(&[0; 8]));
    let key = pair.a.endpoint.export(source, Access::Read).unwrap();
    fill(&mut pair.a, pair.to_b, Lane::Data, max);
    let mut parted = pair.a.endpoint.part(pair.to_b);
    // The transport decides whether the read is served, is refused or fails with the link.
    let _ = pair.b.post(|at, token| at.read(to_a, &key, 0, &into, token));
    while !parted {
        // The peer stops polling after the last message, so only this side can end the link.
        if pair.b.check(to_a) < pair.a.sent(pair.to_b) {
            pair.poll_all();
        } else {
            poll_all([&mut pair.a]);
        }
        parted = pair.a.endpoint.part(pair.to_b);
    }
    assert_eq!(pair.b.failure(to_a).cause(), Cause::Departed);
    assert_eq!(pair.b.check(to_a), pair.a.sent(pair.to_b));
    pair.b.wait_until(|log| log.in_flight.is_empty());
}

pub fn closing_under_a_reader_loses_nothing(setup: &Setup) {
    // The read races the close.
    (0..8).for_each(|_| close_under_a_reader(setup));
}

fn close_under_a_reader(setup: &Setup) {
    let Pair { mut a, mut b, to_b, to_a } = setup.pair();
    let max = a.endpoint.link(to_b).unwrap().max_payload_bytes;
    let (source, into) = (a.span(&[1; 8]), b.span(&[0; 8]));
    let key = a.endpoint.export(source, Access::Read).unwrap();
    while a.sent(to_b) < 50 && a.try_send(to_b, Lane::Data, max) {}
    let (sent, deadline) = (a.sent(to_b), a.endpoint.now() + EVENT_TIMEOUT);
    let _ = b.post(|at, token| at.read(to_a, &key, 0, &into, token));
    setup.together(
        || a.endpoint.close(Some(deadline)).unwrap(),
        || {
            while !b.log.failed.contains_key(&to_a) {
                if b.log.in_flight.is_empty() {
                    let _ = b.post(|at, token| at.read(to_a, &key, 0, &into, token));
                }
                b.wait_for(Duration::from_micros(100));
            }
        },
    );
    assert_eq!((b.failure(to_a).cause(), b.check(to_a)), (Cause::Departed, sent));
}

pub fn an_endpoint_moves_between_threads(setup: &Setup) {
    // Each thread has ended, with work posted, before the next one goes on.
    let mut pair = std::thread::scope(|scope| scope.spawn(|| setup.pair()).join().unwrap());
    for _ in 0..4 {
        let thread = std::thread::spawn(move || {
            deliver(&mut pair.b, &mut pair.a, 100);
            (0..50).for_each(|_| pair.send(Lane::Data, 1000));
            pair
        });
        pair = thread.join().unwrap();
        pair.settle();
    }
}
