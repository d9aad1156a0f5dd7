//! Cards without a shared receive queue.

use tautline_driver::{Cause, Lane};
use tautline_verbs_tests::{Call, Fabric, Model};

use crate::rig::{config, open, pair};
use crate::support::{Node, deliver, poll_all};

fn node(fabric: &Fabric, model: Model) -> Node {
    fabric.enter_new_host(model);
    open(&config())
}

#[test]
fn cards_with_and_without_one_are_linked() {
    let fabric = Fabric::default();
    let [(a_card, mut a), (b_card, mut b)] = [Model::full(), Model::basic()]
        .map(|model| (fabric.enter_new_host(model), open(&config())));
    for _ in 0..200 {
        deliver(&mut a, &mut b, 100);
        deliver(&mut b, &mut a, 100);
    }
    let has_srq = [a_card, b_card].map(|card| card.connections().last().unwrap().has_srq);
    assert_eq!(has_srq, [true, false]);
}

#[test]
fn the_slots_of_an_ended_link_serve_the_next_while_another_link_is_busy() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::basic());
    let mut pinned = Vec::new();
    for round in 0..20 {
        let mut c = node(&fabric, Model::basic());
        // Each round ends with another number of slots waiting to be posted again.
        for _ in 0..=round {
            deliver(&mut c, &mut a.node, 100);
            deliver(&mut b.node, &mut a.node, 100);
        }
        pinned.push(a.card.counts().pinned_bytes);
        let (to_a, to_c) = (c.peer(&a.node), a.node.peer(&c));
        assert!(c.try_send(to_a, Lane::Data, 100));
        while !c.endpoint.part(to_a) {
            poll_all([&mut c]);
        }
        assert_eq!(a.node.failure(to_c).cause(), Cause::Departed);
        assert_eq!((a.node.check(to_c), a.card.counts().live_queue_pairs), (round + 2, 1));
    }
    assert!(pinned.iter().all(|&bytes| bytes == pinned[0]), "{pinned:?}");
}

#[test]
fn a_queue_that_refuses_slots_ends_its_own_link_and_no_other() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::basic());
    let mut c = node(&fabric, Model::basic());
    deliver(&mut c, &mut a.node, 100);
    a.card.refuse(Call::PostReceive, libc::EINVAL, 1);
    let to_a = [b.peer, c.peer(&a.node)];
    while a.node.log.failed.is_empty() {
        drop(b.node.post_numbered(to_a[0], Lane::Data, 100));
        drop(c.post_numbered(to_a[1], Lane::Data, 100));
        poll_all([&mut a.node, &mut b.node, &mut c]);
    }
    let other = if a.node.log.failed.contains_key(&a.peer) { &mut c } else { &mut b.node };
    (0..200).for_each(|_| deliver(other, &mut a.node, 100));
    assert_eq!(a.node.log.failed.len(), 1);
}

#[test]
fn a_link_whose_receives_cannot_be_posted_is_not_made_and_harms_no_other() {
    let fabric = Fabric::default();
    let (mut a, mut b) = pair(&fabric, Model::basic());
    let mut c = node(&fabric, Model::basic());
    a.card.refuse(Call::PostReceive, libc::ENOMEM, u32::MAX);
    let to_a = c.peer(&a.node);
    c.endpoint.connect(to_a).unwrap();
    while c.log.failed.is_empty() {
        poll_all([&mut c, &mut a.node]);
    }
    a.card.refuse(Call::PostReceive, 0, 0);
    let mut d = node(&fabric, Model::basic());
    for _ in 0..200 {
        deliver(&mut d, &mut a.node, 100);
        deliver(&mut b.node, &mut a.node, 100);
    }
}
