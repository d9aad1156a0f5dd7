//! Each collective gives what a naive computation gives.

use std::ops::Range;

use tautline::{Blocks, Comm, Datatype, InPlace, Op, Reduce, Reduction, reduce_local, sim};

use crate::support::everywhere::{in_processes, in_sim, simulated};

/// The initial value of outputs, which shows whether a collective wrote them.
const UNSET: u64 = 0xdead_beef;

/// Numbers that differ by position and by `salt`.
pub fn numbers(len: usize, salt: usize) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(salt as u64);
    (0..len).map(|_| rng.u64(..) | 1 << 32).collect()
}

/// Composes two maps x -> ax + b, which is associative and not commutative.
pub fn compose(left: u64, right: u64) -> u64 {
    let [(a, b), (c, d)] = [left, right].map(|map| ((map >> 32) as u32, map as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// For each rank, the fold of its numbers with those of all lower ranks.
pub fn prefixes(size: usize, len: usize, f: fn(u64, u64) -> u64) -> Vec<Vec<u64>> {
    let mut all = vec![numbers(len, 0)];
    for rank in 1..size {
        all.push(all[rank - 1].iter().zip(numbers(len, rank)).map(|(&a, b)| f(a, b)).collect());
    }
    all
}

/// Runs a collective out of place, or in place on `start`, and returns the output.
macro_rules! call {
    ($in_place:expr, $input:expr, $len:expr, $start:expr, |$from:ident, $into:ident| $call:expr) => {{
        let mut output = if $in_place { $start } else { vec![UNSET; $len] };
        let $into = &mut output[..];
        if $in_place {
            let $from = InPlace;
            $call.unwrap();
        } else {
            let $from = &$input[..];
            $call.unwrap();
        }
        output
    }};
}

/// Counts of up to twice `len`, some of them zero.
fn uneven(size: usize, len: usize, salt: usize) -> Vec<usize> {
    (0..size).map(|rank| (rank + salt) % 3 * len).collect()
}

/// Displacements in reverse rank order with gaps, and the length of their buffer.
fn reversed(counts: &[usize]) -> (Vec<usize>, usize) {
    let after = |rank: usize| counts[rank..].iter().map(|count| count + 1).sum();
    ((1..=counts.len()).map(after).collect(), after(0))
}

/// A buffer in which these ranks' blocks are filled in.
fn laid_out(counts: &[usize], ranks: Range<usize>, salt: impl Fn(usize) -> usize) -> Vec<u64> {
    let (at, len) = reversed(counts);
    let mut buffer = vec![UNSET; len];
    for rank in ranks {
        buffer[at[rank]..][..counts[rank]].copy_from_slice(&numbers(counts[rank], salt(rank)));
    }
    buffer
}

fn check_reductions(comm: Comm<'_>, root: usize, op: impl Reduce<u64> + Copy, folds: &[Vec<u64>]) {
    let (rank, size, total) = (comm.rank(), comm.size(), folds.last().unwrap());
    let (len, mine) = (total.len(), numbers(total.len(), comm.rank()));
    // Ranks need not agree on working in place.
    for in_place in [rank % 3 == 0, rank % 3 != 0] {
        let untouched = if in_place { mine.clone() } else { vec![UNSET; len] };
        let got = call!(in_place, mine, len, mine.clone(), |i, o| comm.allreduce(i, o, op));
        assert!(got == *total, "allreduce of {len}");
        let got = call!(in_place, mine, len, mine.clone(), |i, o| comm.reduce(root, i, o, op));
        assert!(got == *if rank == root { total } else { &untouched }, "reduce of {len}");
        let got = call!(in_place, mine, len, mine.clone(), |i, o| comm.scan(i, o, op));
        assert!(got == folds[rank], "scan of {len}");
        let got = call!(in_place, mine, len, mine.clone(), |i, o| comm.exclusive_scan(i, o, op));
        assert!(got == *if rank > 0 { &folds[rank - 1] } else { &untouched }, "exscan of {len}");

        let each = len / size;
        let input = &mine[..each * size];
        let got =
            call!(in_place, input, each, input.to_vec(), |i, o| comm.reduce_scatter(i, o, op));
        assert!(got[..each] == total[rank * each..][..each], "reduce-scatter of {len}");
        let counts = uneven(size, each, 0);
        let (input, own) = (&mine[..counts.iter().sum()], counts[rank]);
        let got = call!(in_place, input, own, input.to_vec(), |i, o| comm
            .reduce_scatterv(i, &counts, o, op));
        assert!(got[..own] == total[counts[..rank].iter().sum()..][..own], "varying of {len}");
    }
}

fn check_equal_blocks(comm: Comm<'_>, root: usize, len: usize) {
    let (rank, size, mine) = (comm.rank(), comm.size(), numbers(len, comm.rank()));
    let joined = |salt: &dyn Fn(usize) -> usize| -> Vec<u64> {
        (0..size).map(|rank| numbers(len, salt(rank))).collect::<Vec<_>>().concat()
    };
    let (all, is_root) = (joined(&|rank| rank), rank == root);
    let (sent, received) = (joined(&|to| rank * size + to), joined(&|from| from * size + rank));
    let mut placed = vec![UNSET; all.len()];
    placed[rank * len..][..len].copy_from_slice(&mine);

    let mut data = if is_root { all.clone() } else { placed.clone() };
    comm.broadcast(root, &mut data).unwrap();
    assert!(data == all, "broadcast of {}", all.len());
    for in_place in [rank % 3 == 0, rank % 3 != 0] {
        let (room, start) = if is_root { (all.len(), &placed) } else { (0, &mine) };
        let got = call!(in_place, mine, room, start.clone(), |i, o| comm.gather(root, i, o));
        assert!(!is_root || got == all, "gather of {len}");
        let (input, start) = (&all[..room], if is_root { all.clone() } else { vec![UNSET; len] });
        let got = call!(in_place, input, len, start, |i, o| comm.scatter(root, i, o));
        assert!(got == *if in_place && is_root { &all } else { &mine }, "scatter of {len}");
        let got = call!(in_place, mine, all.len(), placed.clone(), |i, o| comm.allgather(i, o));
        assert!(got == all, "allgather of {len}");
        let got = call!(in_place, sent, all.len(), sent.clone(), |i, o| comm.alltoall(i, o));
        assert!(got == received, "alltoall of {len}");
    }
}

fn check_varying_blocks(comm: Comm<'_>, root: usize, len: usize) {
    let (rank, size, is_root) = (comm.rank(), comm.size(), comm.rank() == root);
    let counts = uneven(size, len, 1);
    let (at, room) = reversed(&counts);
    let (blocks, mine) = (Blocks::new(&counts, &at), numbers(counts[rank], rank));
    let [all, placed] =
        [0..size, rank..rank + 1].map(|ranks| laid_out(&counts, ranks, |rank| rank));
    let roots = if is_root { blocks } else { Blocks::NONE };
    let pair_counts = uneven(size, len, rank);
    let pair_at = reversed(&pair_counts).0;
    let pairs = Blocks::new(&pair_counts, &pair_at);
    let sent = laid_out(&pair_counts, 0..size, |to| rank * size + to);
    for in_place in [rank % 3 == 0, rank % 3 != 0] {
        let start = if is_root { &placed } else { &mine };
        let got =
            call!(in_place, mine, room, start.clone(), |i, o| comm.gatherv(root, i, o, roots));
        assert!(!is_root || got == all, "gatherv of {len}");
        let start = if is_root { all.clone() } else { vec![UNSET; mine.len()] };
        let got = call!(in_place, all, mine.len(), start, |i, o| comm.scatterv(root, i, roots, o));
        assert!(got == *if in_place && is_root { &all } else { &mine }, "scatterv of {len}");
        let got = call!(in_place, mine, room, placed.clone(), |i, o| comm.allgatherv(i, o, blocks));
        assert!(got == all, "allgatherv of {len}");
        let got = call!(in_place, sent, sent.len(), sent.clone(), |i, o| comm
            .alltoallv(i, pairs, o, pairs));
        assert!(got == laid_out(&pair_counts, 0..size, |from| from * size + rank), "alltoallv");
    }
    // Each rank lays its output out as it likes.
    let packed: Vec<_> = (0..size).flat_map(|rank| numbers(counts[rank], rank)).collect();
    let (blocks, all) =
        if rank % 2 == 0 { (Blocks::packed(&counts), packed) } else { (blocks, all) };
    let mut got = vec![UNSET; all.len()];
    comm.allgatherv(&mine, &mut got, blocks).unwrap();
    assert!(got == all, "packed allgatherv of {len}");
}

/// Every kind of reduction on `len` elements, as the body of a job.
fn reductions(size: usize, root: usize, len: usize) -> impl Fn(Comm<'_>) {
    let (sums, maps) = (prefixes(size, len, u64::wrapping_add), prefixes(size, len, compose));
    let (add, composed) =
        (Reduction::new(u64::wrapping_add).commutative(), Reduction::new(compose));
    move |comm| {
        if size.is_multiple_of(3) {
            check_reductions(comm, root, &add, &sums);
        } else {
            check_reductions(comm, root, Op::Sum, &sums);
        }
        check_reductions(comm, root, &composed, &maps);
    }
}

fn in_sim_seeded(size: usize, seed: usize, body: impl Fn(Comm<'_>)) {
    let (network, settings) = simulated(seed as u64);
    let ranks = sim::job(&network, size, &settings).unwrap();
    let run = network.run_each(ranks, |_, endpoint| {
        body(endpoint.world());
        endpoint.close().unwrap();
    });
    run.unwrap_or_else(|halt| panic!("{size} ranks: {halt}"));
}

#[test]
fn small_reductions_are_right_for_1_to_17_ranks() {
    for size in 1..=17 {
        for (turn, len) in [0, size + 1, 67].into_iter().enumerate() {
            in_sim_seeded(
                size,
                size + turn,
                reductions(size, (size * turn / 2).min(size - 1), len),
            );
        }
    }
}

#[test]
fn large_reductions_are_right() {
    for (size, len) in
        [(1, 4099), (2, 4099), (3, 4101), (4, 8195), (5, 4097), (6, 4103), (11, 5639)]
    {
        in_sim_seeded(size, size, reductions(size, size / 2, len));
    }
}

#[test]
fn small_blocks_arrive_for_1_to_17_ranks() {
    for size in 1..=17 {
        for (turn, len) in [0, 3, 65].into_iter().enumerate() {
            let root = (size * turn / 2).min(size - 1);
            in_sim_seeded(size, size + turn, |comm| {
                check_equal_blocks(comm, root, len);
                if len == 3 {
                    check_varying_blocks(comm, root, len);
                }
            });
        }
    }
}

#[test]
fn large_blocks_arrive() {
    for (size, len) in [(1, 9001), (2, 4099), (3, 2999), (5, 1709), (6, 1511), (9, 977)] {
        in_sim_seeded(size, size, |comm| {
            check_equal_blocks(comm, size / 2, len);
            check_varying_blocks(comm, size - 1, len);
        });
    }
}

#[test]
fn every_rank_can_be_the_root() {
    for size in [3, 7, 10] {
        let (op, total) = (Reduction::new(compose), prefixes(size, 65, compose).pop().unwrap());
        in_sim_seeded(size, size, |comm| {
            for (root, len) in (0..size).flat_map(|root| [(root, 1), (root, 65)]) {
                let mut data = numbers(len, comm.rank());
                comm.reduce(root, InPlace, &mut data, &op).unwrap();
                comm.broadcast(root, &mut data).unwrap();
                assert_eq!(data, total[..len]);
                let mut all = vec![0; len * size];
                comm.gather(root, &numbers(len, comm.rank()), &mut all).unwrap();
                comm.scatter(root, &all, &mut data).unwrap();
                assert_eq!(data, numbers(len, comm.rank()));
            }
        });
    }
}

fn check_all(comm: Comm<'_>) {
    for len in [3, 4101] {
        reductions(comm.size(), 1, len)(comm);
        check_equal_blocks(comm, 1, len);
        check_varying_blocks(comm, 0, len);
    }
}

#[test]
fn all_are_right_on_real_transports() {
    in_processes(3, |endpoint| check_all(endpoint.world()));
}

#[test]
#[ignore = "needs an RDMA device"]
fn all_are_right_on_verbs() {
    crate::support::processes::Ranks::new(3).env("TAUTLINE_TRANSPORT", "verbs").run(|| {
        let endpoint = tautline::init().unwrap();
        check_all(endpoint.world());
        endpoint.close().unwrap();
    });
}

#[test]
fn data_of_several_segments_is_reduced_whole() {
    // Few, long elements keep this quick. Only the last word of each is reduced.
    const WORDS: usize = 513;
    let (size, count) = (3, 1100);
    let op = Reduction::over_bytes(8 * WORDS, |left, right| {
        let (left, right) = (bytemuck::cast_slice(left), bytemuck::cast_slice_mut(right));
        for (left, right) in left.chunks(WORDS).zip(right.chunks_mut(WORDS)) {
            right[WORDS - 1] = compose(left[WORDS - 1], right[WORDS - 1]);
        }
    });
    let folds = prefixes(size, count, compose);
    in_processes(size, |endpoint| {
        let world = endpoint.world();
        let mut input = vec![0; WORDS * count];
        let ends = input.iter_mut().skip(WORDS - 1).step_by(WORDS);
        ends.zip(numbers(count, world.rank())).for_each(|(end, value)| *end = value);
        let ends =
            |data: Vec<u64>| data.into_iter().skip(WORDS - 1).step_by(WORDS).collect::<Vec<_>>();
        let [mut all, mut rooted, mut scanned] = [(); 3].map(|()| vec![0; input.len()]);
        world.allreduce(&input, &mut all, &op).unwrap();
        world.reduce(1, &input, &mut rooted, &op).unwrap();
        world.scan(&input, &mut scanned, &op).unwrap();
        assert!(world.rank() != 1 || ends(rooted) == folds[size - 1]);
        assert!(ends(all) == folds[size - 1] && ends(scanned) == folds[world.rank()]);
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_come() {
    for size in 1..=17 {
        let (network, settings) = simulated(size as u64);
        let arrived = std::cell::Cell::new(0);
        let run =
            network.run_each(sim::job(&network, size, &settings).unwrap(), |rank, endpoint| {
                for late in 0..size {
                    if rank == late {
                        network.sleep(std::time::Duration::from_millis(10));
                    }
                    arrived.set(arrived.get() + 1);
                    endpoint.world().barrier().unwrap();
                    assert!(arrived.get() >= (late + 1) * size);
                }
            });
        run.unwrap();
    }
}

#[test]
fn allreduce_gives_every_rank_the_same_bits() {
    let sum = Reduction::new(|a: f64, b| a + b).commutative();
    for (size, len) in [(2, 40), (7, 40), (12, 40), (12, 200), (5, 4200)] {
        in_sim(size, 1, |endpoint| {
            let world = endpoint.world();
            let value = |(at, bits): (usize, u64)| match at % 4 {
                0 => f64::from_bits(bits | f64::NAN.to_bits()),
                1 => f64::from_bits(bits & 1 << 63),
                _ => (bits as f64).powi(bits as i32 % 3),
            };
            let mine: Vec<_> =
                numbers(len, world.rank()).into_iter().enumerate().map(value).collect();
            let mut ours = vec![0.0; 5 * len];
            let (custom, built_in) = ours.split_at_mut(len);
            world.allreduce(&mine, custom, &sum).unwrap();
            for (op, into) in
                [Op::Sum, Op::Product, Op::Min, Op::Max].into_iter().zip(built_in.chunks_mut(len))
            {
                world.allreduce(&mine, into, op).unwrap();
            }
            let ours: Vec<_> = ours.into_iter().map(f64::to_bits).collect();
            let mut first = ours.clone();
            world.broadcast(0, &mut first).unwrap();
            assert!(ours == first);
        });
    }
}

#[test]
fn built_in_operations_are_right_for_every_type_and_alignment() {
    macro_rules! check {
        ($type:ty, $datatype:expr, $values:expr, $($op:ident: $f:expr),+) => {$({
            let values: [$type; 6] = $values;
            let f: fn($type, $type) -> $type = $f;
            let (left, right): (Vec<_>, Vec<_>) =
                (0..77).map(|at| (values[at % 6], values[at / 6 % 6])).unzip();
            let expected: Vec<_> = left.iter().zip(&right).map(|(&a, &b)| f(a, b)).collect();
            let [left, mut right, expected] = [left, right, expected]
                .map(|data| [&[0u8], bytemuck::cast_slice(&data)].concat());
            reduce_local(&left[1..], &mut right[1..], (Op::$op, $datatype)).unwrap();
            assert_eq!(right, expected, "{:?} of {:?}", Op::$op, $datatype);
        })+};
    }
    macro_rules! integers {
        ($($type:ty: $name:ident),+) => {$(
            check!($type, Datatype::$name, [0, 1, 6, 85, <$type>::MAX, <$type>::MIN],
                Sum: <$type>::wrapping_add, Product: <$type>::wrapping_mul,
                Min: Ord::min, Max: Ord::max,
                LogicalAnd: |a, b| (a != 0 && b != 0).into(),
                LogicalOr: |a, b| (a != 0 || b != 0).into(),
                LogicalXor: |a, b| ((a == 0) != (b == 0)).into(),
                BitAnd: |a, b| a & b, BitOr: |a, b| a | b, BitXor: |a, b| a ^ b);
        )+};
    }
    macro_rules! floats {
        ($($type:ty: $name:ident),+) => {$({
            fn unless_nan(a: $type, b: $type, value: $type) -> $type {
                if a.is_nan() || b.is_nan() || value.is_nan() { <$type>::NAN } else { value }
            }
            check!($type, Datatype::$name, [0.0, -0.0, 1.5, -7.25, <$type>::INFINITY, -<$type>::NAN],
                Sum: |a, b| unless_nan(a, b, a + b), Product: |a, b| unless_nan(a, b, a * b),
                Min: |a, b| unless_nan(a, b, std::cmp::min_by(a, b, <$type>::total_cmp)),
                Max: |a, b| unless_nan(a, b, std::cmp::max_by(a, b, <$type>::total_cmp)));
        })+};
    }
    integers!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
    floats!(f32: F32, f64: F64);
}

#[test]
fn a_cached_plan_is_reused_only_for_the_same_call() {
    let body = |endpoint: &tautline::Endpoint| {
        let world = endpoint.world();
        let (rank, alone) = (world.rank() as u64, world.split(Some(world.rank() as u64), 0));
        let alone = alone.unwrap().unwrap();
        // Each call differs from the last in one thing, and is then repeated.
        let calls = [
            (world, 2, Op::Sum, false, 3),
            (world, 3, Op::Sum, false, 3),
            (world, 3, Op::Max, false, 2),
            (world, 3, Op::Max, true, 2),
            (alone, 3, Op::Max, true, rank),
        ];
        for (comm, len, op, in_place, result) in calls.into_iter().flat_map(|call| [call; 2]) {
            let (input, mut output) =
                (vec![rank; len], vec![if in_place { rank } else { UNSET }; len]);
            match in_place {
                true => comm.allreduce(InPlace, &mut output, op).unwrap(),
                false => comm.allreduce(&input, &mut output, op).unwrap(),
            }
            assert_eq!(output, vec![result; len]);
        }
        alone.free().unwrap();
        let refused = alone.allreduce(InPlace, &mut [0u64; 3], Op::Max).unwrap_err();
        assert_eq!(refused.kind(), tautline::ErrorKind::Invalid);
    };
    in_processes(3, body);
    in_sim(3, 2, body);
}
