//! Checks plans without running them, for more ranks and longer data than a test could move.

use std::collections::{HashMap, VecDeque};

use tautline_core::Result;

use super::*;
use crate::services::collective::blocks::Blocks;
use crate::services::collective::plan::{Area, Piece, Plan, Shape, Step};
use crate::services::collective::reduction::Order;

fn overlap(a: Piece, b: Piece) -> bool {
    a.area == b.area && a.offset.max(b.offset) < (a.offset + a.len).min(b.offset + b.len)
}

/// No step may touch what an open receive writes, or write what an open send reads.
fn check_memory(plan: &Plan) {
    let (mut sending, mut receiving) = (Vec::new(), Vec::new());
    for &step in plan.steps() {
        let (read, written) = match step {
            Step::Send(_, data) => (Some(data), None),
            Step::Receive(_, into) => (None, Some(into)),
            Step::Copy { from, into } | Step::Reduce { left: from, right: into } => {
                assert!(!overlap(from, into), "{step:?} overlaps itself");
                (Some(from), Some(into))
            }
            Step::AwaitReceives | Step::AwaitAll => (None, None),
        };
        let clashes = |open: &[Piece], piece| open.iter().any(|&open| overlap(open, piece));
        assert!(!read.into_iter().chain(written).any(|it| clashes(&receiving, it)), "{step:?}");
        assert!(
            !written.is_some_and(|it| it.area == Area::Input || clashes(&sending, it)),
            "{step:?}"
        );
        match step {
            Step::Send(_, data) => sending.push(data),
            Step::Receive(_, into) => receiving.push(into),
            Step::AwaitReceives => receiving.clear(),
            Step::AwaitAll => (sending, receiving) = Default::default(),
            _ => {}
        }
    }
}

/// Plays the plans with sends that end only once matched, and returns how many rounds that took.
fn check_matching(plans: &[Plan]) -> usize {
    // By sender and receiver: the lengths of unmatched sends, and those of unmatched receives.
    let mut unmatched = HashMap::<_, [VecDeque<usize>; 2]>::new();
    let mut open = vec![[0; 2]; plans.len()];
    let mut steps: Vec<_> = plans.iter().map(|plan| plan.steps().iter().peekable()).collect();
    for round in 0.. {
        for (rank, steps) in steps.iter_mut().enumerate() {
            while let Some(&step) = steps.next_if(|step| match step {
                Step::AwaitReceives => open[rank][1] == 0,
                Step::AwaitAll => open[rank] == [0, 0],
                _ => true,
            }) {
                let (pair, side, piece) = match step {
                    Step::Send(to, data) => ((rank, to as usize), 0, data),
                    Step::Receive(from, into) => ((from as usize, rank), 1, into),
                    _ => continue,
                };
                unmatched.entry(pair).or_default()[side].push_back(piece.len);
                open[rank][side] += 1;
            }
        }
        if unmatched.is_empty() {
            return round;
        }
        let mut matched = false;
        unmatched.retain(|&(from, to), [sends, receives]| {
            while !sends.is_empty() && !receives.is_empty() {
                assert_eq!(sends.pop_front(), receives.pop_front(), "from {from} to {to}");
                open[from][0] -= 1;
                open[to][1] -= 1;
                matched = true;
            }
            sends.len() + receives.len() > 0
        });
        assert!(matched, "deadlock: {unmatched:?}");
    }
    unreachable!()
}

struct Cost {
    rounds: usize,
    /// The most that any rank sends.
    sent_bytes: usize,
    scratch_bytes: usize,
}

