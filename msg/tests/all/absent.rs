//! `absent_ranks` names exactly the ranks that hold up a collective, an agreement or an epoch.

use std::time::Duration;

use tautline::sim::Network;
use tautline::{Cancelled, Cause, Comm, Deadline, Endpoint, ErrorKind, Lock, Waited, Window};

use crate::faults::simulate;
use crate::recovery::sum;
use crate::support::processes::Ranks;
use crate::support::simulated::SECOND;

const HANG: Duration = Duration::from_secs(8);

/// Runs a job without faults under each kind of simulated network.
fn job(size: usize, body: impl Fn(&Network, &Endpoint)) {
    for seed in 0..4 {
        simulate(seed, size, &body);
    }
}

/// Makes progress for a while without ever waiting in the library.
fn poll_for(network: &Network, endpoint: &Endpoint, time: Duration) {
    for _ in 0..time.as_millis() / 10 {
        endpoint.progress();
        network.sleep(SECOND / 100);
    }
}

/// Runs `body` with each kind of hang: a rank that makes no call, and a rank that only polls.
fn each_hang(body: impl Fn(&dyn Fn(&Network, &Endpoint))) {
    body(&|network, _| network.sleep(HANG));
    body(&|network, endpoint| poll_for(network, endpoint, HANG));
}

#[track_caller]
fn assert_absent(comm: &Comm<'_>, expected: &[usize]) {
    let start = comm.endpoint().now();
    assert_eq!(comm.absent_ranks(SECOND).unwrap(), expected, "at rank {}", comm.rank());
    let limit = if expected.is_empty() { SECOND / 2 } else { SECOND + SECOND / 100 };
    assert!(comm.endpoint().now() - start < limit);
}

#[test]
fn every_rank_names_the_same_ones_after_a_timeout() {
    // Most ranks have no link to the two that hang.
    each_hang(|hang| {
        job(13, |network, endpoint| {
            let world = endpoint.world();
            if [2, 9].contains(&world.rank()) {
                return hang(network, endpoint);
            }
            sum(&world.within(SECOND), 1).unwrap_err();
            // A later collective fails at once, and is not the one that was stalled.
            world.barrier().unwrap_err();
            assert_absent(&world, &[2, 9]);
            poll_for(network, endpoint, 2 * SECOND);
        });
    });
}

#[test]
fn a_rank_that_waits_for_something_else_or_has_finished_is_not_named() {
    each_hang(|hang| {
        job(5, |network, endpoint| {
            let world = endpoint.world();
            let gather = || world.igather(0, vec![0u8], vec![0u8; 5]).unwrap();
            match world.rank() {
                0 => {
                    let _open = (gather(), world.ibarrier().unwrap());
                    assert_absent(&world, &[2]);
                    world.revoke().unwrap();
                }
                1 => drop(world.recv::<u8>(2, 0, &mut []).unwrap_err()),
                2 => hang(network, endpoint),
                _ => {
                    let _open = gather();
                    poll_for(network, endpoint, 2 * SECOND);
                }
            }
        });
    });
}

#[test]
fn the_call_returns_as_soon_as_a_late_rank_has_entered() {
    job(4, |network, endpoint| {
        let world = endpoint.world();
        if world.rank() == 2 {
            poll_for(network, endpoint, SECOND / 5);
        }
        let barrier = world.ibarrier().unwrap();
        if world.rank() == 0 {
            assert_absent(&world, &[]);
        }
        poll_for(network, endpoint, SECOND);
        barrier.wait().unwrap();
    });
}

#[test]
fn evicting_the_rank_that_is_named_ends_an_agreement() {
    each_hang(|hang| {
        job(6, |network, endpoint| {
            let world = endpoint.world();
            world.barrier().unwrap();
            if world.rank() == 3 {
                return hang(network, endpoint);
            }
            let agreement = world.iagree(vec![1u64]).unwrap();
            if world.rank() == 5 {
                // Rank 3 would confirm while it is still blocked in the barrier.
                poll_for(network, endpoint, SECOND / 10);
                assert_absent(&world, &[3]);
                world.evict(3).unwrap();
                assert_absent(&world, &[]);
            } else if world.rank() == 1 {
                poll_for(network, endpoint, 2 * SECOND);
            }
            assert_eq!(agreement.wait().unwrap_err().error.rank(), Some(3));
        });
    });
}

#[test]
fn a_creation_among_some_ranks_names_only_those() {
    each_hang(|hang| {
        job(5, |network, endpoint| {
            let world = endpoint.world();
            if world.rank() >= 2 {
                return hang(network, endpoint);
            }
            let group = world.group().unwrap().include(&[0, 1, 2]).unwrap();
            world.within(SECOND).create_among(&group, 7).unwrap_err();
            assert_absent(&world, &[2]);
            poll_for(network, endpoint, 2 * SECOND);
        });
    });
}

