//! The shared receive queue has a slot for every credit, however many links come and go.

use super::rig::{End, peer, try_join};
use crate::queue::queue_pair::{Backend, Ending, QueuePairId};
use crate::transport::verbs::discovery;
use crate::transport::verbs::receive_queue::ReceiveQueue;
use crate::types::{Cause, ErrorKind, Failure, Lane, Posted, VerbsConfig};

/// Spends every credit of a link and sees the messages acknowledged, which the peer's card does
/// only if it has a receive posted for each. Returns how many there were.
fn exhaust(end: &mut End, qp: QueuePairId) -> usize {
    let posts = std::iter::repeat_with(|| end.send(qp, Lane::Control, b"full", None));
    let sent = posts.take_while(|posted| *posted != Posted::NoCredit).count();
    end.poll_until(|end| end.verbs.drained(qp, &mut end.cq));
    sent
}

#[test]
#[ignore = "needs an RDMA device"]
fn every_credit_of_hundreds_of_links_finds_a_receive_while_nobody_polls() {
    let config = VerbsConfig { queue_depth: 128, ..VerbsConfig::default() };
    let (mut a, mut hub) = (End::new(&config), End::new(&config));
    let qps = [(); 260].map(|()| try_join(&mut a, &mut hub).unwrap().0);
    let sent = qps.map(|qp| exhaust(&mut a, qp));
    assert_eq!([sent[0], sent[31], sent[32], sent[255], sent[256]], [72, 72, 24, 24, 8]);
    hub.poll_until(|hub| hub.received == sent.iter().sum());
    assert!(a.broken.is_none() && hub.broken.is_none());
}

#[test]
#[ignore = "needs an RDMA device"]
fn links_that_end_leave_their_slots_to_the_next() {
    let config = VerbsConfig::default();
    let (mut a, mut hub) = (End::new(&config), End::new(&config));
    assert!(hub.verbs.qp_set.receive_queue.is_none(), "an endpoint without links pins no slots");
    let (mut expected, failure) = (0, Failure::new(Cause::Departed, "done"));
    let mut first_slots = None;
    for how in [Ending::Cut, Ending::Departed, Ending::Drain].repeat(3) {
        let (here, there) = try_join(&mut a, &mut hub).unwrap();
        let sent = exhaust(&mut a, here);
        expected += if how == Ending::Cut { 0 } else { sent };
        for (end, qp) in [(&mut a, here), (&mut hub, there)] {
            end.verbs.end(qp, peer(), how, &failure, &mut end.cq);
            end.poll_until(|end| end.verbs.qp_set.members.is_empty());
        }
        let receive_queue = hub.verbs.qp_set.receive_queue.as_ref().unwrap();
        let slots = (0..).take_while(|&id| receive_queue.slot(id).is_some()).count();
        assert_eq!((hub.received, slots), (expected, *first_slots.get_or_insert(slots)));
    }
    assert_eq!(hub.ended, 9);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_reservation_beyond_the_queue_is_refused() {
    let port = discovery::candidates(&Default::default()).usable.remove(0);
    let mut queue = ReceiveQueue::new(&port.device).unwrap();
    assert!(queue.is_shared());
    // SAFETY: a shared queue does not use the queue pair.
    let refusal = unsafe { queue.reserve(std::ptr::null_mut(), 1 << 15) }.unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::Limit(why) if why.contains("receive slots")));
}
