//! Atomic updates, in the one domain that a window has chosen.
//!
//! An update returns once it has been done, or has its place among the records for its target.
//! So the updates of one origin keep their order.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use tautline_driver::{Atomic, Span};

use super::access;
use super::call::Call;
use super::carrier::{Action, Copying, Purpose};
use super::frames::{Kind, MAX_FETCH_BYTES, Record};
use super::locks::{self, Lock, Words};
use super::update::{Change, Update};
use crate::buffer::{Dst, Src};
use crate::error::Result;
use crate::wire::Violation;
use crate::{Datatype, Op};

/// How many words a card is asked to update at once.
const WORDS_AT_ONCE: usize = 32;
/// How many bytes are fetched at once, which bounds what a target has to keep for an origin.
const ROUND_BYTES: usize = 32 << 10;

/// What makes a window's updates and locks atomic. The three are not atomic with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// The CPU's atomic instructions, as every rank has every rank's memory mapped.
    Cpu,
    /// The target's RDMA card. It updates whole words of 8 bytes, and so can undo a put or a store
    /// that changes another element of the same word meanwhile.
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
        if let Some(earlier) = update.earlier {
            own.copy_to(update.offset, earlier);
        }
        update.change.apply_to_span(update.operand, own, update.offset, update.len);
        // The caller may be spinning on this value, which only progress can change.
        call.engine.poll_until(|_| false);
        return Ok(());
    }
    access::await_closed_epochs(call, rank)?;
    if !update.offset.is_multiple_of(update.element_bytes) {
        return under_lock(call, rank, update);
    }
    let window = call.window();
    match window.members[rank].data.mapped.as_ref().filter(|_| window.domain == Domain::Cpu) {
        Some(memory) => by_cpu(memory, &mut update),
        None => by_card(call, rank, &mut update)?,
    }
    Ok(())
}

fn by_records(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let fetching = update.earlier.is_some();
    let room = (call.terms(rank)?.batch_bytes - size_of::<Record>()) / 8 * 8;
    let step = if fetching { room.min(MAX_FETCH_BYTES) } else { room };
    for start in (0..update.len).step_by(ROUND_BYTES) {
        let end = update.len.min(start + ROUND_BYTES);
        let fetch = &mut call.window().fetch;
        fetch.bytes.clear();
        (fetch.from, fetch.wanted) = (rank, if fetching { end - start } else { 0 });
        for at in (start..end).step_by(step) {
            let len = step.min(end - at);
            let record = update.change.record(update.offset + at, len, fetching);
            access::record(call, rank, record, update.change.part(update.operand, at, len))?;
        }
        if fetching {
            call.send(rank, Kind::Records, 0, 0)?;
            call.await_service(rank, |window| window.fetch.bytes.len() == end - start)?;
            let window = call.window();
            update.found(start, &window.fetch.bytes);
            window.members[rank].frames.confirm_all();
        }
    }
    Ok(())
}

/// The part of an update that lies in one aligned word.
#[derive(Clone)]
struct Word {
    /// In the window.
    offset: usize,
    /// Of the word's bytes.
    part: Range<usize>,
    /// Where that part is in the update.
    at: usize,
}

impl Word {
    fn all(update: &Update<'_>) -> impl Iterator<Item = Self> + use<> {
        let (start, end) = (update.offset, update.offset + update.len);
        (start / 8 * 8..end).step_by(8).map(move |offset| {
            let first = start.max(offset);
            Self { offset, part: first - offset..(end - offset).min(8), at: first - start }
        })
    }

    fn operand<'a>(&self, update: &Update<'a>) -> &'a [u8] {
        update.change.part(update.operand, self.at, self.part.len())
    }

    fn after(&self, update: &Update<'_>, before: u64) -> u64 {
        let mut bytes = before.to_ne_bytes();
        update.change.apply(self.operand(update), &mut bytes[self.part.clone()]);
        u64::from_ne_bytes(bytes)
    }

    /// What to add, if that is all there is to do.
    fn addend(&self, update: &Update<'_>) -> Option<u64> {
        match update.change {
            Change::Keep => Some(0),
            Change::Combine(Op::Sum, Datatype::I64 | Datatype::U64) => Some(self.after(update, 0)),
            _ => None,
        }
    }

    /// The value that it most likely has.
    fn guess(&self, update: &Update<'_>) -> u64 {
        let mut bytes = [0; 8];
        if update.change == Change::Swap {
            bytes[self.part.clone()].copy_from_slice(&update.operand[..self.part.len()]);
        }
        u64::from_ne_bytes(bytes)
    }

    fn report(&self, update: &mut Update<'_>, before: u64) {
        update.found(self.at, &before.to_ne_bytes()[self.part.clone()]);
    }
}

