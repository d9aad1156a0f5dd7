//! Bad completions and refused calls: each ends its link with the right cause.

use std::time::Duration;

use tautline_driver::{Cause, Lane, WorkStatus};
use tautline_verbs_tests::{Call, Fabric, Model};

use crate::rig::{End, close_sockets, pair};

/// What the card of a dying process can answer.
const REFUSALS: [u32; 6] = [7, 9, 10, 11, 13, 16];

fn all_statuses() -> impl Iterator<Item = WorkStatus> {
    WorkStatus::ALL.iter().copied().chain([WorkStatus::Unknown(99)])
}

/// Lets an endpoint handle all that its card has to say.
fn take_completions(fabric: &Fabric, end: &mut End) {
    fabric.settle();
    while end.node.wait_for(Duration::from_millis(5)) {}
}

#[test]
fn every_status_of_a_request_is_what_the_link_and_all_its_work_report() {
    for model in [Model::full(), Model::basic()] {
        for status in all_statuses() {
            let fabric = Fabric::default();
            let (mut a, mut b) = pair(&fabric, model);
            fabric.hold(true);
            a.card.fail_next_request(status.code());
            let (first, flushed) = (a.start_read(&mut b), a.start_read(&mut b));
            fabric.hold(false);
            let failure = a.failure(&mut b);
            for failure in [&failure, a.failure_of(first), a.failure_of(flushed)] {
                assert_eq!((failure.cause(), failure.status()), (status.cause(), Some(status)));
                assert!(failure.detail().starts_with("card0 port 1: "), "{failure}");
            }
            assert_eq!(b.failure(&mut a).cause(), Cause::Unreachable);
        }
    }
}

#[test]
fn every_status_of_a_receive_ends_the_link_and_hands_nothing_up() {
    for model in [Model::full(), Model::basic()] {
        for status in all_statuses() {
            let fabric = Fabric::default();
            let (mut a, mut b) = pair(&fabric, model);
            a.card.fail_next_receive(status.code());
            assert!(b.node.try_send(b.peer, Lane::Data, 8));
            take_completions(&fabric, &mut a);
            let failure = a.failure(&mut b);
            let expected = match status {
                WorkStatus::LocalLength => (Cause::Protocol, None),
                _ => (status.cause(), Some(status)),
            };
            assert_eq!((failure.cause(), failure.status()), expected, "{failure}");
            assert!(a.node.log.inbox.is_empty());
        }
    }
}

#[test]
fn a_refusal_by_a_dying_peer_is_reported_as_its_crash() {
    for status in REFUSALS {
        let fabric = Fabric::default();
        let (mut a, mut b) = pair(&fabric, Model::full());
        a.card.fail_next_request(status);
        let read = a.start_read(&mut b);
        take_completions(&fabric, &mut a);
        close_sockets(&b.node.endpoint);
        assert_eq!(a.node.failure(a.peer).cause(), Cause::Crashed, "status {status}");
        a.node.wait_until(|log| log.in_flight.is_empty());
        assert_eq!(a.failure_of(read).cause(), Cause::Crashed, "status {status}");
    }
}

#[test]
fn the_last_messages_of_a_peer_whose_keys_die_first_still_arrive() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    (0..3).for_each(|_| assert!(b.node.try_send(b.peer, Lane::Data, 8)));
    fabric.settle();
    b.card.lose_keys();
    let read = a.start_read(&mut b);
    fabric.settle();
    close_sockets(&b.node.endpoint);
    assert_eq!(a.node.failure(a.peer).cause(), Cause::Crashed);
    a.node.wait_until(|log| log.in_flight.is_empty());
    assert_eq!((a.failure_of(read).cause(), b.card.counts().denials), (Cause::Crashed, 1));
    assert_eq!(a.node.check(a.peer), 4);
}

#[test]
fn a_live_peer_that_refuses_a_key_is_blamed_as_soon_as_it_polls() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    a.card.fail_next_request(WorkStatus::RemoteAccess.code());
    let read = a.start_read(&mut b);
    take_completions(&fabric, &mut a);
    assert_eq!(b.node.failure(b.peer).cause(), Cause::Unreachable);
    take_completions(&fabric, &mut a);
    assert!(a.node.endpoint.connect(a.peer).is_err(), "the peer's answer was not heeded");
    for failure in [&a.failure(&mut b), a.failure_of(read)] {
        assert_eq!(failure.cause(), Cause::Protocol);
        assert_eq!(failure.status(), Some(WorkStatus::RemoteAccess));
    }
}

#[test]
fn a_live_peer_that_refuses_a_key_is_blamed_even_if_it_never_polls() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    b.card.lose_keys();
    a.start_read(&mut b);
    assert_eq!(a.node.failure(a.peer).status(), Some(WorkStatus::RemoteAccess));
}

#[test]
fn a_call_that_the_card_refuses_is_a_local_fault() {
    for model in [Model::full(), Model::basic()] {
        for call in [Call::PostSend, Call::PostReceive, Call::Poll] {
            let fabric = Fabric::default();
            let (mut a, mut b) = pair(&fabric, model);
            a.card.refuse(call, libc::EIO, 1);
            // Enough for a batch of slots to be posted again.
            (0..20).for_each(|_| assert!(b.node.try_send(b.peer, Lane::Data, 8)));
            drop(a.node.post_numbered(a.peer, Lane::Data, 8));
            let failure = a.failure(&mut b);
            assert_eq!(failure.cause(), Cause::LocalFault, "{call:?}: {failure}");
        }
    }
}
