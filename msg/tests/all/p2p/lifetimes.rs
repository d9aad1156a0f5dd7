//! Drops, leaks and panics leave no request on memory that is gone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tautline::{Any, CompletionQueue, Endpoint, ErrorKind, sim};

use super::{Job, Protocol, Rank};
use crate::support::everywhere::{pattern, simulated};
use crate::support::heap;
use crate::support::processes::Ranks;

fn two_jobs_of_one() -> [Endpoint; 2] {
    let (network, settings) = simulated(0);
    [(); 2].map(|()| sim::job(&network, 1, &settings).unwrap().remove(0))
}

#[test]
fn a_dropped_send_keeps_its_buffer_until_it_ends_and_a_dropped_receive_takes_nothing() {
    Job::new(2).everywhere(|rank| {
        if rank.me == 1 {
            drop(rank.world.irecv(0, 0, vec![0u8; 8]).unwrap());
            rank.sync();
            rank.expect(Protocol::Read, 0, 0, 0);
            return rank.sync();
        }
        let data = Arc::<[u8]>::from(rank.data(Protocol::Read, 0));
        let held = Arc::downgrade(&data);
        rank.world.send::<u8>(1, 1, &[]).unwrap();
        drop(rank.world.isend(1, 0, data).unwrap());
        assert_eq!(held.strong_count(), 1);
        (0..2).for_each(|_| rank.sync());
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
            rank.sync();
            (0..2).for_each(|_| rank.expect(Protocol::Read, 0, 0, 0));
            rank.sync();
            return (0..2).for_each(|_| world.send(0, 0, &[1u8]).unwrap());
        }
        let (mut data, mut into) = (rank.data(Protocol::Read, 0), [[0u8]; 2]);
        endpoint.scope(|scope| {
            let [first, second] = &mut into;
            let (mut sends, mut receives) =
                (CompletionQueue::new(endpoint), CompletionQueue::new(endpoint));
            std::mem::forget(world.isend(1, 0, scope.lend(&data)));
            std::mem::forget(world.irecv(1, 0, scope.lend_mut(first)));
            sends.push(world.isend(1, 0, scope.lend(&data)).unwrap(), 0);
            receives.push(world.irecv(1, 0, scope.lend_mut(second)).unwrap(), 0);
            std::mem::forget((sends, receives));
            rank.sync();
        });
        data.fill(0);
        rank.sync();
        (0..2).for_each(|_| assert_eq!(world.recv_vec::<u8>(1, 0).unwrap().0, [1]));
        assert_eq!(into, [[0]; 2]);
    });
}