fn by_cpu(memory: &Span, update: &mut Update<'_>) {
    for word in Word::all(update) {
        let cell = memory.word(word.offset);
        let changed = |before| Some(word.after(update, before)).filter(|&after| after != before);
        // SeqCst: pairs with the other ranks' updates, from which programs build their own locks.
        let before = match word.addend(update) {
            Some(0) => cell.load(Ordering::SeqCst),
            Some(addend) => cell.fetch_add(addend, Ordering::SeqCst),
            None => cell
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, changed)
                .unwrap_or_else(|unchanged| unchanged),
        };
        word.report(update, before);
    }
}

/// A card can only add and swap, so all else is a swap that is tried until it finds what it expects.
fn by_card(call: &mut Call<'_, '_>, rank: usize, update: &mut Update<'_>) -> Result<()> {
    let key = call.window().members[rank].data.key.expect("each member of a window has a key");
    let mut rest = Word::all(update);
    let mut open = smallvec::SmallVec::<[(Word, u64); WORDS_AT_ONCE]>::new();
    loop {
        for word in rest.by_ref().take(WORDS_AT_ONCE - open.len()) {
            open.push((word.clone(), word.guess(update)));
        }
        if open.is_empty() {
            return Ok(());
        }
        let atomics = open.iter().map(|&(ref word, expected)| {
            let swap = || Atomic::CompareSwap { expected, new: word.after(update, expected) };
            (word.offset, word.addend(update).map_or_else(swap, Atomic::Add))
        });
        let mut found = ask_card(call, rank, key, atomics)?.into_iter();
        open.retain(|(word, expected)| {
            let before = found.next().expect("each word has an answer");
            let done = word.addend(update).is_some()
                || before == std::mem::replace(expected, before)
                || word.after(update, before) == before;
            if done {
                word.report(update, before);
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

/// For elements that are not aligned, which every update of the same elements finds too.
fn under_lock(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let mut bytes = vec![0; update.len.min(ROUND_BYTES)];
    locks::take(call, rank, Words::Unaligned, Lock::Exclusive)?;
    for at in (0..update.len).step_by(ROUND_BYTES) {
        let (offset, bytes) = (update.offset + at, &mut bytes[..ROUND_BYTES.min(update.len - at)]);
        access::copy_now(call, rank, offset, Copying::Get(Dst::of(bytes)))?;
        update.found(at, bytes);
        if update.change != Change::Keep {
            update.change.apply(update.change.part(update.operand, at, bytes.len()), bytes);
            access::copy_now(call, rank, offset, Copying::Put(Src::of(bytes)))?;
        }
    }
    locks::release(call, rank, Words::Unaligned, Lock::Exclusive)
}

/// Adds to one of a member's lock words, and returns its earlier value.
pub(super) fn add_to_control(
    call: &mut Call<'_, '_>,
    rank: usize,
    at: usize,
    addend: u64,
) -> Result<u64> {
    let window = call.window();
    let member = &window.members[rank];
    let offset = member.control_offset + at;
    if let (Domain::Cpu, Some(memory)) = (window.domain, &member.control.mapped) {
        // SeqCst: a release pairs with the next holder's look, and carries the epoch's copies.
        return Ok(match addend {
            0 => memory.word(offset).load(Ordering::SeqCst),
            _ => memory.word(offset).fetch_add(addend, Ordering::SeqCst),
        });
    }
    // SeqCst: pairs with the next holder's look, through the card. A doorbell is ordered only after
    // stores, and this rank may have read its own memory under the lock with plain loads.
    fence(Ordering::SeqCst);
    let key = member.control.key.expect("in the card's domain, each member has lock words");
    Ok(ask_card(call, rank, key, std::iter::once((offset, Atomic::Add(addend))))?[0])
}
