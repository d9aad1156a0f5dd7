//! Atomic updates, in the domain that the window has chosen.
//!
//! In the software domain the target applies each update as a record. In the other domains the
//! origin takes the target's update lock and changes exactly the elements' bytes. Only aligned
//! 64-bit integers on a card need no lock, as the card updates them in one round trip. The route
//! depends only on an element's type and offset, so all updates of one element take the same route.
//!
//! An update returns once it is done or is in its target's batch, so an origin's updates keep their
//! order.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use tautline_core::Result;
use tautline_driver::Atomic;

use super::access;
use super::call::{Backoff, Call};
use crate::buffer::{borrow, borrow_mut};
use crate::services::collective::{Datatype, Op};
use crate::services::window::{
    Change, CopyOp, Domain, LockWord, MAX_FETCH_BYTES, Record, Signal, Update, WORDS_AT_ONCE, Word,
    update_lock,
};

/// How many bytes are fetched in one round. This bounds the replies that a target has to queue.
const ROUND_BYTES: usize = 32 << 10;
/// How many bytes are updated before the lock is released. This bounds how long other ranks wait.
const LOCKED_BYTES: usize = 128 << 10;
/// How often the CPU reads a held update lock before the call makes progress and pauses.
const SPINS: u32 = 256;

#[inline]
pub(super) fn update(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    access::check(call, rank, update.offset(), update.len())?;
    if update.len() == 0 {
        return Ok(());
    }
    let window = call.window();
    if window.domain() == Domain::Software {
        let Some(own) = window.mapped(rank).filter(|_| rank == window.rank()) else {
            return by_records(call, rank, update);
        };
        update.apply_to_span(0..update.len(), own);
        // The caller may be spinning on this value, which other ranks change only through progress.
        call.poll();
        return Ok(());
    }
    let is_aligned_word = update.shape().is_word && update.offset().is_multiple_of(8);
    let needs_no_lock = window.domain() == Domain::Card && is_aligned_word;
    access::await_closed_epochs(call, rank)?;
    if needs_no_lock { by_card(call, rank, update) } else { under_lock(call, rank, update) }
}

fn by_records(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let (fetches, len) = (update.fetches(), update.len());
    let room = call.link(rank)?.batch_bytes - size_of::<Record>();
    let record_bytes = if fetches { room.min(MAX_FETCH_BYTES) } else { room };
    for round in update.pieces(0..len, if fetches { ROUND_BYTES } else { len }) {
        call.window().fetched_bytes().expect(rank, if fetches { round.len() } else { 0 });
        for piece in update.pieces(round.clone(), record_bytes) {
            let record =
                update.change().record(update.offset() + piece.start, piece.len(), fetches);
            access::push_record(call, rank, record, update.operand(piece))?;
        }
        if fetches {
            call.send(rank, Signal::NONE)?;
            call.await_reply(rank, |window| window.fetched_bytes().is_complete())?;
            let window = call.window();
            update.store_earlier(round.start, window.fetched_bytes().bytes());
            window.records(rank).confirm_all();
        }
    }
    Ok(())
}

#[inline]
fn under_lock(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    for piece in update.pieces(0..update.len(), LOCKED_BYTES) {
        let mark = call.window().next_update_mark();
        if let Some(holder) = try_lock(call, rank, mark)? {
            await_lock(call, rank, mark, holder)?;
        }
        match call.window().mapped(rank) {
            Some(memory) => update.apply_to_span(piece, memory),
            // The lock stays held after an error. Breaking the window stops the ranks that wait.
            None => by_copies(call, rank, &mut update, piece)
                .inspect_err(|error| _ = call.window().fail(error.clone()))?,
        }
        match call.window().cpu_word(rank, LockWord::Update) {
            Some(word) => update_lock::release(word),
            None => _ = add_to_lock_word(call, rank, LockWord::Update, mark.wrapping_neg())?,
        }
    }
    Ok(())
}

/// Takes a member's update lock, or returns the mark of its holder.
#[inline]
fn try_lock(call: &mut Call<'_, '_>, rank: usize, mark: u64) -> Result<Option<u64>> {
    if let Some(word) = call.window().cpu_word(rank, LockWord::Update) {
        return Ok(update_lock::try_take(word, mark, SPINS).err());
    }
    let swap = Atomic::CompareSwap { expected: 0, new: mark };
    Ok(Some(lock_word_by_card(call, rank, LockWord::Update, swap)?).filter(|&holder| holder != 0))
}