/// `lens` are those of input and output. In place, the one buffer has the longer.
fn check(
    (size, order, in_place): (usize, Order, bool),
    lens: impl Fn(usize) -> (usize, usize),
    build: impl Fn(&mut Plan) -> Result<()>,
) -> Cost {
    let plan_for = |rank| {
        let (input, output) = lens(rank);
        let output = Piece::whole(Area::Output, if in_place { input.max(output) } else { output });
        let input = if in_place { output } else { Piece::whole(Area::Input, input) };
        let mut plan = Plan::default();
        plan.reset(Shape { rank, size, input, output, element_bytes: 12, order, one_host: false });
        build(&mut plan).unwrap();
        check_memory(&plan);
        plan
    };
    let plans: Vec<_> = (0..size).map(plan_for).collect();
    let sent = |step: &Step| if let Step::Send(_, data) = step { data.len } else { 0 };
    let most = |of: &dyn Fn(&Plan) -> usize| plans.iter().map(of).max().unwrap();
    Cost {
        rounds: check_matching(&plans),
        sent_bytes: most(&|plan| plan.steps().iter().map(sent).sum()),
        scratch_bytes: most(&|plan| plan.scratch_bytes()),
    }
}

#[test]
fn no_plan_races_with_itself_or_relies_on_buffering() {
    for size in (1..=10).chain([17, 35]) {
        for (len, in_place) in
            [0, 12, 1200, 48_012, 4_800_012].map(|len| [(len, false), (len, true)]).concat()
        {
            let (root, all, counts) = (size * 2 / 3, len * size, vec![len / 12; size]);
            let at_root = |rank| if rank == root { all } else { len };
            for order in [Order::Symmetric, Order::Commutative, Order::ByRank] {
                let terms = (size, order, in_place);
                check(terms, |_| (len, len), allreduce);
                check(terms, |_| (len, len), |plan| reduce(plan, root));
                check(terms, |_| (all, len), reduce_scatter);
            }
            let (terms, blocks) = ((size, Order::ByRank, in_place), Blocks::packed(&counts));
            check(terms, |_| (len, len), scan);
            check(terms, |_| (len, len), exclusive_scan);
            check(terms, |_| (len, len), |plan| broadcast(plan, root));
            check(terms, |rank| (len, at_root(rank)), |plan| gather(plan, root));
            check(terms, |rank| (at_root(rank), len), |plan| scatter(plan, root));
            check(terms, |_| (len, all), |plan| allgatherv(plan, blocks));
            check(terms, |_| (all, all), alltoall);
        }
    }
}

#[test]
fn small_data_takes_logarithmically_many_rounds() {
    for size in [64usize, 100] {
        let (terms, levels) =
            ((size, Order::ByRank, false), size.next_power_of_two().ilog2() as usize);
        let all = 12 * size;
        // A rank that serves several in turn counts a round for each.
        let serial = 2 * WIDE_FAN;
        assert!(check(terms, |_| (0, 0), allreduce).rounds <= levels + WIDE_FAN);
        assert!(check(terms, |_| (1200, 1200), allreduce).rounds <= levels + 1);
        assert!(check(terms, |_| (12, 12), |plan| reduce(plan, 7)).rounds <= levels + serial);
        assert!(check(terms, |_| (12, 12), |plan| broadcast(plan, 7)).rounds <= levels);
        assert!(check(terms, |_| (12, all), |plan| gather(plan, 7)).rounds <= levels);
        assert!(check(terms, |_| (all, 12), |plan| scatter(plan, 7)).rounds <= levels);
        assert!(check(terms, |_| (12, all), allgather).rounds <= levels);
        assert!(check(terms, |_| (all, all), alltoall).rounds <= levels);
        assert!(check(terms, |_| (12, 12), scan).rounds <= levels);
    }
}

#[test]
fn large_data_is_sent_at_most_twice_and_reduced_in_bounded_scratch() {
    let len = 60_000_000;
    for size in [2, 3, 8, 13] {
        for order in [Order::Symmetric, Order::ByRank] {
            let terms = (size, order, true);
            for cost in [
                check(terms, |_| (len, len), allreduce),
                check(terms, |_| (len, len), |plan| reduce(plan, 1)),
                check(terms, |_| (len, len), |plan| broadcast(plan, 1)),
                check(terms, |_| (len, len), scan),
            ] {
                assert!(
                    cost.sent_bytes <= 2 * len && cost.scratch_bytes <= 9 << 20,
                    "{size} ranks"
                );
            }
        }
    }
    assert_eq!(check((2, Order::Symmetric, false), |_| (len, len), allreduce).scratch_bytes, 0);
}
