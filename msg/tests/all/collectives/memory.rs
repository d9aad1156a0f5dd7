//! Collectives and communicators in a loop take a bounded amount of memory.

use tautline::{Comm, InPlace, Op, Reduction};

use crate::support::heap;
use crate::support::processes::Ranks;

const BUDGET_BYTES: usize = 64 << 10;

fn on_ranks(size: u32, body: impl FnOnce(Comm<'_>)) {
    let ranks = Ranks::new(size).env("TAUTLINE_TRANSPORT", "shm");
    ranks.watchdog(std::time::Duration::from_secs(900)).run(|| {
        let settings = tautline::Settings::from_env().unwrap().eager_budget_bytes(BUDGET_BYTES);
        let endpoint = tautline::Endpoint::join(&settings).unwrap();
        endpoint.world().alltoall(InPlace, &mut vec![0u8; size as usize]).unwrap();
        body(endpoint.world());
        endpoint.close().unwrap();
    });
}

/// Makes `calls` calls, and returns the heap's largest growth after any of them.
fn growth_bytes(calls: u64, mut call: impl FnMut(u64)) -> isize {
    let start = heap::live_bytes();
    let growth = |turn| {
        call(turn);
        heap::live_bytes() - start
    };
    (0..calls).map(growth).max().unwrap()
}

fn run_ahead(calls: u64) {
    on_ranks(2, |world| {
        let add = Reduction::new(u64::wrapping_add);
        // Rank 1 polls often, so it stores messages long before it needs them.
        let poll = || (world.rank() == 1).then(|| world.endpoint().progress());
        let broadcasts = growth_bytes(calls, |turn| {
            let mut data = [if world.rank() == 0 { turn } else { 0 }; 16];
            poll();
            world.broadcast(0, &mut data).unwrap();
            assert_eq!(data[15], turn);
        });
        let reduces = growth_bytes(calls, |turn| {
            let mut data = [turn];
            poll();
            world.reduce(1, InPlace, &mut data, &add).unwrap();
            assert_eq!(data[0], turn * (1 + world.rank() as u64));
        });
        assert!(broadcasts.max(reduces) < 3 * BUDGET_BYTES as isize, "{broadcasts}, {reduces}");
    });
}

#[test]
fn a_rank_that_runs_ahead_is_held_back() {
    run_ahead(30_000);
}

#[test]
#[ignore = "needs a minute in a debug build"]
fn a_rank_that_runs_ahead_is_held_back_for_a_million_calls() {
    run_ahead(1_000_000);
}

#[test]
fn small_collectives_stop_allocating() {
    on_ranks(3, |world| {
        let round = || {
            world.barrier().unwrap();
            world.allreduce(InPlace, &mut [1u64], Op::Max).unwrap();
            world.broadcast(1, &mut [1u64]).unwrap();
            world.allgather(InPlace, &mut [1u64; 3]).unwrap();
        };
        (0..200).for_each(|_| round());
        let before = heap::allocations();
        (0..1000).for_each(|_| round());
        // A queue may still grow when messages first arrive in some rare order, and a slow run
        // checks for stalls. An allocation in any of the calls would add a thousand.
        assert!(heap::allocations() - before < 500, "{}", heap::allocations() - before);
    });
}

#[test]
fn creating_and_freeing_leaks_nothing() {
    on_ranks(2, |world| {
        let other = 1 - world.rank();
        let cycle = |turn| {
            let comm = match turn % 3 {
                0 => world.duplicate().unwrap(),
                1 => world.split(Some(0), 0).unwrap().unwrap(),
                _ => world.create_among(&world.group().unwrap(), turn).unwrap(),
            };
            // This blocks for ever unless dropped messages return their budget.
            comm.send(other, 0, &[0u8; 1000]).unwrap();
            let unmatched = comm.issend(other, 0, vec![0u8; 10]).unwrap();
            comm.free().unwrap();
            unmatched.wait().unwrap_err();
        };
        growth_bytes(300, cycle);
        let growth = growth_bytes(6000, cycle);
        assert!(growth < 24_000, "{growth} bytes");
    });
}
