//! A call that differs at one rank fails at each rank whose result it touches, in every algorithm.
//! A rank that is only slow causes no error.

use std::time::Duration;

use bytemuck::Pod;
use tautline::{Blocks, Comm, ErrorKind, InPlace, Op, Reduce, Reduction, Result, sim};

use crate::support::everywhere::{in_processes, in_sim, simulated};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Reduce,
    Allreduce,
    ReduceScatter,
    ReduceScatterv,
    Scan,
    ExclusiveScan,
}
use Kind::*;

const MOVING: [Kind; 9] =
    [Broadcast, Gather, Gatherv, Scatter, Scatterv, Allgather, Allgatherv, Alltoall, Alltoallv];
const REDUCING: [Kind; 6] = [Reduce, Allreduce, ReduceScatter, ReduceScatterv, Scan, ExclusiveScan];

impl Kind {
    /// Calls this collective with `count` elements in each block.
    fn call<T: Pod>(
        self,
        comm: &Comm<'_>,
        (root, count): (usize, usize),
        op: impl Reduce<T>,
    ) -> Result<()> {
        let counts = vec![count; comm.size()];
        let (one, blocks) = (|| vec![T::zeroed(); count], Blocks::packed(&counts));
        let all = || vec![T::zeroed(); count * comm.size()];
        match self {
            Broadcast => comm.broadcast(root, &mut one()),
            Gather => comm.gather(root, &one(), &mut all()),
            Gatherv => comm.gatherv(root, &one(), &mut all(), blocks),
            Scatter => comm.scatter(root, &all(), &mut one()),
            Scatterv => comm.scatterv(root, &all(), blocks, &mut one()),
            Allgather => comm.allgather(&one(), &mut all()),
            Allgatherv => comm.allgatherv(&one(), &mut all(), blocks),
            Alltoall => comm.alltoall(&all(), &mut all()),
            Alltoallv => comm.alltoallv(&all(), blocks, &mut all(), blocks),
            Reduce => comm.reduce(root, &one(), &mut one(), op),
            Allreduce => comm.allreduce(&one(), &mut one(), op),
            ReduceScatter => comm.reduce_scatter(&all(), &mut one(), op),
            ReduceScatterv => comm.reduce_scatterv(&all(), &counts, &mut one(), op),
            Scan => comm.scan(&one(), &mut one(), op),
            ExclusiveScan => comm.exclusive_scan(&one(), &mut one(), op),
        }
    }

    /// Whether the result of `rank` depends on a call that differs from its own.
    fn touches(self, rank: usize, odd: usize, root: usize) -> bool {
        match self {
            Broadcast | Scatter | Scatterv => rank != root && (rank == odd || root == odd),
            Gather | Gatherv | Reduce => rank == root,
            Scan | ExclusiveScan => rank >= odd.max(1),
            _ => true,
        }
    }
}

/// Runs a call on a new communicator, and checks that it or the next barrier gives `Mismatch`.
#[track_caller]
fn expect_mismatch(
    world: &Comm<'_>,
    is_touched: bool,
    case: impl std::fmt::Debug,
    call: impl FnOnce(&Comm<'_>) -> Result<()>,
) {
    let (comm, who) = (world.duplicate().unwrap(), (world.rank(), world.size()));
    let outcome = call(&comm);
    assert!(outcome.is_err() || !is_touched, "{case:?} succeeds at rank {who:?}");
    let next = comm.barrier().expect_err("no later collective succeeds");
    for error in outcome.err().into_iter().chain([next]) {
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, None), "{case:?}: {error}");
    }
    comm.free().unwrap();
}

