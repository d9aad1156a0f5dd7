//! Non-blocking collectives, and when the caller's own reductions run.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tautline::{
    Blocks, Comm, CompletionQueue, Deadline, Endpoint, ErrorKind, InPlace, Op, Reduction, Waited,
};

use super::results::{compose, numbers, prefixes};
use crate::support::everywhere::{everywhere, in_sim, simulated};

#[test]
fn many_collectives_can_be_open_at_once_and_end_in_any_order() {
    in_sim(3, 4, |endpoint| {
        let world = endpoint.world();
        let (me, ones) = (world.rank() as u64, [1; 3]);
        let (blocks, zeros, ramp) =
            (Blocks::packed(&ones), |len| vec![0u64; len], || vec![0, 1, 2]);
        let barrier = world.ibarrier().unwrap();
        let broadcast = world.ibroadcast(2, vec![me; 3000]).unwrap();
        let requests = [
            (world.iallreduce(vec![me; 5000], zeros(5000), Op::Sum), vec![3; 5000]),
            (world.ireduce(0, vec![me], zeros(1), Op::Max), vec![if me == 0 { 2 } else { 0 }]),
            (world.iscan(vec![1], zeros(1), Op::Sum), vec![me + 1]),
            (world.iexclusive_scan(vec![1], zeros(1), Op::Sum), vec![me]),
            (world.ireduce_scatter(ramp(), zeros(1), Op::Sum), vec![3 * me]),
            (world.ireduce_scatterv(ramp(), &ones, zeros(1), Op::Sum), vec![3 * me]),
            (world.igather(1, vec![me], zeros(3)), if me == 1 { ramp() } else { zeros(3) }),
            (
                world.igatherv(1, vec![me], zeros(3), blocks),
                if me == 1 { ramp() } else { zeros(3) },
            ),
            (world.iscatter(2, ramp(), zeros(1)), vec![me]),
            (world.iscatterv(2, ramp(), blocks, zeros(1)), vec![me]),
            (world.iallgather(vec![me], zeros(3)), ramp()),
            (world.iallgatherv(vec![me], zeros(3), blocks), ramp()),
            (world.ialltoall(ramp(), zeros(3)), vec![me; 3]),
            (world.ialltoallv(ramp(), blocks, zeros(3), blocks), vec![me; 3]),
        ];
        world.barrier().unwrap();
        for (index, (request, expected)) in requests.into_iter().enumerate().rev() {
            assert!(request.unwrap().wait().unwrap().0.1 == expected, "request {index}");
        }
        assert!(broadcast.wait().unwrap().0 == [2; 3000]);
        barrier.wait().unwrap();
    });
}

#[test]
fn a_reduction_runs_in_whichever_call_is_waiting() {
    let (op, total) = (Reduction::new(compose), prefixes(4, 70, compose).pop().unwrap());
    in_sim(4, 4, |endpoint| {
        let world = endpoint.world();
        let start = || world.iallreduce(InPlace, numbers(70, world.rank()), &op).unwrap();

        // Rank 0 sends only once it has a result that needs every rank's function.
        let request = start();
        if world.rank() > 0 {
            world.probe(0, 0).unwrap();
            world.recv::<u8>(0, 0, &mut []).unwrap();
        }
        assert_eq!(request.wait().unwrap().0.1, total);
        if world.rank() == 0 {
            (1..4).for_each(|to| world.send::<u8>(to, 0, &[]).unwrap());
        }

        let mut queue = CompletionQueue::new(endpoint);
        queue.push(start(), 0);
        assert_eq!(queue.wait(endpoint, Deadline::NEVER).next().unwrap().1.unwrap().0.1, total);

        let mut request = start();
        let tested = loop {
            match request.test() {
                Waited::Done(outcome) => break outcome.unwrap().0.1,
                Waited::Pending(again) | Waited::Interrupted(again, _) => request = again,
            }
        };
        assert_eq!(tested, total);

        let mut data = numbers(70, world.rank());
        endpoint.scope(|scope| {
            std::mem::forget(world.iallreduce(InPlace, scope.lend_mut(&mut data), &op).unwrap());
        });
        assert_eq!(data, total);

        // The other ranks drop this request, so closing must finish it.
        let request = start();
        if world.rank() == 0 {
            assert_eq!(request.wait().unwrap().0.1, total);
        }
    });
}

