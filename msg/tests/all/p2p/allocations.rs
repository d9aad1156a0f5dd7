//! Once its tables have grown, an endpoint allocates nothing for a small message.

use tautline::{Any, CompletionQueue, Deadline};

use super::{Job, Rank};
use crate::support::heap;

const ROUNDS: usize = 500;
/// A table may still grow once, when timing first takes it past its capacity.
const SLACK: usize = 16;

fn assert_no_allocation(what: &str, mut round: impl FnMut()) {
    (0..ROUNDS / 5).for_each(|_| round());
    let before = heap::allocations();
    (0..ROUNDS).for_each(|_| round());
    let made = heap::allocations() - before;
    assert!(made <= SLACK, "{made} allocations in {ROUNDS} rounds of {what}");
}

#[test]
fn small_messages_allocate_nothing() {
    Job::new(2).in_processes(|&Rank { endpoint, world, me, .. }| {
        let (other, data, mut into) = (1 - me, &[7u8; 200][..], [0u8; 200]);
        assert_no_allocation("blocking calls", || {
            world.send(other, 0, data).unwrap();
            world.recv(other, 0, &mut into).unwrap();
        });
        assert_no_allocation("sendrecv", || {
            world.sendrecv((other, 0, data), (other, 0, &mut into)).unwrap();
        });
        assert_no_allocation("unexpected messages out of order", || {
            (0..4).for_each(|tag| world.send(other, tag, &data[..8 + tag as usize * 60]).unwrap());
            (0..4u64).rev().for_each(|tag| _ = world.recv(Any, tag, &mut into).unwrap());
        });

        let mut spare = vec![data.to_vec(), data.to_vec()];
        assert_no_allocation("non-blocking and synchronous calls", || {
            let receive = world.irecv(other, 0, spare.pop().unwrap()).unwrap();
            let send = world.issend(other, 0, spare.pop().unwrap()).unwrap();
            spare.extend([send, receive].map(|request| request.wait().unwrap().0));
        });
        let mut queue = CompletionQueue::new(endpoint);
        assert_no_allocation("a completion queue", || {
            queue.push(world.irecv(other, 0, spare.pop().unwrap()).unwrap(), 0);
            queue.push(world.isend(other, 0, spare.pop().unwrap()).unwrap(), 1);
            while !queue.is_empty() {
                spare.extend(queue.wait(endpoint, Deadline::NEVER).map(|ended| ended.1.unwrap().0));
            }
        });
    });
}
