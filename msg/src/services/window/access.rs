//! Puts and gets: their routes, the records that small ones become, and knowing that they arrived.

use super::atomics::Domain;
use super::call::{Call, Terms};
use super::carrier::{Action, Copying, Purpose};
use super::frames::{Kind, MAX_FETCH_BYTES, Record};
use super::state::{Stall, WindowState};
use super::update::{Change, Compound};
use crate::api::block_on;
use crate::courier::Begun;
use crate::error::{Error, Result, out_of_memory};
use crate::p2p;
use crate::protocol::Family;
use crate::state::{Core, Owner, State};
use crate::wire::{Violation, split};

/// The most reads and writes that a window has open before it holds its caller back.
const MAX_WORK: usize = 1024;

/// An origin's account of the records that it has made for one target.
#[derive(Default)]
pub(super) struct Frames {
    pub terms: Option<Terms>,
    /// Records that have yet to be sent.
    pub batch: Vec<u8>,
    made: u64,
    /// How many had been made when the last `Flush` was sent.
    asked: u64,
    /// How many are known to have been applied.
    confirmed: u64,
    /// How many belong to epochs that are closed here. Nothing may overtake those.
    closed: u64,
    /// Whether the target is in [`WindowState::touched`].
    listed: bool,
}

impl Frames {
    pub fn on_flushed(&mut self, count: u64) -> Result<(), Violation> {
        if count > self.asked {
            return Err("it confirmed a flush that was not asked for");
        }
        self.confirmed = self.confirmed.max(count);
        Ok(())
    }

    /// The target has answered the newest record.
    pub fn confirm_all(&mut self) {
        self.confirmed = self.made;
    }

    /// The target has done something that it can only do after the end of the closed epochs.
    pub fn confirm_closed(&mut self) {
        self.confirmed = self.confirmed.max(self.closed);
    }
}

/// Checks that an open epoch reaches this range of a target. Says whether the target takes part.
#[inline]
pub(super) fn admit(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    len: usize,
) -> Result<bool> {
    call.window().check_rank(rank)?;
    let window = call.window();
    check_range(offset, len, window.members[rank].len)?;
    let passive = window.locks.any_held();
    let open = if passive {
        window.locks.held(rank).is_some()
    } else if window.pscw.is_started() {
        window.pscw.reaches(rank)
    } else {
        window.fence.enter_epoch()
    };
    if !open {
        let advice = "lock it, start an epoch with it, or fence";
        return Err(Error::invalid(format!("no open epoch reaches rank {rank}; {advice}")));
    }
    call.step().need(rank)?;
    Ok(!passive)
}

#[inline]
pub(super) fn check_range(offset: usize, len: usize, whole: usize) -> Result<()> {
    if offset.checked_add(len).is_some_and(|end| end <= whole) {
        return Ok(());
    }
    Err(Error::invalid(format!("{len} bytes at byte {offset} do not fit a target of {whole}")))
}

/// Starts a put or a get.
#[inline]
pub(super) fn start(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: Copying,
) -> Result<Begun> {
    let active = admit(call, rank, offset, copy.len())?;
    if let (Copying::Put(from), None) = (copy, &call.window().members[rank].data.mapped)
        && from.len() > 0
    {
        let terms = call.terms(rank)?;
        // A target that takes part will make a call anyway, and a frame costs least.
        if (active || !terms.one_sided) && size_of::<Record>() + from.len() <= terms.batch_bytes {
            record(call, rank, Change::Replace.record(offset, from.len(), false), from.bytes())?;
            return Ok(Begun::Ended(p2p::status(rank as u32, 0, from.len())));
        }
    }
    start_direct(call, rank, offset, copy)
}

fn start_direct(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: Copying,
) -> Result<Begun> {
    let bytes = copy.len();
    let done = Begun::Ended(p2p::status(rank as u32, 0, bytes));
    if bytes == 0 {
        return Ok(done);
    }
    await_closed_epochs(call, rank)?;
    let memory = &call.window().members[rank].data;
    if let Some(mapped) = &memory.mapped {
        copy.apply(mapped, offset);
        return Ok(done);
    }
    let key = memory.key.expect("each member of a window has a key");
    call.await_work(|window| window.work < MAX_WORK)?;
    let (comm, process) = (call.window().comm, call.window().members[rank].process);
    call.engine.protocols.windows.carrier.make_room(process, 1).map_err(out_of_memory)?;
    let task = call.engine.protocols.windows.new_task();
    let request =
        call.engine.core.open_request(comm, Owner::Caller, State::Task(Family::Window, task));
    let purpose = Purpose::Access { rank, request, task, bytes, is_put: copy.is_put() };
    call.submit(rank, (key, offset), Action::Copy(copy), purpose);
    Ok(Begun::Open(request))
}

/// Returns once the buffer of an operation is free again.
#[inline]
pub(super) fn finish(call: &mut Call<'_, '_>, rank: usize, begun: Begun) -> Result<()> {
    match begun {
        Begun::Ended(_) => Ok(()),
        Begun::Open(request) => {
            block_on(call.engine, request, call.deadline).map(drop).inspect_err(|error| {
                call.window().fail(error.clone().without_delivery());
                call.window().note_stall(Stall::Service(vec![rank]));
            })
        }
    }
}

/// Copies with no frame and no check, and returns once that is complete at the target.
pub(super) fn copy_now(
    call: &mut Call<'_, '_>,
    rank: usize,
    offset: usize,
    copy: Copying,
) -> Result<()> {
    start_direct(call, rank, offset, copy).and_then(|begun| finish(call, rank, begun))
}

