//! Prefix reductions.

use super::LARGE_BYTES;
use crate::error::Result;
use crate::services::collective::plan::{Piece, Plan, Shape, expect_len};

/// What a chain of ranks passes on at a time.
const LINK_BYTES: usize = 2 * LARGE_BYTES;

pub(crate) fn scan(plan: &mut Plan) -> Result<()> {
    let Shape { input, output, .. } = plan.shape;
    expect_len(output, input.len)?;
    plan.copy(input, output);
    scan_from(plan, 0, output);
    Ok(())
}

/// Each rank hands its input to the next, and all but the first scan what they were given.
pub(crate) fn exclusive_scan(plan: &mut Plan) -> Result<()> {
    let Shape { rank, size, input, output, .. } = plan.shape;
    if rank > 0 {
        expect_len(output, input.len)?;
    }
    plan.stage(|plan| {
        if rank + 1 < size {
            let overwritten = rank > 0 && plan.shape.in_place();
            let data = if overwritten { plan.scratch(input.len) } else { input };
            plan.copy(input, data);
            plan.send(rank + 1, data);
        }
        if rank > 0 {
            plan.receive(rank - 1, output);
        }
    });
    if rank > 0 {
        scan_from(plan, 1, output);
    }
    Ok(())
}

/// An inclusive scan in place, among the ranks from `first` on.
fn scan_from(plan: &mut Plan, first: usize, data: Piece) {
    let Shape { rank, size, element_bytes, .. } = plan.shape;
    let (before, after) = (rank - first, size - 1 - rank);
    let levels = (size - first).next_power_of_two().ilog2() as usize;
    let link = LINK_BYTES.next_multiple_of(element_bytes);
    // A chain moves the data once but takes a round for each rank; doubling moves it every round.
    let links = data.len.div_ceil(link);
    if links > 1 && links + size - first <= links * levels + 2 {
        let spare = plan.scratch(link);
        for start in (0..data.len).step_by(link) {
            let part = data.part(start..data.len.min(start + link));
            if before > 0 {
                plan.receive(rank - 1, spare.part(0..part.len));
                plan.await_all();
                plan.reduce(spare.part(0..part.len), part);
            } else {
                plan.await_all();
            }
            if after > 0 {
                plan.send(rank + 1, part);
            }
        }
        return;
    }
    let spare = plan.scratch(if before > 0 { data.len } else { 0 });
    for distance in (0..levels).map(|level| 1 << level) {
        if distance <= after {
            plan.send(rank + distance, data);
        }
        if distance <= before {
            plan.receive(rank - distance, spare);
            plan.await_all();
            plan.reduce(spare, data);
        }
    }
}