#[test]
fn a_panic_in_a_scope_takes_its_sends_back() {
    Job::new(2).in_processes(|rank| {
        if rank.me == 0 {
            let data = rank.data(Protocol::Read, 0);
            let panicked = catch_unwind(AssertUnwindSafe(|| {
                rank.endpoint.scope(|scope| {
                    std::mem::forget(rank.world.isend(1, 0, scope.lend(&data)));
                    rank.sync();
                    panic!("on purpose");
                })
            }));
            assert!(panicked.is_err());
        } else {
            rank.sync();
        }
        rank.sync();
        assert_eq!(rank.world.try_probe(0, 0).unwrap(), None);
        rank.sync();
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
fn dropping_a_queue_frees_the_buffers_of_requests_that_have_ended() {
    Job::new(1).seeds(1).in_sim(|&Rank { endpoint, world, .. }| {
        let (data, mut queue) = (Arc::<[u8]>::from([1]), CompletionQueue::new(endpoint));
        queue.push(world.issend(0, 0, data.clone()).unwrap(), 0);
        world.recv_vec::<u8>(0, 0).unwrap();
        assert!(endpoint.pending_sends().is_empty());
        drop(queue);
        endpoint.progress();
        assert_eq!(Arc::strong_count(&data), 1);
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

/// Each function starts a receive from rank 0 with tag 0, makes some progress, and drops it.
const WAYS_TO_DROP: [fn(&Rank<'_>, usize, usize); 5] = [
    |rank, len, rounds| {
        let _receive = rank.world.irecv(0, 0, vec![0u8; len]).unwrap();
        progress(rank, rounds);
    },
    |rank, len, rounds| {
        let mut queue = CompletionQueue::new(rank.endpoint);
        for _ in 0..2 {
            queue.push(rank.world.irecv(Any, 0, vec![0u8; len]).unwrap(), 0);
        }
        progress(rank, rounds);
    },
    |rank, len, rounds| {
        let mut into = vec![0u8; len];
        rank.endpoint.scope(|scope| {
            let _receive = rank.world.irecv(0, 0, scope.lend_mut(&mut into)).unwrap();
            progress(rank, rounds);
        });
        into.fill(0xff);
    },
    |rank, len, rounds| {
        // The second is dropped first.
        let _first = rank.world.irecv(0, 0, vec![0u8; len]).unwrap();
        let _second = rank.world.irecv(0, 0, vec![0u8; len]).unwrap();
        progress(rank, rounds);
    },
    |rank, len, rounds| {
        let _receive = rank.world.mprobe(0, 0).unwrap().irecv(vec![0u8; len]).unwrap();
        progress(rank, rounds);
    },
];

fn progress(rank: &Rank<'_>, rounds: usize) {
    for _ in 0..rounds {
        rank.pause(Duration::from_micros(5));
        rank.endpoint.progress();
    }
}

#[test]
fn a_message_that_no_caller_was_given_goes_back_in_its_place() {
    Job::new(2).seeds(8).everywhere(|rank| {
        for protocol in Protocol::ALL {
            let moments = [(false, 0), (false, 2), (false, 30), (true, 0), (true, 1), (true, 30)];
            for (drop_receive, (has_arrived, rounds)) in
                WAYS_TO_DROP.into_iter().flat_map(|it| moments.map(|moment| (it, moment)))
            {
                for len in [0, 50, rank.len(protocol)] {
                    rank.sync();
                    if rank.me == 0 {
                        let protocols = [protocol, Protocol::Eager, Protocol::Eager];
                        let sends = [0, 1, 2].map(|salt| rank.start(protocols[salt], 1, 0, salt));
                        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
                        continue;
                    }
                    if has_arrived {
                        rank.world.probe(0, 0).unwrap();
                    }
                    drop_receive(rank, len, rounds);
                    rank.expect(protocol, 0, 0, 0);
                    (1..3).for_each(|salt| rank.expect(Protocol::Eager, 0, 0, salt));
                }
            }
        }
    });
}

#[test]
fn a_receive_that_is_waiting_gets_the_message_of_a_dropped_receive() {
    Job::new(1).seeds(1).in_sim(|&Rank { world, .. }| {
        let [first, second] = [(); 2].map(|()| world.irecv(0, 0, vec![0u8]).unwrap());
        world.send(0, 0, &[1u8]).unwrap();
        assert!(first.is_done() && !second.is_done());
        drop(first);
        assert_eq!(second.wait().unwrap().0, [1]);
        assert_eq!(world.try_probe(Any, Any).unwrap(), None);
    });
}

#[test]
fn what_is_kept_for_receives_that_are_too_short_is_bounded() {
    const LEN: usize = 24 << 20;
    Ranks::new(2).run(|| {
        let endpoint = tautline::init().unwrap();
        let (world, before) = (endpoint.world(), heap::live_bytes());
        if world.rank() == 0 {
            let data = vec![1u8; LEN];
            return (0..8).for_each(|_| world.send(1, 0, &data).unwrap());
        }
        let receives = [(); 8].map(|()| world.irecv(0, 0, vec![0u8; 8]).unwrap());
        while !receives.iter().all(|receive| receive.is_done()) {
            endpoint.wait_for_progress(tautline::Deadline::NEVER);
        }
        assert!(heap::live_bytes() - before < 65 << 20);
        drop(receives);
        let mut data = vec![0u8; LEN];
        let kinds = [(); 8].map(|()| world.recv(0, 0, &mut data).err().map(|error| error.kind()));
        assert_eq!(kinds[..2], [None; 2]);
        assert_eq!(kinds[2..], [Some(ErrorKind::Abandoned); 6]);
    });
}

#[test]
fn a_message_in_foreign_memory_counts_as_given() {
    Job::new(1).seeds(1).in_sim(|&Rank { world, .. }| {
        let mut into = 0u8;
        // SAFETY: the receive has ended before the byte is read.
        let receive = world.irecv(0, 0, unsafe { tautline::Foreign::new(&raw mut into, 1) });
        world.send(0, 0, &[1u8]).unwrap();
        drop(receive);
        assert_eq!((into, world.try_probe(Any, Any).unwrap()), (1, None));
    });
}

#[test]
fn a_message_that_goes_back_is_dropped_with_its_communicator() {
    Job::new(1).seeds(1).in_sim(|&Rank { world, .. }| {
        for revoke in [false, true] {
            let comm = world.duplicate().unwrap();
            let [early, late] = [(); 2].map(|()| comm.irecv(0, 0, vec![0u8]).unwrap());
            (0..2).for_each(|_| comm.send(0, 0, &[1u8]).unwrap());
            drop(early);
            if revoke { comm.revoke() } else { comm.free() }.unwrap();
            drop(late);
            let kind = if revoke { ErrorKind::Revoked } else { ErrorKind::Invalid };
            assert_eq!(comm.try_probe(0, 0).unwrap_err().kind(), kind);
        }
    });
}

#[test]
fn a_dropped_receive_whose_sender_dies_leaves_no_silent_gap() {
    for (seed, dropped_first) in (0..8).flat_map(|seed| [(seed, false), (seed, true)]) {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |_, endpoint| {
            let rank = Rank::new(&endpoint, Some(&network));
            rank.sync();
            if rank.me == 0 {
                let _large = rank.start(Protocol::Streamed, 1, 0, 0);
                rank.world.send(1, 0, &[1u8]).unwrap();
                rank.pause(Duration::from_secs(1));
                return network.inject(sim::When::Now, sim::Fault::Kill(0));
            }
            rank.pause(Duration::from_millis(500));
            let mut receive = rank.world.irecv(0, 0, vec![0u8; rank.len(Protocol::Streamed)]).ok();
            rank.world.probe(0, 0).unwrap();
            drop(receive.take_if(|_| dropped_first));
            endpoint.wait_failure(Duration::from_secs(600)).unwrap();
            drop(receive);
            assert_eq!(rank.world.recv_vec::<u8>(0, 0).unwrap_err().kind(), ErrorKind::RankFailed);
            assert_eq!(rank.world.recv_vec::<u8>(0, 0).unwrap().0, [1]);
        });
        run.unwrap();
    }
}

#[test]
fn a_matched_receive_that_times_out_has_no_effect() {
    Job::new(2).seeds(8).everywhere(|rank| {
        for protocol in [Protocol::Read, Protocol::Streamed] {
            rank.sync();
            if rank.me == 0 {
                let send = rank.start(protocol, 1, 0, 0);
                rank.world.send(1, 0, &rank.data(Protocol::Eager, 1)).unwrap();
                rank.pause(Duration::from_millis(300));
                send.wait().unwrap();
                continue;
            }
            let data = loop {
                let mut into = vec![0u8; rank.len(protocol)];
                match rank.world.within(Duration::from_millis(1)).recv(0, 0, &mut into) {
                    Ok(_) => break into,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}"),
                }
            };
            assert!(data == rank.data(protocol, 0));
            rank.expect(Protocol::Eager, 0, 0, 1);
        }
    });
}

#[test]
fn a_deadline_whose_conversion_panics_leaves_requests_and_messages_whole() {
    struct Bomb;

    impl From<Bomb> for tautline::Deadline {
        fn from(_: Bomb) -> Self {
            panic!("on purpose")
        }
    }

    type Wait = fn(&Rank<'_>, tautline::Request<'_, Vec<u8>>);
    let waits: [Wait; 4] = [
        |_, receive| drop(receive.wait_until(Bomb)),
        |_, receive| drop(tautline::wait_any(&mut vec![receive], Bomb)),
        |_, receive| drop(tautline::wait_all(&mut vec![receive], Bomb)),
        |rank, receive| {
            let mut queue = CompletionQueue::new(rank.endpoint);
            queue.push(receive, 0);
            queue.wait(rank.endpoint, Bomb).for_each(drop);
        },
    ];
    Job::new(2).in_processes(|rank| {
        for (wait, protocol) in
            waits.into_iter().flat_map(|wait| Protocol::ALL.map(|protocol| (wait, protocol)))
        {
            if rank.me == 0 {
                rank.start(protocol, 1, 0, 0).wait().unwrap();
                continue;
            }
            rank.world.probe(0, 0).unwrap();
            let receive = rank.world.irecv(0, 0, vec![0u8; rank.len(protocol)]).unwrap();
            assert!(catch_unwind(AssertUnwindSafe(|| wait(rank, receive))).is_err());
            rank.expect(protocol, 0, 0, 0);
        }
    });
}

#[test]
fn a_panic_in_a_scope_takes_its_receives_out_of_the_senders_reach() {
    Job::new(2).in_processes(|rank| {
        for protocol in Protocol::ALL {
            if rank.me == 0 {
                rank.start(protocol, 1, 0, 0).wait().unwrap();
                continue;
            }
            rank.world.probe(0, 0).unwrap();
            let mut into = vec![0u8; rank.len(protocol)];
            let panicked = catch_unwind(AssertUnwindSafe(|| {
                rank.endpoint.scope(|scope| {
                    let _receive = rank.world.irecv(0, 0, scope.lend_mut(&mut into)).unwrap();
                    panic!("on purpose");
                })
            }));
            into.fill(0xff);
            rank.expect(protocol, 0, 0, 0);
            assert!(panicked.is_err() && into.iter().all(|&byte| byte == 0xff));
        }
    });
}