/// Adds a record to a target's batch, which is sent first if it is too full.
#[inline]
pub(super) fn record(
    call: &mut Call<'_, '_>,
    rank: usize,
    record: Record,
    operand: &[u8],
) -> Result<()> {
    let room = call.terms(rank)?.batch_bytes - call.window().members[rank].frames.batch.len();
    if size_of::<Record>() + operand.len() > room {
        call.send(rank, Kind::Records, 0, 0)?;
        call.send_batches();
    }
    let windows = &mut call.engine.protocols.windows;
    let window = &mut windows.table[call.slot];
    let frames = &mut window.members[rank].frames;
    if frames.batch.is_empty() {
        windows.batches.on_begun(window.id.wire, rank);
    }
    windows.batches.is_filling = true;
    frames.batch.extend_from_slice(bytemuck::bytes_of(&record));
    frames.batch.extend_from_slice(operand);
    count_unconfirmed(window, rank);
    Ok(())
}

/// Has the next flush of a target wait until that has taken in all that was sent so far.
#[inline]
pub(super) fn count_unconfirmed(window: &mut WindowState, rank: usize) {
    let frames = &mut window.members[rank].frames;
    frames.made += 1;
    if !std::mem::replace(&mut frames.listed, true) {
        window.touched.push(rank);
    }
}

/// Applies an origin's records to this rank's memory.
#[inline(always)]
pub(super) fn serve(
    window: &mut WindowState,
    core: &mut Core,
    compounds: &[Compound],
    rank: usize,
    mut records: &[u8],
) -> Result<(), Violation> {
    while !records.is_empty() {
        let (record, rest) = split::<Record>(records)?;
        let (offset, len) = (record.offset as usize, record.len as usize);
        let change = Change::from_wire(record.change, len, compounds)?;
        let (operand, rest) = rest
            .split_at_checked(change.operand_len(len))
            .ok_or("it sent a record that is cut short")?;
        let fits = check_range(offset, len, window.members[window.rank].len).is_ok();
        let memory = window.own().filter(|_| fits).ok_or("it reached outside a window")?;
        let is_put = matches!(change, Change::Replace) && record.fetch == 0;
        if !is_put && window.domain != Domain::Software {
            return Err("it asked for an update outside the window's atomic domain");
        }
        if record.fetch != 0 {
            let mut earlier = [0; MAX_FETCH_BYTES];
            let earlier = earlier.get_mut(..len).ok_or("it asked to fetch too much at once")?;
            memory.copy_to(offset, earlier);
            window.reply(core, rank, Kind::Fetched, 0, earlier);
        }
        change.apply_to_span(operand, memory, offset, len);
        records = rest;
    }
    Ok(())
}

/// Answers a `Flush`. An origin cannot use its card on this rank before it has that answer, so the
/// end of the epoch here must not leave the answer to a later call.
pub(super) fn on_flush(window: &mut WindowState, core: &mut Core, rank: usize, count: u64) {
    window.reply(core, rank, Kind::Flushed, count, &[]);
    if window.domain == Domain::Card && window.owed.last() != Some(&rank) {
        window.owed.push(rank);
    }
}

/// Asks a target to confirm all records so far, unless it has been asked or has done so.
#[inline]
pub(super) fn ask(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    let frames = &mut call.window().members[rank].frames;
    let made = frames.made;
    if made > frames.asked.max(frames.confirmed) {
        frames.asked = made;
        call.send(rank, Kind::Flush, 0, made)?;
    }
    Ok(())
}

/// Waits until all that has been started for a target is complete there.
#[inline]
pub(super) fn flush(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    ask(call, rank)?;
    if call.window().members[rank].work > 0 {
        call.await_work_at(rank)?;
        // A put may have ended as cancelled meanwhile.
        ask(call, rank)?;
    }
    let confirmed = |window: &WindowState| {
        let frames = &window.members[rank].frames;
        frames.confirmed == frames.made
    };
    if confirmed(call.window()) { Ok(()) } else { call.await_service(rank, confirmed) }
}

/// As [`flush`] for all targets, which are asked at once.
pub(super) fn flush_all(call: &mut Call<'_, '_>) -> Result<()> {
    for index in 0..call.window().touched.len() {
        let rank = call.window().touched[index];
        ask(call, rank)?;
    }
    call.await_work(|window| window.work == 0)?;
    while let Some(rank) = call.window().touched.pop() {
        call.window().members[rank].frames.listed = false;
        flush(call, rank)?;
    }
    Ok(())
}

/// Ends an epoch with a frame behind its records, and waits for no confirmation.
#[inline]
pub(super) fn close_with(
    call: &mut Call<'_, '_>,
    rank: usize,
    (kind, detail, argument): (Kind, u8, u64),
) -> Result<()> {
    // The target may make no call after this epoch, and a card could then never be used again.
    if call.window().domain == Domain::Card {
        ask(call, rank)?;
    }
    let frames = &mut call.window().members[rank].frames;
    frames.closed = frames.made;
    call.send(rank, kind, detail, argument)
}

/// Waits until no record of a closed epoch could be overtaken by loads, stores or a card.
#[inline]
pub(super) fn await_closed_epochs(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    let member = &call.window().members[rank];
    let Frames { closed, confirmed, asked, terms, .. } = member.frames;
    let in_order = member.data.mapped.is_none() && terms.is_some_and(|terms| !terms.one_sided);
    if confirmed >= closed || in_order {
        return Ok(());
    }
    if asked < closed {
        ask(call, rank)?;
    }
    call.await_service(rank, |window| window.members[rank].frames.confirmed >= closed)
}