#[test]
fn a_reduction_and_its_destructor_may_call_the_endpoint() {
    thread_local!(static ENDPOINT: OnceCell<Rc<Endpoint>> = const { OnceCell::new() });
    struct Caller;
    impl Caller {
        fn call(&self) {
            ENDPOINT.with(|endpoint| endpoint.get().unwrap().progress());
        }
    }
    impl Drop for Caller {
        fn drop(&mut self) {
            self.call();
        }
    }

    crate::support::processes::Ranks::new(2).run(|| {
        let endpoint = Rc::new(tautline::init().unwrap());
        ENDPOINT.with(|cell| cell.set(endpoint.clone())).unwrap();
        let caller = Caller;
        let op = Reduction::new(move |a: u64, b| {
            caller.call();
            a + b
        });
        let request = endpoint.world().iallreduce(InPlace, vec![2u64], &op).unwrap();
        drop(op);
        assert_eq!(request.wait().unwrap().0.1, [4]);
        // Wait for the other rank, which could take an early exit for a failure.
        let other = 1 - endpoint.world().rank();
        let _ = endpoint.world().sendrecv::<u8, u8>((other, 0, &[]), (other, 0, &mut []));
    });
}

#[test]
fn a_panic_in_a_reduction_fails_its_collective_and_nothing_else() {
    in_sim(3, 4, |endpoint| {
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        let panics = world.rank() == 1;
        let op = Reduction::new(move |a: u64, b| {
            if panics { std::panic::resume_unwind(Box::new("as planned")) } else { a ^ b }
        });
        let error = comm.allreduce(InPlace, &mut vec![0u64; 4200], &op).unwrap_err();
        assert_eq!(error.kind(), if panics { ErrorKind::Local } else { ErrorKind::Abandoned });
        let mut sum = [1];
        world.allreduce(InPlace, &mut sum, Op::Sum).unwrap();
        assert_eq!(sum, [3]);
    });
}

/// Panics as it is dropped.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        std::panic::resume_unwind(Box::new("as planned"));
    }
}

#[test]
fn no_peer_writes_a_buffer_that_a_panicking_reduction_has_handed_back() {
    everywhere(4, |endpoint| {
        for nth in 0..4 {
            let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
            // Every rank's function runs at least once for each of its three peers.
            let (calls, panics) = (AtomicUsize::new(0), world.rank() == nth);
            let op = Reduction::<u64>::over_bytes(8, move |_, _| {
                if panics && calls.fetch_add(1, Ordering::Relaxed) == nth % 3 {
                    std::panic::resume_unwind(Box::new(Bomb));
                }
            });
            let mut data = vec![1u64; 20_000];
            let error = comm.allreduce(InPlace, &mut data, &op).unwrap_err();
            data.fill(7);
            assert_eq!(error.kind(), if panics { ErrorKind::Local } else { ErrorKind::Abandoned });
            assert_eq!(error.rank(), None);
            (0..2).for_each(|_| world.barrier().unwrap());
            assert!(data.iter().all(|&value| value == 7));
        }
    });
}

#[test]
fn a_panic_in_the_destructor_of_a_reduction_goes_no_further() {
    let armed = || {
        let bomb = Bomb;
        Reduction::new(move |a: u64, b| (&bomb, a + b).1)
    };
    in_sim(3, 4, |endpoint| {
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        // The endpoint drops the last reference, when a collective ends or fails, or on closing.
        let start = |comm: &Comm<'_>| drop(comm.iallreduce(InPlace, vec![1u64; 5000], &armed()));
        let request = world.iallreduce(InPlace, vec![1u64; 5000], &armed()).unwrap();
        assert!(request.wait().unwrap().0.1 == [3; 5000]);
        if world.rank() == 0 {
            (0..2).for_each(|_| start(&comm));
            comm.revoke().unwrap();
        }
        world.barrier().unwrap();
    });
    let (network, settings) = simulated(0);
    let ranks = tautline::sim::job(&network, 2, &settings).unwrap();
    let run = network.run_each(ranks, |rank, endpoint| {
        for _ in 0..2 * rank {
            drop(endpoint.world().iallreduce(InPlace, vec![1u64; 5000], &armed()));
        }
        let _ = endpoint.close_by(std::time::Duration::ZERO);
    });
    run.unwrap();
}
