//! Barrier, reduce, allreduce and reduce-scatter.

use std::ops::Range;

use tautline_core::Result;

use super::partial::Partial;
use super::tree::Tree;
use super::{LARGE_BYTES, circulant, fan_for};
use crate::services::collective::blocks::{Blocks, Cuts};
use crate::services::collective::plan::{Piece, Plan, Shape, expect_len};
use crate::services::collective::reduction::Order;

/// Longer data is reduced a segment at a time, which bounds the scratch.
const SEGMENT_BYTES: usize = 4 << 20;

/// Whether each rank should reduce a share of the data, rather than pass all of it on.
#[inline]
fn is_worth_sharing(shape: &Shape) -> bool {
    // Keeping rank order takes a message between every two ranks.
    let least = if shape.order == Order::ByRank { shape.size * (LARGE_BYTES / 8) } else { 0 };
    shape.input.len > LARGE_BYTES.max(least) && shape.input.len / shape.element_bytes >= shape.size
}

fn segments(shape: Shape) -> impl Iterator<Item = (Range<usize>, Cuts)> {
    let Shape { size, element_bytes, input: Piece { len, .. }, .. } = shape;
    let step = SEGMENT_BYTES.max(size * LARGE_BYTES).next_multiple_of(size * element_bytes);
    (0..len).step_by(step).map(move |start| {
        let bytes = start..len.min(start + step);
        (bytes.clone(), Cuts::share(bytes.len(), element_bytes, size))
    })
}

/// A barrier is an allreduce of no data.
#[inline]
pub(crate) fn allreduce(plan: &mut Plan) -> Result<()> {
    expect_len(plan.shape.output, plan.shape.input.len)?;
    if is_worth_sharing(&plan.shape) {
        allreduce_in_shares(plan);
    } else {
        recursive_doubling(plan);
    }
    Ok(())
}

/// Allreduce by recursive doubling among a power of two of leaders. Each leader first combines the
/// inputs of the few ranks after it. Both ranks of a pair combine the same operands in the same
/// order.
#[inline]
fn recursive_doubling(plan: &mut Plan) {
    let Shape { rank, size, input, output, .. } = plan.shape;
    let mut partial = Partial::new(input, Some(output));
    if size == 2 {
        plan.send(1 - rank, input);
        partial.absorb(plan, 1 - rank);
        return partial.finish(plan);
    }
    let levels = match fan_for(input.len) {
        2 => size.ilog2(),
        fan => size.div_ceil(fan).next_power_of_two().ilog2(),
    };
    let leader = |team: usize| (team * size) >> levels;
    let team = (((rank + 1) << levels) - 1) / size;
    if rank != leader(team) {
        plan.send(leader(team), input);
        if plan.shape.in_place() {
            plan.await_all();
        }
        return plan.receive(leader(team), output);
    }
    let followers = rank + 1..leader(team + 1);
    followers.clone().for_each(|follower| partial.absorb(plan, follower));
    for peer in (0..levels).map(|level| leader(team ^ 1 << level)) {
        plan.send(peer, partial.value());
        partial.absorb(plan, peer);
    }
    partial.finish(plan);
    followers.for_each(|follower| plan.send(follower, output));
}

/// Each element is reduced on one rank alone, so all get the same bits.
fn allreduce_in_shares(plan: &mut Plan) {
    let shape = plan.shape;
    for (bytes, cuts) in segments(shape) {
        let output = shape.output.part(bytes.clone());
        plan.stage(|plan| reduce_shares(plan, &cuts, shape.input.part(bytes), output));
        circulant::allgather(plan, &cuts, cuts.block(output, shape.rank), output, None);
    }
}

/// Leaves this rank's block of the result in `work`, which is as long as `input` and may be it.
fn reduce_shares(plan: &mut Plan, cuts: &Cuts, input: Piece, work: Piece) {
    if plan.shape.order == Order::ByRank {
        reduce_shares_in_order(plan, cuts, input, cuts.block(work, plan.shape.rank));
    } else {
        circulant::reduce_scatter(plan, cuts, input, work);
    }
}

