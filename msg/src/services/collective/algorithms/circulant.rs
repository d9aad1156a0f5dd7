//! Reduce-scatter and allgather in which each rank moves every block but one exactly once, in
//! ⌈log₂ n⌉ rounds for any n (Träff, "Optimal, Non-pipelined Reduce-scatter and Allreduce
//! Algorithms", 2024).
//!
//! A rank starts with all blocks, in ring order from its own. In each round of a reduce-scatter it
//! sends the further half to the rank that owns the first block of that half. An allgather runs the
//! same rounds backwards.

use std::ops::Range;

use crate::services::collective::blocks::Cuts;
use crate::services::collective::plan::{Piece, Plan};

/// For each round, how many blocks a rank keeps and how many it hands on.
fn rounds(size: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    (0..size.next_power_of_two().ilog2()).map(move |round| {
        let before = size.div_ceil(1 << round);
        (before.div_ceil(2), before / 2)
    })
}

/// The byte ranges of `count` blocks from block `first` on: two if the blocks wrap around.
fn runs(
    cuts: &Cuts,
    size: usize,
    first: usize,
    count: usize,
) -> impl Iterator<Item = Range<usize>> {
    let (first, end) = (first % size, first % size + count);
    let ranks = [first..end.min(size), 0..end.saturating_sub(size)];
    ranks.into_iter().filter(|ranks| !ranks.is_empty()).map(|ranks| cuts.of(ranks))
}

/// Leaves this rank's block of the result in `work`, which is as long as `input` and may be it.
/// The reduction must be commutative. Sends of the other blocks may still be open afterwards.
pub(super) fn reduce_scatter(plan: &mut Plan, cuts: &Cuts, input: Piece, work: Piece) {
    let (rank, size) = (plan.shape.rank, plan.shape.size);
    if size == 1 {
        return plan.copy(input, work);
    }
    let (mut source, mut spare) = (input, None);
    for (kept, handed) in rounds(size) {
        let (to, from) = ((rank + kept) % size, (rank + size - kept) % size);
        runs(cuts, size, to, handed).for_each(|run| plan.send(to, source.part(run)));
        let mine = || runs(cuts, size, rank, handed);
        if source == work {
            // Later rounds receive less, so they can reuse this scratch.
            let len = mine().map(|run| run.len()).sum();
            let spare = *spare.get_or_insert_with(|| plan.scratch(len));
            let pairs = || {
                mine().scan(0, |end, run| {
                    *end += run.len();
                    Some((spare.part(*end - run.len()..*end), work.part(run)))
                })
            };
            pairs().for_each(|(theirs, _)| plan.receive(from, theirs));
            plan.await_receives();
            pairs().for_each(|(theirs, ours)| plan.reduce(theirs, ours));
        } else {
            mine().for_each(|run| plan.receive(from, work.part(run)));
            runs(cuts, size, rank + handed, kept - handed)
                .for_each(|run| plan.copy(input.part(run.clone()), work.part(run)));
            plan.await_receives();
            mine().for_each(|run| plan.reduce(input.part(run.clone()), work.part(run)));
            source = work;
        }
    }
}

/// Fills `all`, given this rank's block in `own`. The rank `complete` has all blocks already.
pub(super) fn allgather(
    plan: &mut Plan,
    cuts: &Cuts,
    own: Piece,
    all: Piece,
    complete: Option<usize>,
) {
    let (rank, size) = (plan.shape.rank, plan.shape.size);
    if size == 1 {
        return plan.copy(own, all);
    }
    for (held, passed) in rounds(size).rev() {
        let (to, from) = ((rank + size - held) % size, (rank + held) % size);
        if complete != Some(to) {
            for run in runs(cuts, size, rank, passed) {
                plan.send(to, if held == 1 { own } else { all.part(run) });
            }
        }
        if complete != Some(rank) {
            runs(cuts, size, from, passed).for_each(|run| plan.receive(from, all.part(run)));
        }
        if held == 1 {
            plan.copy(own, cuts.block(all, rank));
        }
        plan.await_receives();
    }
}
