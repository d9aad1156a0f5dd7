//! Broadcast, gather, scatter and allgather.

use tautline_core::Result;

use super::tree::Tree;
use super::{LARGE_BYTES, WIDE_FAN, circulant, fan_for};
use crate::services::collective::blocks::{Blocks, Cuts};
use crate::services::collective::plan::{Piece, Plan, Shape, expect_len};

/// Blocks above this length go straight between the root and their rank.
const MAX_FORWARDED_BYTES: usize = LARGE_BYTES / 8;

pub(crate) fn broadcast(plan: &mut Plan, root: usize) -> Result<()> {
    let Shape { rank, size, output: data, one_host, .. } = plan.shape;
    let large = data.len > 2 * LARGE_BYTES;
    if large && one_host {
        // Receivers fetch large messages themselves, so the root is no bottleneck.
        Tree::new(plan, root, WIDE_FAN).broadcast(plan, data);
    } else if large && size > 4 {
        let (tree, cuts) = (Tree::new(plan, root, 2), Cuts::share(data.len, 1, size));
        plan.stage(|plan| tree.scatter(plan, &cuts, data.part(cuts.of(tree.span.clone()))));
        circulant::allgather(plan, &cuts, cuts.block(data, rank), data, Some(root));
    } else {
        Tree::new(plan, root, fan_for(data.len)).broadcast(plan, data);
    }
    Ok(())
}

fn tree_for_blocks(plan: &mut Plan, root: usize, block_bytes: usize) -> Tree {
    plan.lengths = block_bytes as u64;
    let fan = if block_bytes > MAX_FORWARDED_BYTES { plan.shape.size } else { WIDE_FAN };
    Tree::new(plan, root, fan)
}

/// The `buffer` that holds or gets this rank's own block, whose place among all blocks is `place`.
/// In place, the block stays where it is.
fn own_block(shape: &Shape, buffer: Piece, place: Piece) -> Result<Piece> {
    let own = if shape.in_place() { place } else { buffer };
    expect_len(own, place.len).map(|()| own)
}

pub(crate) fn gather(plan: &mut Plan, root: usize) -> Result<()> {
    let shape @ Shape { rank, input, output, .. } = plan.shape;
    let block = if rank == root { shape.block_bytes(output)? } else { input.len };
    let (cuts, tree) = (Cuts::equal(block), tree_for_blocks(plan, root, block));
    let (own, held) = if rank == root {
        (own_block(&shape, input, cuts.block(output, rank))?, output)
    } else if tree.is_leaf() {
        (input, input)
    } else {
        (input, plan.scratch(tree.span.len() * block))
    };
    plan.copy(own, tree.blocks(&cuts, held, rank..rank + 1));
    tree.gather(plan, &cuts, held);
    Ok(())
}

/// Only the root knows the lengths, so no other rank could forward a block.
pub(crate) fn gatherv(plan: &mut Plan, root: usize, blocks: Blocks<'_>) -> Result<()> {
    let shape = plan.shape;
    if shape.rank != root {
        plan.send(root, shape.input);
        return Ok(());
    }
    let places = blocks.locate(&shape, shape.output)?;
    let own = own_block(&shape, shape.input, places[root])?;
    (0..shape.size).filter(|&rank| rank != root).for_each(|rank| plan.receive(rank, places[rank]));
    plan.copy(own, places[root]);
    Ok(())
}

pub(crate) fn scatter(plan: &mut Plan, root: usize) -> Result<()> {
    let shape @ Shape { input, mut output, .. } = plan.shape;
    if shape.rank == root {
        let place = Cuts::equal(shape.block_bytes(input)?).block(input, root);
        output = own_block(&shape, output, place)?;
    }
    let tree = tree_for_blocks(plan, root, output.len);
    tree.distribute(plan, &Cuts::equal(output.len), input, output);
    Ok(())
}

pub(crate) fn scatterv(plan: &mut Plan, root: usize, blocks: Blocks<'_>) -> Result<()> {
    let shape = plan.shape;
    if shape.rank != root {
        plan.receive(root, shape.output);
        return Ok(());
    }
    let places = blocks.locate(&shape, shape.input)?;
    let output = own_block(&shape, shape.output, places[root])?;
    (0..shape.size).filter(|&rank| rank != root).for_each(|rank| plan.send(rank, places[rank]));
    plan.copy(places[root], output);
    Ok(())
}

pub(crate) fn allgather(plan: &mut Plan) -> Result<()> {
    let shape @ Shape { rank, output, .. } = plan.shape;
    let cuts = Cuts::equal(shape.block_bytes(output)?);
    let own = own_block(&shape, shape.input, cuts.block(output, rank))?;
    circulant::allgather(plan, &cuts, own, output, None);
    Ok(())
}

/// The blocks travel packed, because each rank may have different displacements.
pub(crate) fn allgatherv(plan: &mut Plan, blocks: Blocks<'_>) -> Result<()> {
    let shape @ Shape { rank, size, output, .. } = plan.shape;
    let places = blocks.locate(&shape, output)?;
    let own = own_block(&shape, shape.input, places[rank])?;
    let cuts = Cuts::agreed(plan, &places);
    let packed = (0..size).all(|rank| places[rank] == cuts.block(output, rank));
    let all = if packed { output.part(cuts.of(0..size)) } else { plan.scratch(cuts.start(size)) };
    circulant::allgather(plan, &cuts, own, all, None);
    for other in 0..size {
        let in_place = other == rank && shape.in_place();
        plan.copy(if in_place { own } else { cuts.block(all, other) }, places[other]);
    }
    Ok(())
}