/// Combines this rank's block from every other rank: first the lower ranks, nearest first, and then
/// the higher ranks, nearest first. The other ranks send in that same order.
fn reduce_shares_in_order(plan: &mut Plan, cuts: &Cuts, input: Piece, result: Piece) {
    let Shape { rank, size, .. } = plan.shape;
    let mut partial = Partial::new(cuts.block(input, rank), Some(result));
    for distance in 1..size - rank {
        plan.send(rank + distance, cuts.block(input, rank + distance));
        if distance <= rank {
            partial.absorb(plan, rank - distance);
        }
    }
    (size - rank..=rank).for_each(|distance| partial.absorb(plan, rank - distance));
    for distance in 1..size {
        if distance <= rank {
            plan.send(rank - distance, cuts.block(input, rank - distance));
        }
        if rank + distance < size {
            partial.absorb(plan, rank + distance);
        }
    }
    partial.finish(plan);
}

pub(crate) fn reduce(plan: &mut Plan, root: usize) -> Result<()> {
    let shape = plan.shape;
    let result = (shape.rank == root).then_some(shape.output);
    result.map_or(Ok(()), |result| expect_len(result, shape.input.len))?;
    let tree = Tree::new(plan, root, fan_for(shape.input.len));
    if !is_worth_sharing(&shape) {
        tree.reduce(plan, shape.input, result);
        return Ok(());
    }
    for (bytes, cuts) in segments(shape) {
        let input = shape.input.part(bytes.clone());
        let result = result.map(|result| result.part(bytes));
        plan.stage(|plan| {
            if shape.size <= 2 {
                return tree.reduce(plan, input, result);
            }
            let work = result.unwrap_or_else(|| plan.scratch(input.len));
            plan.stage(|plan| reduce_shares(plan, &cuts, input, work));
            tree.gather(plan, &cuts, work.part(cuts.of(tree.span.clone())));
        });
    }
    Ok(())
}

pub(crate) fn reduce_scatter(plan: &mut Plan) -> Result<()> {
    let cuts = Cuts::equal(plan.shape.block_bytes(plan.shape.input)?);
    reduce_and_scatter(plan, &cuts)
}

pub(crate) fn reduce_scatterv(plan: &mut Plan, counts: &[usize]) -> Result<()> {
    let shape = plan.shape;
    let blocks = Blocks::packed(counts).locate(&shape, shape.input)?;
    let cuts = Cuts::agreed(plan, &blocks);
    expect_len(shape.input, cuts.start(shape.size))?;
    reduce_and_scatter(plan, &cuts)
}

fn reduce_and_scatter(plan: &mut Plan, cuts: &Cuts) -> Result<()> {
    let shape @ Shape { rank, input, .. } = plan.shape;
    let len = cuts.block(input, rank).len;
    let output = if shape.in_place() { shape.output.part(0..len) } else { shape.output };
    expect_len(output, len)?;
    if shape.order != Order::ByRank {
        let work = plan.scratch(input.len);
        plan.stage(|plan| circulant::reduce_scatter(plan, cuts, input, work));
        plan.copy(cuts.block(work, rank), output);
    } else if is_worth_sharing(&shape) {
        let result = if shape.in_place() { plan.scratch(len) } else { output };
        plan.stage(|plan| reduce_shares_in_order(plan, cuts, input, result));
        plan.copy(result, output);
    } else {
        let tree = Tree::new(plan, 0, fan_for(input.len));
        let all = plan.scratch(if rank == 0 { input.len } else { 0 });
        plan.stage(|plan| tree.reduce(plan, input, (rank == 0).then_some(all)));
        tree.distribute(plan, cuts, all, output);
    }
    Ok(())
}
