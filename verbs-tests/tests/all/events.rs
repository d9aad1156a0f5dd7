//! Every asynchronous event, by its number in `ibv_event_type`.

use std::time::Duration;

use tautline_driver::{Cause, Event};
use tautline_verbs_tests::{Fabric, Model};

use crate::rig::{End, pair};
use crate::support::{EVENT_TIMEOUT, deliver};

const PORT_ACTIVE: u32 = 9;
const PORT_ERROR: u32 = 10;

fn next_notice(end: &mut End) -> String {
    let deadline = end.node.endpoint.now() + EVENT_TIMEOUT;
    match end.node.endpoint.wait(Some(deadline)) {
        Some(Event::Notice(notice)) => notice,
        other => panic!("{other:?} is no notice"),
    }
}

#[test]
fn an_event_that_stops_queue_pairs_is_what_the_link_and_its_work_report() {
    let cases = [
        (0, Cause::LocalFault, "a completion queue failed"),
        (1, Cause::LocalFault, "the queue pair failed"),
        (2, Cause::Protocol, "a request that the card forbids"),
        (3, Cause::Protocol, "a key that is wrong or revoked"),
        (8, Cause::LocalFault, "the device failed"),
        (14, Cause::LocalFault, "the shared receive queue failed"),
    ];
    for model in [Model::full(), Model::basic()] {
        for (event, cause, words) in cases.into_iter().filter(|case| model.has_srq || case.0 != 14)
        {
            let fabric = Fabric::default();
            let (mut a, mut b) = pair(&fabric, model);
            fabric.hold(true);
            let read = a.start_read(&mut b);
            a.card.raise(event, 1);
            fabric.hold(false);
            for failure in [&a.failure(&mut b), a.failure_of(read)] {
                assert!(failure.cause() == cause && failure.detail().contains(words), "{failure}");
            }
        }
    }
}

#[test]
fn an_event_of_the_port_or_of_a_newer_kernel_is_a_notice_and_ends_no_link() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    let cases = [
        (PORT_ERROR, "the port is down"),
        (PORT_ACTIVE, "the port is up"),
        (11, "the port's LID changed"),
        (12, "the port's partition keys changed"),
        (13, "the subnet manager changed"),
        (17, "the subnet manager restarted"),
        (18, "the port's GID table changed"),
        (19, "event 19"),
        (200, "event 200"),
    ];
    for (event, words) in cases {
        a.card.raise(event, 1);
        assert_eq!(next_notice(&mut a), format!("card0 port 1: {words}"));
    }
    deliver(&mut a.node, &mut b.node, 8);
}

#[test]
fn harmless_events_and_those_of_another_port_go_unreported() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    [4, 5, 6, 7, 15].into_iter().for_each(|event| a.card.raise(event, 1));
    a.card.raise(PORT_ERROR, 2);
    a.card.raise(11, 1);
    assert!(next_notice(&mut a).ends_with("LID changed"));
    deliver(&mut a.node, &mut b.node, 8);
}

#[test]
fn silence_while_the_own_port_is_down_accuses_nobody() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::full());
    fabric.skip_timeouts();
    a.card.raise(PORT_ERROR, 1);
    a.start_read(&mut b);
    let failure = a.failure(&mut b);
    assert!(failure.cause() == Cause::LocalFault && failure.detail().contains("is down"));
}

#[test]
fn a_queue_pair_is_destroyed_with_or_without_the_last_receive_event() {
    for has_last_wqe_event in [true, false] {
        let fabric = Fabric::default();
        let (mut a, _b) = pair(&fabric, Model { has_last_wqe_event, ..Model::full() });
        a.node.endpoint.remove_peer(a.peer);
        // Giving up on the drain marker would take longer than this.
        let deadline = a.node.endpoint.now() + Duration::from_secs(4);
        while a.card.counts().live_queue_pairs > 0 {
            assert!(a.node.endpoint.now() < deadline);
            a.node.wait_for(Duration::from_millis(1));
        }
    }
}
