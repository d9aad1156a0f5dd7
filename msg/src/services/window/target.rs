//! Handles a member's frame: applies its records to this rank's memory, then acts on its signal.

use tautline_core::{ControlFrame, FrameContext, FrameHeader, Result, Violation, split};

use super::copy::check_range;
use super::domain::Domain;
use super::frames::{Kind, MAX_FETCH_BYTES, Record};
use super::state::WindowState;
use super::teardown;
use super::update::{Change, Compound};

#[inline(always)]
pub(super) fn on_frame(
    window: &mut WindowState,
    cx: &mut FrameContext,
    compounds: &[Compound],
    (kind, header): (Kind, FrameHeader),
    payload: &[u8],
) -> Result<(), Violation> {
    let from = header.source as usize;
    if kind.carries_records() {
        apply_records(window, cx, compounds, from, payload)?;
    }
    match kind {
        Kind::Records => {}
        Kind::Flush => {
            reply(window, cx, from, Kind::Flushed, header.argument, &[]);
            window.on_flush_answered(from);
        }
        Kind::Flushed => window.records(from).on_flushed(header.argument)?,
        Kind::Fetched => window.fetched_bytes().on_fetched(from, payload)?,
        Kind::Fence => window.fence().on_marker(from, header.detail, header.argument)?,
        Kind::Post => window.pscw().on_post(from)?,
        Kind::Complete => window.pscw().on_complete(from)?,
        Kind::Lock | Kind::Unlock | Kind::Granted if window.domain() != Domain::Software => {
            return Err("it used a lock outside the window's atomic domain");
        }
        Kind::Lock => {
            window.lock_queue().on_lock(from, header.detail != 0)?;
            grant_locks(window, cx);
        }
        Kind::Unlock => {
            window.lock_queue().on_unlock(from)?;
            grant_locks(window, cx);
        }
        Kind::Granted => window.locks().on_granted(from)?,
        Kind::Left => teardown::on_left(window, from, header, payload)?,
    }
    Ok(())
}

#[inline(always)]
fn apply_records(
    window: &WindowState,
    cx: &mut FrameContext,
    compounds: &[Compound],
    from: usize,
    mut records: &[u8],
) -> Result<(), Violation> {
    while !records.is_empty() {
        let (record, rest) = split::<Record>(records)?;
        let (offset, len) = (record.offset as usize, record.len as usize);
        let change = Change::from_wire(record.change, len, compounds)?;
        let (operand, rest) = rest
            .split_at_checked(change.operand_len(len))
            .ok_or("it sent a record that is cut short")?;
        let fits = check_range(offset, len, window.bytes_at(window.rank())).is_ok();
        let memory = window.mapped(window.rank()).filter(|_| fits);
        let memory = memory.ok_or("it reached outside a window")?;
        let is_put = matches!(change, Change::Replace) && record.fetch == 0;
        if !is_put && window.domain() != Domain::Software {
            return Err("it asked for an update outside the window's atomic domain");
        }
        if record.fetch != 0 {
            let mut earlier = [0; MAX_FETCH_BYTES];
            let earlier = earlier.get_mut(..len).ok_or("it asked to fetch too much at once")?;
            memory.copy_to(offset, earlier);
            reply(window, cx, from, Kind::Fetched, 0, earlier);
        }
        change.apply_to_span(operand, memory, offset, len);
        records = rest;
    }
    Ok(())
}

fn grant_locks(window: &mut WindowState, cx: &mut FrameContext) {
    while let Some(rank) = window.lock_queue().grant() {
        reply(window, cx, rank, Kind::Granted, 0, &[]);
    }
}

fn reply(
    window: &WindowState,
    cx: &mut FrameContext,
    to: usize,
    kind: Kind,
    argument: u64,
    payload: &[u8],
) {
    let (process, id) = window.address_of(to);
    let header = kind.header(window.rank(), id, argument);
    cx.queue(process, ControlFrame::with_payload(header, payload));
}
