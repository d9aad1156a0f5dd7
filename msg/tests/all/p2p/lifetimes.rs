//! Drops, leaks and panics leave no request on memory that is gone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tautline::{CompletionQueue, Endpoint, ErrorKind, sim};

use super::{Job, Rank, Way};
use crate::support::everywhere::{pattern, simulated};

fn two_jobs_of_one() -> [Endpoint; 2] {
    let (network, settings) = simulated(0);
    [(); 2].map(|()| sim::job(&network, 1, &settings).unwrap().remove(0))
}

#[test]
fn a_dropped_send_keeps_its_buffer_until_it_ends_and_a_dropped_receive_takes_nothing() {
    Job::new(2).everywhere(|rank| {
        if rank.me == 1 {
            drop(rank.world.irecv(0, 0, vec![0u8; 8]).unwrap());
            rank.meet();
            rank.expect(Way::Lent, 0, 0, 0);
            return rank.meet();
        }
        let data = Arc::<[u8]>::from(rank.data(Way::Lent, 0));
        let held = Arc::downgrade(&data);
        rank.world.send::<u8>(1, 1, &[]).unwrap();
        drop(rank.world.isend(1, 0, data).unwrap());
        assert_eq!(held.strong_count(), 1);
        (0..2).for_each(|_| rank.meet());
        while held.strong_count() > 0 {
            rank.endpoint.progress();
        }
    });
}

#[test]
fn a_scope_ends_requests_that_were_leaked_in_it() {
    Job::new(2).everywhere(|rank| {
        let (endpoint, world) = (rank.endpoint, rank.world);
        if rank.me == 1 {
            rank.meet();
            (0..2).for_each(|_| rank.expect(Way::Lent, 0, 0, 0));
            rank.meet();
            return (0..2).for_each(|_| world.send(0, 0, &[1u8]).unwrap());
        }
        let (mut data, mut into) = (rank.data(Way::Lent, 0), [[0u8]; 2]);
        endpoint.scope(|scope| {
            let [first, second] = &mut into;
            let (mut sends, mut receives) =
                (CompletionQueue::new(endpoint), CompletionQueue::new(endpoint));
            std::mem::forget(world.isend(1, 0, scope.lend(&data)));
            std::mem::forget(world.irecv(1, 0, scope.lend_mut(first)));
            sends.push(world.isend(1, 0, scope.lend(&data)).unwrap(), 0);
            receives.push(world.irecv(1, 0, scope.lend_mut(second)).unwrap(), 0);
            std::mem::forget((sends, receives));
            rank.meet();
        });
        data.fill(0);
        rank.meet();
        (0..2).for_each(|_| assert_eq!(world.recv_vec::<u8>(1, 0).unwrap().0, [1]));
        assert_eq!(into, [[0]; 2]);
    });
}

#[test]
fn a_panic_in_a_scope_takes_its_sends_back() {
    Job::new(2).in_processes(|rank| {
        if rank.me == 0 {
            let data = rank.data(Way::Lent, 0);
            let panicked = catch_unwind(AssertUnwindSafe(|| {
                rank.endpoint.scope(|scope| {
                    std::mem::forget(rank.world.isend(1, 0, scope.lend(&data)));
                    rank.meet();
                    panic!("on purpose");
                })
            }));
            assert!(panicked.is_err());
        } else {
            rank.meet();
        }
        rank.meet();
        assert_eq!(rank.world.try_probe(0, 0).unwrap(), None);
        rank.meet();
    });
}

#[test]
fn a_scope_whose_drain_unwinds_still_ends_its_requests() {
    let [endpoint, _] = two_jobs_of_one();
    let (world, data) = (endpoint.world(), pattern(100_000, 0));
    // Nothing receives it, and a simulation panics at a wait that would never end.
    let stuck = || endpoint.scope(|scope| std::mem::forget(world.isend(0, 0, scope.lend(&data))));
    assert!(catch_unwind(AssertUnwindSafe(stuck)).is_err());
    assert_eq!(world.try_probe(0, 0).unwrap(), None);
}

#[test]
fn a_queue_and_its_endpoint_can_be_dropped_in_either_order() {
    for (endpoint, queue_first) in two_jobs_of_one().into_iter().zip([false, true]) {
        let data = Arc::<[u8]>::from(pattern(100_000, 0));
        let mut queue = CompletionQueue::new(&endpoint);
        queue.push(endpoint.world().isend(0, 0, data.clone()).unwrap(), 0);
        if queue_first {
            std::thread::spawn(|| drop(queue)).join().unwrap();
            assert_eq!(Arc::strong_count(&data), 2);
            assert!(endpoint.world().recv_vec::<u8>(0, 0).unwrap().0 == *data);
            endpoint.close().unwrap();
        } else {
            drop(endpoint);
            drop(queue);
        }
        assert_eq!(Arc::strong_count(&data), 1);
    }
}

#[test]
fn dropping_a_queue_cancels_its_receives() {
    Job::new(1).seeds(1).in_sim(|&Rank { endpoint, world, .. }| {
        CompletionQueue::new(endpoint).push(world.irecv(0, 0, vec![0u8]).unwrap(), 0);
        world.send(0, 0, &[1u8]).unwrap();
        assert_eq!(world.recv_vec::<u8>(0, 0).unwrap().0, [1]);
    });
}

#[test]
fn what_belongs_to_one_endpoint_is_refused_by_another() {
    let [ours, theirs] = two_jobs_of_one();
    assert_eq!(ours.comm(theirs.world().id()).unwrap_err().kind(), ErrorKind::Invalid);
    theirs.scope(|scope| {
        let refused = ours.world().isend(0, 0, scope.lend(&[1u8])).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::Invalid);
    });
    let mut mixed =
        Vec::from([&ours, &theirs].map(|each| each.world().irecv(0, 0, vec![0u8]).unwrap()));
    assert_eq!(tautline::wait_any(&mut mixed, ours.now()).unwrap_err().kind(), ErrorKind::Invalid);
    let mut queue = CompletionQueue::new(&ours);
    assert!(catch_unwind(AssertUnwindSafe(|| queue.push(mixed.remove(1), 0))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| queue.poll(&theirs).count())).is_err());
}