/// Lets the first rank, the root (rank 1) and the last rank each make the call that differs.
fn for_each_odd_rank(
    world: &Comm<'_>,
    kind: Kind,
    case: &str,
    call: impl Fn(&Comm<'_>, bool) -> Result<()>,
) {
    for odd in std::collections::BTreeSet::from([0, 1, world.size() - 1]) {
        let is_touched = kind.touches(world.rank(), odd, 1);
        expect_mismatch(world, is_touched, (kind, case, odd), |it| call(it, it.rank() == odd));
    }
}

/// Pairs of lengths in `u64`s, around each length at which an algorithm changes.
const SMALL: [[usize; 2]; 5] = [[0, 1], [1, 2], [64, 65], [64, 128], [512, 513]];
const LARGE: [[usize; 2]; 4] = [[4096, 8192], [4096, 4097], [8192, 8193], [8200, 16400]];

fn lengths_differ(world: &Comm<'_>, kinds: &[Kind], pairs: &[[usize; 2]]) {
    let ordered = Reduction::<u64>::over_bytes(8, |_, _| ());
    for (&kind, &[less, more]) in kinds.iter().flat_map(|k| pairs.iter().map(move |p| (k, p))) {
        for counts in [[less, more], [more, less]] {
            let (case, count) = (format!("{counts:?}"), |odd| (1, counts[usize::from(odd)]));
            for_each_odd_rank(world, kind, &case, |it, odd| match counts[0] == less {
                true => kind.call::<u64>(it, count(odd), Op::Sum),
                false => kind.call(it, count(odd), &ordered),
            });
        }
    }
}

#[test]
fn small_lengths_that_differ() {
    for size in [2, 3, 9] {
        in_sim(size, 1, |it| {
            lengths_differ(&it.world(), &[&MOVING[..], &REDUCING].concat(), &SMALL)
        });
    }
}

#[test]
fn large_lengths_that_differ() {
    let whole = [Broadcast, Reduce, Allreduce, Scan];
    in_processes(2, |it| lengths_differ(&it.world(), &[Allreduce], &LARGE[..1]));
    in_sim(2, 1, |it| lengths_differ(&it.world(), &[&MOVING[..], &REDUCING].concat(), &LARGE[..1]));
    in_sim(5, 1, |it| lengths_differ(&it.world(), &whole, &LARGE));
}

#[test]
fn counts_that_differ_but_have_the_same_sum() {
    for size in [3, 4, 8] {
        in_sim(size, 2, |endpoint| {
            let world = endpoint.world();
            let mut counts = vec![2; size];
            if world.rank() == 0 {
                (counts[size - 2], counts[size - 1]) = (1, 3);
            }
            let all = || vec![0u32; 2 * size];
            expect_mismatch(&world, true, Allgatherv, |comm| {
                comm.allgatherv(InPlace, &mut all(), Blocks::packed(&counts))
            });
            expect_mismatch(&world, true, ReduceScatterv, |comm| {
                comm.reduce_scatterv(InPlace, &counts, &mut all(), Op::Sum)
            });
            expect_mismatch(&world, world.rank() == 0, Gatherv, |comm| {
                comm.gatherv(0, &[0; 2], &mut all(), Blocks::packed(&counts))
            });
        });
    }
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Point([f32; 2]);

#[test]
fn types_that_differ_but_take_as_many_bytes() {
    fn custom<T: Pod>(kind: Kind, comm: &Comm<'_>, bytes: usize) -> Result<()> {
        // The counts of this kind are in the reduction's elements.
        let element_bytes = if kind == ReduceScatterv { size_of::<T>() } else { 8 };
        kind.call(
            comm,
            (1, bytes / size_of::<T>()),
            &Reduction::<T>::over_bytes(element_bytes, |_, _| ()),
        )
    }
    for (size, bytes) in [(2, 8), (3, 8000), (11, 8), (5, 70_000)] {
        in_sim(size, 1, |endpoint| {
            let kinds = [&MOVING[..], &REDUCING].concat().into_iter();
            for kind in kinds.filter(|it| bytes < 70_000 || matches!(it, Broadcast | Allreduce)) {
                for odd_call in [custom::<f64>, custom::<u32>, custom::<Point>] {
                    for_each_odd_rank(&endpoint.world(), kind, "types", |comm, odd| {
                        if odd {
                            odd_call(kind, comm, bytes)
                        } else {
                            custom::<u64>(kind, comm, bytes)
                        }
                    });
                }
            }
        });
    }
}

#[test]
fn bytes_agree_with_any_type_but_do_not_hide_one_that_they_pass_on() {
    for size in [3, 11] {
        in_sim(size, 2, |endpoint| {
            let (world, rank) = (endpoint.world(), endpoint.world().rank());
            let call = |kind: Kind, comm: &Comm<'_>, which| match which {
                0 => kind.call(comm, (1, 16), &Reduction::new(|a: u64, _| a).in_bytes()),
                1 => kind.call(comm, (1, 2), &Reduction::new(|a: u64, _| a)),
                2 => kind.call(comm, (1, 1), &Reduction::<[usize; 2]>::over_bytes(8, |_, _| ())),
                _ => kind.call(comm, (1, 2), &Reduction::new(|a: f64, _| a)),
            };
            for kind in MOVING.into_iter().chain([Reduce, Allreduce, ReduceScatter, Scan]) {
                (0..3).for_each(|turn| call(kind, &world, (rank + turn) % 3).unwrap());
            }
            // All ranks between the two that have a type give bytes.
            let which = if rank == size - 1 { 3 } else { usize::from(rank == 1) };
            for kind in [Broadcast, Gather, Scatter, Allgather, Alltoall, Allreduce] {
                let is_touched = which > 0 && kind.touches(rank, size - 1, 1);
                expect_mismatch(&world, is_touched, kind, |comm| call(kind, comm, which));
            }
        });
    }
}

#[test]
fn reductions_that_differ() {
    let of = |element_bytes| Reduction::<u8>::over_bytes(element_bytes, |_, _| ());
    for (size, bytes) in [(2, 0), (2, 8), (9, 8), (3, 40_000)] {
        in_sim(size, 1, |endpoint| {
            for kind in REDUCING.into_iter().filter(|&kind| kind != ReduceScatterv) {
                let (world, shape) = (endpoint.world(), (1, bytes));
                for_each_odd_rank(&world, kind, "operations", |comm, odd| {
                    kind.call::<u8>(comm, shape, if odd { Op::Max } else { Op::Min })
                });
                for_each_odd_rank(&world, kind, "element sizes", |comm, odd| {
                    kind.call(comm, shape, &of(if odd { 4 } else { 8 }))
                });
                for_each_odd_rank(&world, kind, "orders", |comm, odd| {
                    kind.call(comm, shape, &if odd { of(8).commutative() } else { of(8) })
                });
            }
        });
    }
}

#[test]
fn roots_that_differ() {
    for (size, count) in [(2, 1), (3, 0), (9, 1), (5, 9000)] {
        in_sim(size, 1, |endpoint| {
            let (world, rank) = (endpoint.world(), endpoint.world().rank());
            for kind in [Broadcast, Gather, Gatherv, Scatter, Scatterv, Reduce] {
                for (odd, its_root) in [(0, 0), (1, 0), (size - 1, 0)] {
                    let root = if rank == odd { its_root } else { 1 };
                    let is_touched = match kind {
                        Gather | Gatherv | Reduce => rank == root,
                        _ => rank != root && (rank == odd || root == odd),
                    };
                    expect_mismatch(&world, is_touched, (kind, odd), |comm| {
                        kind.call::<u64>(comm, (root, count), Op::Sum)
                    });
                }
            }
        });
    }
}

#[test]
fn creations_that_differ() {
    in_sim(3, 2, |endpoint| {
        let (world, rank) = (endpoint.world(), endpoint.world().rank());
        expect_mismatch(&world, true, "the same messages", |comm| match rank {
            0 => comm.allreduce(InPlace, &mut [1u64], Op::Max),
            _ => comm.duplicate().map(drop),
        });
        expect_mismatch(&world, rank < 2, "groups", |comm| {
            let ranks = if rank == 0 { [0, 1] } else { [1, 0] };
            comm.create(&comm.group()?.include(&ranks)?).map(drop)
        });
    });
}

/// Rank 1 waits for a broadcast from rank 2, which makes other calls and sends only to rank 0.
fn wait_for_rank_2(expected: ErrorKind, calls: impl Fn(Comm<'_>)) {
    in_sim(3, 2, |endpoint| {
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        if world.rank() == 2 {
            calls(comm);
        } else if world.rank() == 1 {
            let error = comm.broadcast(2, &mut [0u8]).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (expected, None), "{error}");
        }
        world.barrier().unwrap();
    });
}

/// Makes more calls than a rank remembers.
fn run_far_ahead(comm: Comm<'_>) {
    (0..40).for_each(|_| _ = comm.igatherv(0, vec![], vec![0u8], Blocks::NONE).unwrap());
}

#[test]
fn a_rank_that_has_run_far_ahead_is_not_waited_for() {
    for has_open_call in [false, true] {
        wait_for_rank_2(ErrorKind::Mismatch, |comm| {
            let _open = has_open_call.then(|| comm.ibroadcast(0, vec![0u8]).unwrap());
            run_far_ahead(comm);
        });
    }
}

#[test]
fn a_rank_that_has_freed_with_a_call_open_still_compares_calls() {
    wait_for_rank_2(ErrorKind::Mismatch, |comm| {
        // This call never ends by itself, so it keeps the communicator.
        drop(comm.ibroadcast(0, vec![0u8]).unwrap());
        run_far_ahead(comm);
        comm.free().unwrap();
    });
}

#[test]
fn a_rank_that_has_freed_with_no_call_open_has_abandoned_the_collective() {
    wait_for_rank_2(ErrorKind::Abandoned, |comm| {
        comm.gatherv(0, &[], &mut [0u8], Blocks::NONE).unwrap();
        comm.free().unwrap();
    });
}

/// A call by one rank. If `odd`, it differs from that of the others.
type Call = fn(&Comm<'_>, bool) -> Result<()>;

const DISAGREEMENTS: [Call; 6] = [
    |comm, odd| match odd {
        true => comm.broadcast(0, &mut [1u64]),
        false => comm.allreduce(InPlace, &mut [1u64], Op::Sum),
    },
    |comm, odd| match odd {
        true => comm.allreduce(InPlace, &mut [1f64], Op::Sum),
        false => comm.allreduce(InPlace, &mut [1u64], Op::Sum),
    },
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
    in_processes(2, |endpoint| disagree(&endpoint.world(), DISAGREEMENTS[2]));
    for (size, call) in [2, 3, 11].into_iter().flat_map(|size| DISAGREEMENTS.map(|it| (size, it))) {
        in_sim(size, 2, |endpoint| disagree(&endpoint.world(), call));
    }
}

/// Calls every collective, with arguments that differ between the ranks as far as is allowed.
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
        run.unwrap();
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
    run.unwrap();
}