#[test]
fn the_request_can_be_cancelled_and_its_questions_hold_up_no_close() {
    job(13, |network, endpoint| {
        let world = endpoint.world();
        if world.rank() != 0 {
            network.sleep(HANG);
            let event = endpoint.wait_failure(SECOND);
            return assert!(event.is_none(), "{event:?}");
        }
        let refused = world.iabsent_ranks(SECOND, vec![0; 12]).unwrap_err();
        assert_eq!(refused.error.kind(), ErrorKind::Invalid);
        let (flags, _) = world.iabsent_ranks(SECOND, vec![7; 13]).unwrap().wait().unwrap();
        assert_eq!((flags[0], &flags[1..]), (0, &[1; 12][..]));
        let endless = world.iabsent_ranks(Deadline::NEVER, flags).unwrap();
        let Waited::Pending(endless) = endless.wait_until(SECOND) else { panic!("all confirmed") };
        let Cancelled::Won(flags) = endless.cancel() else { panic!("it had ended") };
        drop(world.iabsent_ranks(Deadline::NEVER, flags).unwrap());
    });
}

#[test]
fn a_rank_that_was_away_itself_blames_nobody() {
    job(8, |network, endpoint| {
        let world = endpoint.world();
        if world.rank() == 0 {
            let search = world.iabsent_ranks(SECOND, vec![1; 8]).unwrap();
            network.sleep(2 * SECOND);
            assert_eq!(search.wait().unwrap().0, [0; 8]);
        }
        world.barrier().unwrap();
    });
}

/// Rank 2 of four hangs after `prepare`, and rank 0 must name it after `stall`.
fn in_window(prepare: impl Fn(&Window<'_, u64>), stall: impl Fn(usize, &Window<'_, u64>)) {
    each_hang(|hang| {
        job(4, |network, endpoint| {
            let world = endpoint.world();
            let mut window = world.allocate_window::<u64>(1).unwrap();
            if world.rank() == 2 {
                prepare(&window);
            }
            world.barrier().unwrap();
            if world.rank() == 2 {
                return hang(network, endpoint);
            }
            window.set_deadline(SECOND);
            stall(world.rank(), &window);
            if world.rank() == 0 {
                assert_eq!(window.absent_ranks(SECOND).unwrap(), [2]);
            }
            poll_for(network, endpoint, 3 * SECOND);
        });
    });
}

#[test]
fn a_fence_names_the_rank_that_has_not_entered_it() {
    in_window(|_| {}, |_, window| assert!(window.fence().is_err()));
}

#[test]
fn a_fence_that_stalls_in_its_flush_names_all_that_have_not_entered_it() {
    job(4, |network, endpoint| {
        let world = endpoint.world();
        let mut window = world.create_window(vec![0u64]).unwrap();
        window.set_deadline(SECOND);
        let epoch = window.fence().unwrap();
        if world.rank() >= 2 {
            return (std::mem::forget(epoch), network.sleep(HANG)).1;
        }
        network.sleep(SECOND / 10);
        epoch.put(3, 0, &[1]).unwrap();
        epoch.close().unwrap_err();
        assert_eq!(window.absent_ranks(SECOND).unwrap(), [2, 3]);
        poll_for(network, endpoint, 3 * SECOND);
    });
}

#[test]
fn an_answer_to_an_earlier_search_counts_for_the_next() {
    job(2, |network, endpoint| {
        let world = endpoint.world();
        world.barrier().unwrap();
        if world.rank() == 1 {
            network.sleep(3 * SECOND);
            poll_for(network, endpoint, SECOND / 100);
            return network.sleep(HANG);
        }
        network.sleep(SECOND / 10);
        assert_eq!(world.absent_ranks(SECOND).unwrap(), [1]);
        assert_eq!(world.absent_ranks(4 * SECOND).unwrap(), []);
    });
}

#[test]
fn a_start_names_the_target_that_has_not_posted() {
    let stall = |rank, window: &Window<'_, u64>| match rank {
        0 => assert!(window.start(&[1, 2, 3]).is_err()),
        _ => window.raw().post(&[0]).unwrap(),
    };
    in_window(|_| {}, stall);
}

#[test]
fn an_exposure_names_the_origin_that_has_not_completed() {
    let stall = |rank, window: &Window<'_, u64>| match rank {
        0 => assert!(window.post(&[1, 2]).unwrap().wait().is_err()),
        1 => window.start(&[0]).unwrap().close().unwrap(),
        _ => {}
    };
    in_window(|_| {}, stall);
}

#[test]
fn a_lock_names_the_rank_that_holds_it() {
    let stall = |rank, window: &Window<'_, u64>| {
        assert!(rank != 0 || window.lock(1, Lock::Shared).is_err())
    };
    in_window(|window| window.raw().lock(1, Lock::Exclusive).unwrap(), stall);
}

#[test]
fn real_ranks_find_a_hung_one_evict_it_and_go_on() {
    Ranks::new(4).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        if world.rank() == 2 {
            while endpoint.poll_failure().is_none_or(|event| event.rank != 2) {
                std::thread::sleep(SECOND / 100);
            }
            return;
        }
        sum(&world.within(SECOND / 10), 1).unwrap_err();
        if world.rank() == 0 {
            assert_eq!(world.absent_ranks(2 * SECOND).unwrap(), [2]);
            world.evict(2).unwrap();
        }
        let event = endpoint.wait_failure(Deadline::NEVER).unwrap();
        // The evicted rank hangs up on the others, who may see that before rank 0's notice.
        let saw_hang_up = world.rank() != 0 && event.cause == Cause::Unreachable;
        assert!(event.rank == 2 && (event.cause == Cause::Evicted || saw_hang_up), "{event}");
        assert_eq!(sum(&world.shrink().unwrap(), world.rank()).unwrap(), 4);
    });
}
