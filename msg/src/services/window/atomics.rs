//! Atomic updates, in the one domain that a window has chosen.
//!
//! In the software domain the target applies them, one record at a time. In the others an origin
//! takes the target's update lock, and changes exactly the elements' bytes. Only aligned 64-bit
//! integers on a card go without the lock, as the card updates those in one round trip. The route
//! depends on nothing but an element's type and place, so all updates of one element take the same.
//!
//! An update returns once it has been done, or has its place among the records for its target.
//! So the updates of one origin keep their order.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use tautline_driver::Atomic;

use super::call::Call;
use super::carrier::{Action, Copying, Purpose};
use super::frames::{Kind, MAX_FETCH_BYTES, Record};
use super::locks::{Backoff, UPDATE_WORD};
use super::state::Stall;
use super::update::{Change, Update};
use super::{access, update_lock};
use crate::buffer::{Dst, Src};
use crate::error::Result;
use crate::wire::Violation;
use crate::{Datatype, Op};

/// How many words a card is asked to update at once.
const WORDS_AT_ONCE: usize = 32;
/// How many bytes are fetched at once, which bounds what a target has to keep for an origin.
const ROUND_BYTES: usize = 32 << 10;
/// How many bytes are updated before the lock is let go, which bounds how long others wait.
const LOCKED_BYTES: usize = 128 << 10;
/// How often a CPU looks at a held update lock before it makes progress and pauses.
const LOOKS: u32 = 256;

/// What makes a window's updates and locks atomic. The three are not atomic with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// The CPU's atomic instructions, as every rank has every rank's memory mapped.
    Cpu,
    /// The atomic operations of the target's RDMA card.
    Card,
    /// The target itself, within any call that it makes on its endpoint.
    Software,
}

/// Earlier values on their way back to the one call that waits for them.
#[derive(Default)]
pub(super) struct Fetch {
    /// From a card.
    words: [u64; WORDS_AT_ONCE],
    open_words: usize,
    /// From this rank's software.
    from: usize,
    bytes: Vec<u8>,
    wanted: usize,
    /// How often this rank has asked for an update lock.
    turns: u32,
}

impl Fetch {
    pub fn on_word(&mut self, index: usize, earlier: u64) {
        self.words[index] = earlier;
        self.open_words -= 1;
    }

