//! When a link fails, both sides learn why, and all work in flight completes.

use tautline_driver::{
    Access, CONTROL_PAYLOAD_BYTES, Cause, Endpoint, Failure, Key, Lane, Operation, Peer, Posted,
    Span,
};

use super::setup::{Pair, QUIET, Setup, fill, join};
use crate::support::{Node, deliver, poll_all};

const LEN: usize = 1 << 20;

fn export(node: &mut Node) -> Key {
    let memory = node.span(&vec![1; LEN]);
    node.endpoint.export(memory, Access::ReadWrite).unwrap()
}

/// Posts reads, writes and messages without a single poll. Returns the memory that they use.
fn load(node: &mut Node, peer: Peer, key: &Key) -> Vec<Span> {
    let spans: Vec<Span> = (0..6).map(|_| node.span(&vec![0; LEN])).collect();
    for (span, transfer) in spans.iter().zip([Endpoint::read, Endpoint::write].repeat(3)) {
        let _taken_or_not = node.post(|at, token| transfer(at, peer, key, 0, span, token)).unwrap();
        node.try_send(peer, Lane::Data, 1000);
    }
    spans
}

/// Checks that all work ends, with success or an error that names the peer, and releases its
/// memory.
#[track_caller]
fn assert_work_ends(node: &mut Node, peer: Peer, spans: Vec<Span>) {
    node.wait_until(|log| log.in_flight.is_empty());
    for span in spans {
        span.into_region().expect("completed work still holds its memory");
    }
    for error in node.log.outcomes.values().filter_map(|outcome| outcome.as_ref().err()) {
        let complete = error.failure().is_some() && error.operation().is_some();
        assert!(complete && error.peer() == Some(peer), "{error}");
    }
    // The log panics on a second completion.
    while node.wait_for(QUIET) {}
}

#[track_caller]
fn assert_fenced(node: &mut Node, peer: Peer, cause: Cause) {
    let failure = node.failure(peer);
    assert_eq!(failure.cause(), cause, "{failure}");
    let error = node.endpoint.send(peer, Lane::Control, [0; 3], &[], None).unwrap_err();
    assert_eq!(
        (error.peer(), error.operation(), error.failure().map(Failure::cause)),
        (Some(peer), Some(Operation::Send), Some(cause))
    );
    assert!(node.endpoint.connect(peer).is_err() && node.endpoint.link(peer).is_none());
}

pub fn a_killed_peer_is_noticed_after_its_messages(setup: &Setup) {
    let mut node = setup.node();
    let mut victim = setup.victim(&mut node, |me, parent| {
        while me.sent(parent) < 6 && me.try_send(parent, Lane::Control, 16) {}
        vec![me.sent(parent) as u8]
    });
    setup.pause(QUIET);
    setup.kill(&mut victim);
    setup.pause(QUIET);
    assert_fenced(&mut node, victim.peer, Cause::Crashed);
    assert!(victim.output[0] > 1);
    assert_eq!(node.check(victim.peer), u64::from(victim.output[0]));
}

pub fn a_killed_peer_ends_all_work_in_flight(setup: &Setup) {
    let mut node = setup.node();
    let mut victim = setup.victim(&mut node, |me, _| export(me).to_bytes().as_ref().into());
    let (peer, key) = (victim.peer, Key::from_bytes(&victim.output).unwrap());
    let max = node.endpoint.link(peer).unwrap().max_payload_bytes;
    fill(&mut node, peer, Lane::Data, max);
    let mut spans = load(&mut node, peer, &key);
    setup.kill(&mut victim);

    // Work for a dead peer must fail, even before the death is reported.
    let late = node.span(&[0; 64]);
    let posted = node.post(|at, token| at.read(peer, &key, 0, &late, token));
    assert!(!matches!(posted, Ok(Posted::Done)));
    spans.push(late);
    assert_fenced(&mut node, peer, Cause::Crashed);
    assert_work_ends(&mut node, peer, spans);
    assert!(node.log.outcomes.get(&node.token).is_none_or(Result::is_err));
}

pub fn a_killed_peer_leaves_other_links_alone(setup: &Setup) {
    let mut a = setup.node();
    let mut victim = setup.victim(&mut a, |_, _| Vec::new());
    let mut b = setup.node();
    join(&mut a, &mut b);
    fill(&mut a, victim.peer, Lane::Data, 1024);
    fill(&mut a, victim.peer, Lane::Control, CONTROL_PAYLOAD_BYTES);
    setup.kill(&mut victim);
    assert_fenced(&mut a, victim.peer, Cause::Crashed);
    // Enough to go through every receive slot and every buffer that the dead link held.
    for _ in 0..400 {
        deliver(&mut a, &mut b, 1024);
        deliver(&mut b, &mut a, 1024);
    }
    assert_eq!((a.log.failed.len(), b.log.failed.len()), (1, 0));
}

pub fn a_departure_is_not_a_crash(setup: &Setup) {
    let Pair { mut a, b, to_b, .. } = setup.pair();
    let deadline = b.endpoint.now() + crate::support::EVENT_TIMEOUT;
    setup.together(
        || b.endpoint.close(Some(deadline)).unwrap(),
        || assert_fenced(&mut a, to_b, Cause::Departed),
    );
}

pub fn a_peer_that_is_gone_has_vanished(setup: &Setup) {
    let (mut a, b) = (setup.node(), setup.node());
    let to_b = a.peer(&b);
    drop(b);
    assert!(!a.try_send(to_b, Lane::Data, 8));
    assert_fenced(&mut a, to_b, Cause::Vanished);
    assert!(a.log.connected.is_empty());
}

pub fn an_evicted_peer_is_cut_off_for_good(setup: &Setup) {
    let Pair { mut a, mut b, to_b, to_a } = setup.pair();
    b.try_send(to_a, Lane::Control, 8);
    a.endpoint.fence(to_b, Failure::new(Cause::Evicted, "it hangs"));
    assert_fenced(&mut a, to_b, Cause::Evicted);
    assert_eq!((a.failure(to_b).detail(), a.check(to_b)), ("it hangs", 1));
    assert_fenced(&mut b, to_a, Cause::Unreachable);

    // Removing and re-adding the peer does not lift the other side's fence.
    b.endpoint.remove_peer(to_a);
    let again = b.peer(&a);
    b.endpoint.connect(again).unwrap();
    while !b.log.failed.contains_key(&again) {
        poll_all([&mut a, &mut b]);
    }
    assert!(!b.log.connected.contains(&again) && a.log.connected.len() == 1);
}

pub fn eviction_ends_all_work_in_flight(setup: &Setup) {
    let Pair { mut a, mut b, to_b, to_a } = setup.pair();
    let (key_a, key_b) = (export(&mut a), export(&mut b));
    let (spans_a, spans_b) = (load(&mut a, to_b, &key_b), load(&mut b, to_a, &key_a));
    poll_all([&mut a, &mut b]);
    a.endpoint.fence(to_b, Failure::new(Cause::Evicted, "it hangs"));
    assert_work_ends(&mut a, to_b, spans_a);
    assert_fenced(&mut b, to_a, Cause::Unreachable);
    assert_work_ends(&mut b, to_a, spans_b);
}
