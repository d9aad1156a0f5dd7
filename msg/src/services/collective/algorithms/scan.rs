//! Prefix reductions.

use tautline_core::Result;

use super::LARGE_BYTES;
use crate::services::collective::plan::{Piece, Plan, Shape, expect_len};

/// How much a pipelined scan forwards at a time.
const CHUNK_BYTES: usize = 2 * LARGE_BYTES;

pub(crate) fn scan(plan: &mut Plan) -> Result<()> {
    let Shape { input, output, .. } = plan.shape;
    expect_len(output, input.len)?;
    plan.copy(input, output);
    scan_from(plan, 0, output);
    Ok(())
}

/// Each rank sends its input to the next rank. Then the ranks from 1 on scan what they received.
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
    let chunk = CHUNK_BYTES.next_multiple_of(element_bytes);
    // A pipeline moves the data once, but takes a round for each rank. Recursive doubling takes few
    // rounds, but moves all data in each.
    let chunks = data.len.div_ceil(chunk);
    if chunks > 1 && chunks + size - first <= chunks * levels + 2 {
        let spare = plan.scratch(chunk);
        for start in (0..data.len).step_by(chunk) {
            let part = data.part(start..data.len.min(start + chunk));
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
