//! Puts and gets: choosing their route, and waiting until they are complete at the target.

use tautline_core::{Issued, Result, Status};

use super::call::Call;
use crate::api::engine::block_on;
use crate::services::window::{Change, CopyOp, Domain, Record, Signal, Target};

/// The most reads and writes that a window has open before it holds its caller back.
const MAX_OPEN_OPS: usize = 1024;

/// Checks that an open epoch reaches this range of a target, and that the target is alive.
#[inline]
pub(super) fn check(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    len: usize,
) -> Result<Target> {
    let mut origin = call.origin();
    let target = origin.window().check_access(rank, offset, len)?;
    origin.check_alive(rank).map(|()| target)
}

/// Starts a put or a get.
#[inline]
pub(super) fn start(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: CopyOp,
) -> Result<Issued> {
    let target = check(call, rank, offset, copy.len())?;
    if let (CopyOp::Put(from), None) = (copy, call.window().mapped(rank))
        && from.len() > 0
    {
        let link = call.link(rank)?;
        // A record is the cheapest route if the target has to make a call anyway.
        let target_calls = target == Target::Active || !link.one_sided;
        if target_calls && size_of::<Record>() + from.len() <= link.batch_bytes {
            let record = Change::Replace.record(offset, from.len(), false);
            push_record(call, rank, record, from.bytes())?;
            return Ok(Issued::Done(Status::new(rank as u32, 0, from.len())));
        }
    }
    start_direct(call, rank, offset, copy)
}

/// Copies through mapped memory, or else starts the driver's read or write.
fn start_direct(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: CopyOp,
) -> Result<Issued> {
    let done = Issued::Done(Status::new(rank as u32, 0, copy.len()));
    if copy.len() == 0 {
        return Ok(done);
    }
    await_closed_epochs(call, rank)?;
    if let Some(mapped) = call.window().mapped(rank) {
        copy.apply(mapped, offset);
        return Ok(done);
    }
    call.await_ops(|window| window.open_ops() < MAX_OPEN_OPS)?;
    Ok(Issued::Pending(call.origin().start_copy(rank, offset, copy)))
}

/// Waits until the buffer of a put or a get is free again.
#[inline]
pub(super) fn finish(call: &mut Call<'_, '_>, rank: usize, begun: Issued) -> Result<()> {
    let Issued::Pending(request) = begun else { return Ok(()) };
    block_on(call.engine, request, call.deadline).map(drop).inspect_err(|error| {
        call.window().fail(error.clone().without_delivery());
        call.record_stall_on(rank);
    })
}

/// Copies without a record or a check of the epoch, and waits until that is complete at the target.
pub(super) fn copy_direct(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: CopyOp,
) -> Result<()> {
    start_direct(call, rank, offset, copy).and_then(|begun| finish(call, rank, begun))
}

/// Adds a record to a target's batch. If the batch has no room, it is sent first.
#[inline]
pub(super) fn push_record(
    call: &mut Call<'_, '_>,
    rank: usize,
    record: Record,
    operand: &[u8],
) -> Result<()> {
    let room = call.link(rank)?.batch_bytes - call.window().records(rank).batch().len();
    if size_of::<Record>() + operand.len() > room {
        call.send(rank, Signal::NONE)?;
        let (cx, services) = call.engine.parts();
        services.windows.send_batches(cx);
    }
    call.origin().push_record(rank, record, operand);
    Ok(())
}

/// Asks a target to confirm all records so far, if that is still needed.
#[inline]
pub(super) fn request_flush(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    match call.window().records(rank).request_flush() {
        Some(signal) => call.send(rank, signal),
        None => Ok(()),
    }
}

/// Waits until every access to a target is complete there.
#[inline]
pub(super) fn flush(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    request_flush(call, rank)?;
    if call.window().open_ops_at(rank) > 0 {
        call.await_ops_at(rank)?;
        // A put that was cancelled meanwhile needs a confirmation too.
        request_flush(call, rank)?;
    }
    if call.window().records(rank).are_confirmed() {
        return Ok(());
    }
    call.await_reply(rank, |window| window.records(rank).are_confirmed())
}

/// As [`flush`] for all targets. All are asked before the first wait.
pub(super) fn flush_all(call: &mut Call<'_, '_>) -> Result<()> {
    for index in 0..call.window().unflushed().len() {
        let rank = call.window().unflushed()[index];
        request_flush(call, rank)?;
    }
    call.await_all_ops()?;
    while let Some(rank) = call.window().pop_unflushed() {
        flush(call, rank)?;
    }
    Ok(())
}

/// Ends the epoch on a target with a signal behind its records. Waits for no confirmation.
#[inline]
pub(super) fn close_epoch(call: &mut Call<'_, '_>, rank: usize, signal: Signal) -> Result<()> {
    // The card may be used again only after a confirmation, and the target may make no later call.
    if call.window().domain() == Domain::Card {
        request_flush(call, rank)?;
    }
    call.window().records(rank).close_epoch();
    call.send(rank, signal)
}

/// Waits until no load, store or card operation could overtake a record of a closed epoch.
#[inline]
pub(super) fn await_closed_epochs(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    let window = call.window();
    if window.records(rank).are_closed_epochs_confirmed() {
        return Ok(());
    }
    // Reads and writes that the target serves in software stay behind the frames.
    if window.mapped(rank).is_none() && window.link(rank).is_some_and(|link| !link.one_sided) {
        return Ok(());
    }
    if !window.records(rank).flush_covers_closed_epochs() {
        request_flush(call, rank)?;
    }
    call.await_reply(rank, |window| window.records(rank).are_closed_epochs_confirmed())
}