/// Waits for an update lock. If the holder dies or the deadline passes, the window breaks.
#[cold]
fn await_lock(call: &mut Call<'_, '_>, rank: usize, mark: u64, mut holder: u64) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        match backoff.pause(call, rank, holder).and_then(|()| try_lock(call, rank, mark)) {
            Ok(None) => return Ok(()),
            Ok(Some(found)) => holder = found,
            Err(error) => {
                if let Some(holder) = call.window().rank_of_mark(holder) {
                    call.record_stall_on(holder);
                }
                return Err(error);
            }
        }
    }
}

/// Gets a piece, changes it locally, and puts the elements back without their padding.
fn by_copies(
    call: &mut Call<'_, '_>,
    rank: usize,
    update: &mut Update<'_>,
    piece: Range<usize>,
) -> Result<()> {
    let (offset, mut bytes) = (update.offset() + piece.start, vec![0; piece.len()]);
    if update.fetches() || !matches!(update.change(), Change::Replace) {
        borrow_mut(&mut bytes, |into| access::copy_direct(call, rank, offset, CopyOp::Get(into)))?;
        update.store_earlier(piece.start, &bytes);
    }
    if !update.change().apply(update.operand(piece), &mut bytes) {
        return Ok(());
    }
    let (shape, mut start) = (update.shape(), 0);
    let with_gaps = (0..if shape.gap.is_empty() { 0 } else { bytes.len() }).step_by(shape.bytes);
    let gaps = with_gaps.map(|element| element + shape.gap.start..element + shape.gap.end);
    for gap in gaps.chain(std::iter::once(bytes.len()..bytes.len())) {
        let put = |from| access::copy_direct(call, rank, offset + start, CopyOp::Put(from));
        borrow(&bytes[start..gap.start], put)?;
        start = gap.end;
    }
    Ok(())
}

/// Updates words with a card's atomics. A card can only add and swap, so every other operation is a
/// compare-and-swap loop.
fn by_card(call: &mut Call<'_, '_>, rank: usize, mut update: Update<'_>) -> Result<()> {
    let after = |update: &Update<'_>, at: usize, before: u64| {
        let mut bytes = before.to_ne_bytes();
        update.change().apply(update.operand(at..at + 8), &mut bytes);
        u64::from_ne_bytes(bytes)
    };
    let adds = matches!(
        update.change(),
        Change::Keep | Change::Combine(Op::Sum, Datatype::I64 | Datatype::U64)
    );
    let guess = match update.change() {
        Change::Swap => bytemuck::pod_read_unaligned(&update.operand(0..8)[..8]),
        _ => 0,
    };
    let mut rest = (0..update.len()).step_by(8);
    // Each open word's offset in the update, and its most likely value.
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
            (Word::Data(update.offset() + at), atomic)
        });
        let mut found = run_on_card(call, rank, atomics)?.into_iter();
        open.retain(|(at, expected)| {
            let before = found.next().expect("each word has an answer");
            let is_done = adds
                || before == std::mem::replace(expected, before)
                || after(&update, *at, before) == before;
            if is_done {
                update.store_earlier(*at, &before.to_ne_bytes());
            }
            !is_done
        });
    }
}

/// Runs atomics on a member's card, and returns the earlier value of each word.
fn run_on_card(
    call: &mut Call<'_, '_>,
    rank: usize,
    atomics: impl IntoIterator<Item = (Word, Atomic)>,
) -> Result<[u64; WORDS_AT_ONCE]> {
    for (index, (word, atomic)) in atomics.into_iter().enumerate() {
        call.origin().start_atomic(rank, word, atomic, index);
    }
    call.await_ops(|window| window.fetched_words().is_complete())?;
    Ok(call.window().fetched_words().words())
}

/// Adds to one of a member's lock words, and returns its earlier value.
#[inline]
pub(super) fn add_to_lock_word(
    call: &mut Call<'_, '_>,
    rank: usize,
    word: LockWord,
    addend: u64,
) -> Result<u64> {
    // SeqCst: a release pairs with the next holder's load, and publishes the epoch's copies.
    match call.window().cpu_word(rank, word) {
        Some(word) if addend == 0 => Ok(word.load(Ordering::SeqCst)),
        Some(word) => Ok(word.fetch_add(addend, Ordering::SeqCst)),
        None => lock_word_by_card(call, rank, word, Atomic::Add(addend)),
    }
}

fn lock_word_by_card(
    call: &mut Call<'_, '_>,
    rank: usize,
    word: LockWord,
    atomic: Atomic,
) -> Result<u64> {
    // SeqCst: pairs with the next holder's read, through the card. A doorbell is ordered only after
    // stores, and this rank may have read its own memory under the lock with plain loads.
    fence(Ordering::SeqCst);
    Ok(run_on_card(call, rank, [(Word::Lock(word), atomic)])?[0])
}
