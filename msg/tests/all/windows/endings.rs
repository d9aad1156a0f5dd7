//! Windows that are dropped, leaked, revoked or lose a member: nobody hangs, and no link breaks.

use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Comm, ErrorKind, Lock, Op, Result};

use super::{Rank, in_seeds};
use crate::support::everywhere::simulated;
use crate::support::processes::{Ranks, crash};
use crate::support::simulated::{quiet_job, serve_for};

scenarios! {
    a_dropped_window_serves_on_but_fails_a_fence: [2],
    a_leaked_lock_breaks_the_window_for_its_waiters: [3],
    a_window_outlives_its_communicator: [2],
    revoking_ends_every_wait_and_breaks_no_link: [3, 5],
    one_ranks_failure_to_allocate_reaches_all: [3],
}

fn a_dropped_window_serves_on_but_fails_a_fence(&Rank { world, .. }: &Rank<'_>) {
    let window = world.create_window(vec![9u64]).unwrap();
    if world.rank() == 0 {
        drop(window);
        world.barrier().unwrap();
        world.barrier().unwrap();
    } else {
        world.barrier().unwrap();
        let mut value = [0];
        window.lock(0, Lock::Exclusive).unwrap().get(0, 0, &mut value).unwrap();
        assert_eq!(value, [9]);
        world.barrier().unwrap();
        let error = window.fence().unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Abandoned, Some(0)));
        assert_eq!(window.free().unwrap_err().buffer, [9]);
    }
    world.barrier().unwrap();
}

/// Rank 0 drops the window, and the others enter a fence, each after so many seconds. Returns the
/// rank that the errors of ranks 1 and 2 name.
fn ranks_named_after_a_drop(seconds: [u64; 3]) -> [Option<usize>; 2] {
    let (network, ranks) = quiet_job(3, Default::default());
    let run = network.run_each(ranks, |rank, endpoint| {
        let window = endpoint.world().create_window(vec![9u64]).unwrap();
        serve_for(&endpoint, Duration::from_secs(seconds[rank]));
        let error = (rank > 0).then(|| window.fence().map(drop).unwrap_err());
        drop(window);
        serve_for(&endpoint, Duration::from_secs(10));
        error.inspect(|error| assert_eq!(error.kind(), ErrorKind::Abandoned))?.rank()
    });
    let named = run.unwrap();
    [1, 2].map(|rank| named[rank].unwrap())
}

#[test]
fn a_fence_that_waits_for_the_rank_that_drops_the_window_names_that_rank() {
    assert_eq!(ranks_named_after_a_drop([2, 1, 1]), [Some(0), Some(0)]);
}

/// A rank that gives up is not to blame, so its peers' errors name nobody.
#[test]
fn a_fence_that_begins_after_another_rank_has_given_the_window_up_names_nobody() {
    assert_eq!(ranks_named_after_a_drop([1, 2, 3]), [Some(0), None]);
}

fn a_leaked_lock_breaks_the_window_for_its_waiters(&Rank { world, .. }: &Rank<'_>) {
    with_failing_free(world, |window| {
        if world.rank() == 0 {
            std::mem::forget(window.lock(1, Lock::Exclusive).unwrap());
        }
        world.barrier().unwrap();
        if world.rank() != 0 {
            assert_eq!(window.lock(1, Lock::Shared).unwrap_err().kind(), ErrorKind::Abandoned);
        }
    });
    world.barrier().unwrap();
}

fn with_failing_free(comm: Comm<'_>, body: impl FnOnce(&tautline::Window<'_, u64>)) {
    let window = comm.allocate_window(1).unwrap();
    body(&window);
    window.free().unwrap_err();
}

fn a_window_outlives_its_communicator(&Rank { world, .. }: &Rank<'_>) {
    let comm = world.duplicate().unwrap();
    let window = comm.create_window(vec![0u8]).unwrap();
    comm.free().unwrap();
    assert_eq!(window.raw().group().unwrap().rank(), Some(world.rank()));
    window.fence().unwrap().put(1 - world.rank(), 0, &[1]).unwrap();
    assert_eq!(window.free().unwrap(), [1]);
    // Closing the endpoint must cope with a leaked window.
    std::mem::forget(world.create_window(vec![0u8; 8]).unwrap());
}

fn one_ranks_failure_to_allocate_reaches_all(&Rank { world, .. }: &Rank<'_>) {
    let len = if world.rank() == 1 { usize::MAX } else { 1 };
    let error = world.allocate_window::<u64>(len).unwrap_err();
    assert_eq!(
        (error.kind(), error.rank()),
        if world.rank() == 1 {
            (ErrorKind::OutOfMemory, None)
        } else {
            (ErrorKind::Abandoned, Some(1))
        }
    );
    world.allocate_window::<u64>(1).unwrap().free().unwrap();
}

