//! Ranks that disagree on a collective get an error, and ranks that are only slow do not.

use std::time::Duration;

use tautline::sim;
use tautline::{Blocks, Comm, ErrorKind, InPlace, Op, Reduction, Result};

use crate::support::everywhere::{in_processes, in_sim, simulated};

/// A call by one rank. If `odd`, it differs from that of the others.
type Call = fn(&Comm<'_>, bool) -> Result<()>;

const DISAGREEMENTS: [Call; 8] = [
    |comm, odd| match odd {
        true => comm.broadcast(0, &mut [1u64]),
        false => comm.allreduce(InPlace, &mut [1u64], Op::Sum),
    },
    |comm, odd| comm.allreduce(InPlace, &mut [1u64], if odd { Op::Max } else { Op::Sum }),
    |comm, odd| match odd {
        true => comm.allreduce(InPlace, &mut [1f64], Op::Sum),
        false => comm.allreduce(InPlace, &mut [1u64], Op::Sum),
    },
    // Two roots, of which neither waits.
    |comm, odd| comm.broadcast(if odd { comm.rank() } else { 0 }, &mut [1u8]),
    // No root, so that no message is sent at all.
    |comm, odd| comm.broadcast(if odd { 0 } else { comm.size() - 1 }, &mut [1u8]),
    // Lengths that take different algorithms.
    |comm, odd| comm.allreduce(InPlace, &mut vec![1u64; if odd { 9000 } else { 1 }], Op::Sum),
    |comm, odd| if odd { Ok(()) } else { comm.scan(InPlace, &mut [1u64], Op::Sum) },
    |comm, odd| if odd { comm.split(Some(0), 0).map(drop) } else { comm.barrier() },
];

fn disagree(world: &Comm<'_>, call: Call) {
    let comm = world.duplicate().unwrap();
    // A rank that needs nothing from the odd one finds out in the next collective.
    let outcome = call(&comm, comm.rank() == comm.size() - 1).and_then(|()| comm.barrier());
    for error in [outcome.unwrap_err(), comm.barrier().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    }
    world.barrier().unwrap();
}

#[test]
fn every_rank_hears_that_one_has_made_another_call() {
    in_processes(2, |endpoint| disagree(&endpoint.world(), DISAGREEMENTS[4]));
    for (size, call) in [2, 3, 11].into_iter().flat_map(|size| DISAGREEMENTS.map(|it| (size, it))) {
        in_sim(size, 2, |endpoint| disagree(&endpoint.world(), call));
    }
}

/// Each in a way that differs between the ranks as far as it may.
fn every_collective(comm: &Comm<'_>, block: usize, pause: impl Fn()) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (one, counts) = (vec![1u32; block], Vec::from_iter((0..size).map(|rank| rank * block)));
    let (uneven, sum) = (vec![1u32; counts[rank]], Reduction::new(|a: u32, b| a + b));
    let (all, many) = (|| vec![1u32; size * block], || vec![1u32; counts.iter().sum()]);
    let (blocks, even) = (Blocks::packed(&counts), vec![counts[rank]; size]);
    let calls: [&dyn Fn() -> Result<()>; 16] = [
        &|| if rank == 0 { comm.barrier() } else { Ok(comm.ibarrier()?.wait().map(drop)?) },
        &|| match rank {
            0 => comm.broadcast(1, &mut vec![0u8; 4 * block]),
            _ => comm.broadcast(1, &mut one.clone()),
        },
        &|| {
            if rank == 1 {
                comm.gather(1, InPlace, &mut all())
            } else {
                comm.gather(1, &one, &mut [])
            }
        },
        &|| comm.gatherv(1, &uneven, &mut many(), blocks),
        &|| match rank {
            1 => comm.scatter(1, InPlace, &mut all()),
            _ => comm.scatter(1, &[], &mut one.clone()),
        },
        &|| comm.scatterv(1, &many(), blocks, &mut uneven.clone()),
        &|| {
            if rank == 0 {
                comm.allgather(InPlace, &mut all())
            } else {
                comm.allgather(&one, &mut all())
            }
        },
        &|| comm.allgatherv(&uneven, &mut many(), blocks),
        &|| comm.alltoall(&all(), &mut all()),
        &|| comm.alltoallv(&many(), blocks, &mut uneven.repeat(size), Blocks::packed(&even)),
        &|| match rank {
            1 => comm.reduce(1, InPlace, &mut one.clone(), &sum),
            _ => comm.reduce(1, &one, &mut [], &sum),
        },
        &|| comm.allreduce(&one, &mut one.clone(), Op::Sum),
        &|| match rank {
            0 => comm.reduce_scatter(InPlace, &mut all(), Op::Sum),
            _ => comm.reduce_scatter(&all(), &mut one.clone(), Op::Sum),
        },
        &|| comm.reduce_scatterv(&many(), &counts, &mut uneven.clone(), Op::Sum),
        &|| comm.scan(&one, &mut one.clone(), Op::Sum),
        &|| comm.exclusive_scan(&one, &mut one[..block * rank.min(1)].to_vec(), Op::Sum),
    ];
    calls.iter().try_for_each(|call| (pause(), call()).1)
}

#[test]
fn a_rank_that_is_late_for_every_collective_is_not_taken_to_disagree() {
    for (late, block) in (0..3).flat_map(|late| [(late, 1), (late, 2000)]) {
        let (network, settings) = simulated(late as u64);
        let ranks = sim::job(&network, 3, &settings).unwrap();
        let run = network.run_each(ranks, |rank, endpoint| {
            let pause = || {
                for _ in 0..if rank == late { 2 } else { 0 } {
                    network.sleep(Duration::from_secs(2));
                    endpoint.progress();
                }
            };
            every_collective(&endpoint.world(), block, pause).unwrap();
            endpoint.world().barrier().unwrap();
        });
        run.unwrap_or_else(|halt| panic!("{halt}"));
    }
}

#[test]
fn a_different_call_after_a_death_fails_for_the_death() {
    let (network, settings) = simulated(0);
    let ranks = sim::job(&network, 3, &settings).unwrap();
    network.inject(sim::When::After(Duration::from_secs(3)), sim::Fault::Kill(2));
    let run = network.run_each(ranks, |rank, endpoint| {
        let world = endpoint.world();
        // Rank 1 has stalled, and shown its call to rank 0, by the time of the death.
        let first = match rank {
            0 => world.recv::<u8>(2, 0, &mut []).map(drop),
            1 => world.broadcast(0, &mut [0u8]),
            _ => return drop(world.recv::<u8>(0, 0, &mut [])),
        };
        for error in [first.unwrap_err(), world.barrier().unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::RankFailed, "{error}");
        }
    });
    run.unwrap_or_else(|halt| panic!("{halt}"));
}