    pub fn on_fetched(&mut self, from: usize, bytes: &[u8]) -> Result<(), Violation> {
        if from != self.from || self.bytes.len() + bytes.len() > self.wanted {
            return Err("it sent values that were not fetched");
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

#[inline]
pub(super) fn update(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    access::admit(call, rank, update.offset, update.len)?;
    if update.len == 0 {
        return Ok(());
    }
    let window = call.window();
    if window.domain == Domain::Software {
        let Some(own) = window.own().filter(|_| rank == window.rank) else {
            return by_records(call, rank, update);
        };
        update.apply_to_span(0..update.len, own);
        // The caller may be spinning on this value, which only progress can change.
        call.engine.poll_until(|_| false);
        return Ok(());
    }
    let by_itself =
        window.domain == Domain::Card && update.shape.is_word && update.offset.is_multiple_of(8);
    access::await_closed_epochs(call, rank)?;
    if by_itself { by_card(call, rank, update) } else { under_lock(call, rank, update) }
}

fn by_records(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let fetching = update.earlier.is_some();
    let room = call.terms(rank)?.batch_bytes - size_of::<Record>();
    let most = if fetching { room.min(MAX_FETCH_BYTES) } else { room };
    for round in update.pieces(0..update.len, if fetching { ROUND_BYTES } else { update.len }) {
        let fetch = &mut call.window().fetch;
        fetch.bytes.clear();
        (fetch.from, fetch.wanted) = (rank, if fetching { round.len() } else { 0 });
        for piece in update.pieces(round.clone(), most) {
            let record = update.change.record(update.offset + piece.start, piece.len(), fetching);
            access::record(call, rank, record, update.operand(piece))?;
        }
        if fetching {
            call.send(rank, Kind::Records, 0, 0)?;
            call.await_service(rank, |window| window.fetch.bytes.len() == round.len())?;
            let window = call.window();
            update.found(round.start, &window.fetch.bytes);
            window.members[rank].frames.confirm_all();
        }
    }
    Ok(())
}

#[inline]
fn under_lock(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    for piece in update.pieces(0..update.len, LOCKED_BYTES) {
        let window = call.window();
        // The count lets a waiter tell a lock that changes hands from one that stands still.
        window.fetch.turns = window.fetch.turns.wrapping_add(1);
        let mark = u64::from(window.fetch.turns) << 32 | (window.rank as u64 + 1);
        if let Some(holder) = try_lock(call, rank, mark)? {
            await_lock(call, rank, mark, holder)?;
        }
        match &call.window().members[rank].data.mapped {
            Some(memory) => update.apply_to_span(piece, memory),
            // Whoever waits for the lock hears of a broken window, and stops waiting.
            None => by_copies(call, rank, &mut update, piece)
                .inspect_err(|error| call.window().fail(error.clone()))?,
        }
        match call.window().cpu_word(rank, UPDATE_WORD) {
            Some(word) => update_lock::release(word),
            None => _ = add_to_control(call, rank, UPDATE_WORD, mark.wrapping_neg())?,
        }
    }
    Ok(())
}

/// Takes a member's update lock, or returns what the lock's word holds.
#[inline]
fn try_lock(call: &mut Call<'_, '_>, rank: usize, mark: u64) -> Result<Option<u64>> {
    if let Some(word) = call.window().cpu_word(rank, UPDATE_WORD) {
        return Ok(update_lock::try_take(word, mark, LOOKS).err());
    }
    let swap = Atomic::CompareSwap { expected: 0, new: mark };
    Ok(Some(control_by_card(call, rank, UPDATE_WORD, swap)?).filter(|&holder| holder != 0))
}

/// A holder that dies breaks the window, and one that is stopped lets the deadline pass.
#[cold]
fn await_lock(call: &mut Call<'_, '_>, rank: usize, mark: u64, mut holder: u64) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        match backoff.pause(call, rank, holder).and_then(|()| try_lock(call, rank, mark)) {
            Ok(None) => return Ok(()),
            Ok(Some(found)) => holder = found,
            Err(error) => {
                let window = call.window();
                let holder = (holder as u32 as usize).wrapping_sub(1);
                if holder < window.members.len() {
                    window.replace_stall(Stall::Service(vec![holder]));
                }
                return Err(error);
            }
        }
    }
}

/// Reads a piece, changes it here, and writes the elements' own bytes back.
fn by_copies(
    call: &mut Call<'_, '_>,
    rank: usize,
    update: &mut Update<'_>,
    piece: Range<usize>,
) -> Result<()> {
    let (offset, mut bytes) = (update.offset + piece.start, vec![0; piece.len()]);
    if update.earlier.is_some() || !matches!(update.change, Change::Replace) {
        access::copy_now(call, rank, offset, Copying::Get(Dst::of(&mut bytes)))?;
        update.found(piece.start, &bytes);
    }
    if !update.change.apply(update.operand(piece), &mut bytes) {
        return Ok(());
    }
    let (shape, mut start) = (&update.shape, 0);
    let with_gaps = (0..if shape.gap.is_empty() { 0 } else { bytes.len() }).step_by(shape.bytes);
    let gaps = with_gaps.map(|element| element + shape.gap.start..element + shape.gap.end);
    for gap in gaps.chain(std::iter::once(bytes.len()..bytes.len())) {
        let run = Src::of(&bytes[start..gap.start]);
        access::copy_now(call, rank, offset + start, Copying::Put(run))?;
        start = gap.end;
    }
    Ok(())
}

/// A card can only add and swap, so all else is a swap that is tried until it finds what it expects.
fn by_card(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let key = call.window().members[rank].data.key.expect("each member of a window has a key");
    let after = |update: &Update<'_>, at: usize, before: u64| {
        let mut bytes = before.to_ne_bytes();
        update.change.apply(update.operand(at..at + 8), &mut bytes);
        u64::from_ne_bytes(bytes)
    };
    let adds = matches!(
        update.change,
        Change::Keep | Change::Combine(Op::Sum, Datatype::I64 | Datatype::U64)
    );
    let guess = match update.change {
        Change::Swap => bytemuck::pod_read_unaligned(&update.operand(0..8)[..8]),
        _ => 0,
    };
    let mut rest = (0..update.len).step_by(8);
    // Each word's place in the update, and the value that it most likely has.
    let mut open = smallvec::SmallVec::<[(usize, u64); WORDS_AT_ONCE]>::new();
    loop {
        open.extend(rest.by_ref().take(WORDS_AT_ONCE - open.len()).map(|at| (at, guess)));
        if open.is_empty() {
            return Ok(());
        }
        let atomics = open.iter().map(|&(at, expected)| {
            let new = after(&update, at, expected);
            let atomic =
                if adds { Atomic::Add(new) } else { Atomic::CompareSwap { expected, new } };
            (update.offset + at, atomic)
        });
        let mut found = ask_card(call, rank, key, atomics)?.into_iter();
        open.retain(|(at, expected)| {
            let before = found.next().expect("each word has an answer");
            let done = adds
                || before == std::mem::replace(expected, before)
                || after(&update, *at, before) == before;
            if done {
                update.found(*at, &before.to_ne_bytes());
            }
            !done
        });
    }
}

fn ask_card(
    call: &mut Call<'_, '_>,
    rank: usize,
    key: tautline_driver::Key,
    atomics: impl Iterator<Item = (usize, Atomic)>,
) -> Result<[u64; WORDS_AT_ONCE]> {
    for (index, (offset, atomic)) in atomics.enumerate() {
        call.window().fetch.open_words += 1;
        call.submit(rank, (key, offset), Action::Atomic(atomic), Purpose::Word { rank, index });
    }
    call.await_work(|window| window.fetch.open_words == 0)?;
    Ok(call.window().fetch.words)
}

/// Adds to one of a member's lock words, and returns its earlier value.
#[inline]
pub(super) fn add_to_control(
    call: &mut Call<'_, '_>,
    rank: usize,
    at: usize,
    addend: u64,
) -> Result<u64> {
    // SeqCst: a release pairs with the next holder's look, and carries the epoch's copies.
    match call.window().cpu_word(rank, at) {
        Some(word) if addend == 0 => Ok(word.load(Ordering::SeqCst)),
        Some(word) => Ok(word.fetch_add(addend, Ordering::SeqCst)),
        None => control_by_card(call, rank, at, Atomic::Add(addend)),
    }
}

fn control_by_card(call: &mut Call<'_, '_>, rank: usize, at: usize, how: Atomic) -> Result<u64> {
    // SeqCst: pairs with the next holder's look, through the card. A doorbell is ordered only after
    // stores, and this rank may have read its own memory under the lock with plain loads.
    fence(Ordering::SeqCst);
    let member = &call.window().members[rank];
    let key = member.control.key.expect("in the card's domain, each member has lock words");
    let word = std::iter::once((member.control_offset + at, how));
    Ok(ask_card(call, rank, key, word)?[0])
}