/// Goes through every kind of epoch and access until something fails.
fn use_until_error(comm: Comm<'_>) -> tautline::Error {
    let (rank, size) = (comm.rank(), comm.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let round = || -> Result<()> {
        let window = comm.create_window(vec![0u64; 1200])?;
        let epochs = || {
            let epoch = window.fence()?;
            drop(epoch.iput(next, 0, vec![1; 1200])?);
            drop(epoch.iget(previous, 0, vec![0; 1200])?);
            epoch.close()?;
            let exposure = window.post(&[previous])?;
            window.start(&[next])?.put(next, 0, &[2])?;
            exposure.wait()?;
            let epoch = window.lock(0, Lock::Exclusive)?;
            epoch.fetch_and_op(0, 1, 3, Op::Product)?;
            epoch.close()
        };
        let outcome = epochs();
        outcome.and(window.free().map(drop).map_err(Into::into))
    };
    std::iter::repeat_with(round).find_map(Result::err).unwrap()
}

#[test]
fn a_death_at_any_moment_ends_every_wait() {
    for seed in 0..240 {
        let (network, settings) = simulated(seed);
        let size = 2 + seed as usize / 4 % 3;
        let (victim, ranks) =
            (seed as usize / 12 % size, sim::job(&network, size, &settings).unwrap());
        network.inject(When::After(Duration::from_micros(seed * 23)), Fault::Kill(victim));
        let run = network.run_each(ranks, |rank, endpoint| {
            let error = use_until_error(endpoint.world());
            if rank != victim {
                assert_eq!(error.kind(), ErrorKind::RankFailed, "seed {seed}: {error}");
            }
        });
        run.unwrap();
    }
}

#[test]
fn a_dead_lock_holder_frees_its_waiters() {
    Ranks::new(3).expect_death(2).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        with_failing_free(world, |window| {
            if world.rank() == 2 {
                let _held = window.lock(0, Lock::Exclusive).unwrap();
                (0..2).for_each(|to| world.ssend(to, 0, &[0u8]).unwrap());
                crash();
            }
            world.recv(2, 0, &mut [0u8]).unwrap();
            let error = window.lock(0, Lock::Shared).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(2)));
        });
    });
}

#[test]
fn a_rank_that_leaves_without_freeing_fails_the_others() {
    in_seeds(4, 8, |&Rank { world, .. }| {
        let window = world.create_window(vec![0u64]).unwrap();
        if world.rank() == 0 {
            return std::mem::forget(window);
        }
        assert_eq!(window.fence().unwrap_err().kind(), ErrorKind::RankFailed);
        window.free().unwrap_err();
    });
}

#[test]
fn freeing_is_not_mistaken_for_a_fence() {
    in_seeds(3, 8, |&Rank { world, .. }| {
        with_failing_free(world, |window| {
            if world.rank() == 1 {
                assert_eq!(window.fence().unwrap_err().kind(), ErrorKind::Abandoned);
            }
        });
    });
}

/// Rank 0 revokes while the others are somewhere in an epoch of each kind.
fn revoking_ends_every_wait_and_breaks_no_link(rank: &Rank<'_>) {
    let world = rank.world;
    for waits_in in 0..5 {
        let comm = world.duplicate().unwrap();
        let window = comm.allocate_window::<u64>(1200).unwrap();
        if world.rank() == 0 {
            let held = window.lock(1, Lock::Exclusive).unwrap();
            world.barrier().unwrap();
            rank.sleep_briefly();
            comm.revoke().unwrap();
            assert_eq!(held.close().unwrap_err().kind(), ErrorKind::Revoked);
        } else {
            world.barrier().unwrap();
            let outcome = match waits_in {
                0 => window.fence().map(drop),
                1 => window.start(&[0]).map(drop),
                2 => window.post(&[0]).and_then(|exposure| exposure.wait()),
                3 => window.lock(1, Lock::Shared).map(drop),
                _ => window.lock(0, Lock::Shared).and_then(|epoch| {
                    loop {
                        drop(epoch.iput(0, 0, vec![1; 1200])?);
                        epoch.flush()?;
                    }
                }),
            };
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Revoked);
        }
        assert_eq!(window.free().unwrap_err().error.kind(), ErrorKind::Revoked);
        comm.free().unwrap();
    }
    world.barrier().unwrap();
}

#[test]
fn freeing_a_dropped_window_returns_only_once_no_peer_can_reach_it() {
    let has_let_go = std::cell::Cell::new(false);
    in_seeds(2, 4, |rank| {
        let window = rank.world.create_window(vec![0u64]).unwrap();
        if rank.world.rank() == 0 {
            let raw = window.raw();
            drop(window);
            assert_eq!(raw.free().unwrap_err().kind(), ErrorKind::Invalid);
            assert!(has_let_go.take());
        } else {
            rank.sleep_briefly();
            window.lock(0, Lock::Shared).unwrap().put(0, 0, &[1]).unwrap();
            has_let_go.set(true);
        }
    });
}

#[test]
fn dropped_accesses_make_room_for_one_that_is_retried() {
    for (network, settings) in (0..4).map(simulated) {
        let ranks = sim::job(&network, 2, &settings.max_requests(8)).unwrap();
        super::in_network(&network, ranks, |rank| {
            let window = rank.world.create_window(vec![0u64]).unwrap();
            let epoch = window.fence().unwrap();
            for _ in 0..40 {
                let attempt = |_| {
                    let refused = epoch.iget(1 - rank.world.rank(), 0, vec![0]).err();
                    let Some(refused) = refused else { return true };
                    assert_eq!(refused.error.kind(), ErrorKind::Retry);
                    rank.sleep_briefly();
                    false
                };
                assert!((0..100).any(attempt), "no retry ever succeeds");
            }
            epoch.close().unwrap();
            window.free().unwrap();
        });
    }
}
