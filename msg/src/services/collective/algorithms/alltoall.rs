//! A block from every rank to every rank.

use tautline_core::Result;

use super::{TINY_BYTES, WIDE_FAN};
use crate::services::collective::blocks::{Blocks, Cuts};
use crate::services::collective::element::Types;
use crate::services::collective::plan::{Piece, Plan, Shape, expect_len};

/// How many ranks one rank exchanges blocks with at once.
const WINDOW: usize = 32;
/// An exchange in place copies its outgoing blocks. A batch ends once the copies take this much.
const COPY_LIMIT_BYTES: usize = 4 << 20;

pub(crate) fn alltoall(plan: &mut Plan) -> Result<()> {
    let shape @ Shape { input, output, .. } = plan.shape;
    let block = shape.block_bytes(input)?;
    expect_len(output, input.len)?;
    let cuts = Cuts::equal(block);
    if block <= TINY_BYTES && shape.size > WIDE_FAN {
        bruck(plan, block);
    } else {
        exchange(plan, |rank| (cuts.block(input, rank), cuts.block(output, rank)));
    }
    Ok(())
}

pub(crate) fn alltoallv(plan: &mut Plan, sent: Blocks<'_>, received: Blocks<'_>) -> Result<()> {
    let shape = plan.shape;
    let into = received.locate(&shape, shape.output)?;
    let from = if shape.in_place() { into.clone() } else { sent.locate(&shape, shape.input)? };
    expect_len(from[shape.rank], into[shape.rank].len)?;
    plan.is_pairwise = true;
    if sent.types.len() == shape.size && received.types.len() == shape.size {
        let types = |(&sent, &expected)| Types { sent, expected, operation: 0 };
        plan.block_types.extend(sent.types.iter().zip(received.types).map(types));
    }
    exchange(plan, |rank| (from[rank], into[rank]));
    Ok(())
}

/// Sends each block straight to its rank. `blocks` gives a peer's outgoing and incoming block.
///
/// In round `k`, two ranks whose sum is `k` swap blocks. Both are in the same round, so each rank
/// can batch its rounds freely without deadlock.
fn exchange(plan: &mut Plan, blocks: impl Fn(usize) -> (Piece, Piece)) {
    let Shape { rank, size, .. } = plan.shape;
    let mut peers = (0..size).map(|round| (round + size - rank) % size).peekable();
    while peers.peek().is_some() {
        plan.stage(|plan| {
            let mut copied_bytes = 0;
            for peer in peers.by_ref().take(WINDOW) {
                let (mut from, into) = blocks(peer);
                if peer == rank {
                    plan.copy(from, into);
                    continue;
                }
                if from == into {
                    from = plan.scratch(into.len);
                    plan.copy(into, from);
                    copied_bytes += from.len;
                }
                plan.send(peer, from);
                plan.receive(peer, into);
                if copied_bytes >= COPY_LIMIT_BYTES {
                    break;
                }
            }
        });
    }
}

/// Bruck's algorithm: a block makes one hop for each bit in the distance that it has to go.
fn bruck(plan: &mut Plan, block: usize) {
    let Shape { rank, size, input, output, .. } = plan.shape;
    let cuts = Cuts::equal(block);
    let [outgoing, incoming] = [(); 2].map(|()| plan.scratch(size / 2 * block));
    // The blocks that have made a hop, by distance. The others are still in the input.
    let moved = plan.scratch(input.len);
    for hop in (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
        let hopping = || (hop..size).filter(|distance| distance & hop != 0).enumerate();
        for (slot, distance) in hopping() {
            let from = match distance & (hop - 1) {
                0 => cuts.block(input, (rank + distance) % size),
                _ => cuts.block(moved, distance),
            };
            plan.copy(from, cuts.block(outgoing, slot));
        }
        let bytes = cuts.of(0..hopping().count());
        plan.send((rank + hop) % size, outgoing.part(bytes.clone()));
        plan.receive((rank + size - hop) % size, incoming.part(bytes));
        plan.await_all();
        for (slot, distance) in hopping() {
            plan.copy(cuts.block(incoming, slot), cuts.block(moved, distance));
        }
    }
    plan.copy(cuts.block(input, rank), cuts.block(output, rank));
    for distance in 1..size {
        plan.copy(cuts.block(moved, distance), cuts.block(output, (rank + size - distance) % size));
    }
}
