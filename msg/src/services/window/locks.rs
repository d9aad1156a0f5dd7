//! Shared and exclusive locks, granted in the order in which they were asked for.
//!
//! In the software domain the target keeps a queue. In the others a lock is two words of its
//! memory, which count requests and releases: shared ones in the high half, exclusive ones in the
//! low. The earlier value of the first word is a ticket, and tells which releases must come first.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::access;
use super::atomics::{self, Domain};
use super::call::Call;
use super::frames::Kind;
use super::state::{Stall, WindowState};
use crate::error::{Error, Result};
use crate::state::Core;
use crate::wire::Violation;

/// The lock words of a rank, with a cache line for each lock.
pub(super) const CONTROL_BYTES: usize = 128;
/// Where the words are that count a lock's requests and its releases.
const REQUESTS_WORD: usize = 0;
const RELEASES_WORD: usize = 8;
/// Where the [`super::update_lock`] is.
pub(super) const UPDATE_WORD: usize = 64;

/// Bounds the pause between two looks at a lock's word.
const PAUSES: (Duration, Duration) = (Duration::from_micros(1), Duration::from_millis(10));

/// How a target is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lock {
    /// Together with other shared locks.
    Shared,
    /// By this rank alone.
    Exclusive,
    /// Not at all: the program knows that nobody holds or wants a lock that would conflict.
    Unchecked,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Claim {
    #[default]
    None,
    Waiting,
    Holding,
}

#[derive(Clone, Copy, Default)]
struct Pair {
    /// This rank's lock on it.
    held: Option<Lock>,
    /// Whether this rank waits for its grant.
    asking: bool,
    /// Its claim on this rank's lock.
    claim: Claim,
}

pub(super) struct Locks {
    pairs: Vec<Pair>,
    held: usize,
    /// Whether the locks that are held were taken together.
    all: bool,
    /// Who waits for this rank's lock, and whether for an exclusive one.
    queue: VecDeque<(usize, bool)>,
    holders: usize,
    exclusive: bool,
}

impl Locks {
    pub fn new(size: usize) -> Self {
        let (held, all, queue, holders, exclusive) = Default::default();
        Self { pairs: vec![Pair::default(); size], held, all, queue, holders, exclusive }
    }

    #[inline]
    pub fn any_held(&self) -> bool {
        self.held > 0
    }

    #[inline]
    pub fn held(&self, rank: usize) -> Option<Lock> {
        self.pairs[rank].held
    }

    fn on_lock(&mut self, from: usize, exclusive: bool) -> Result<(), Violation> {
        if std::mem::replace(&mut self.pairs[from].claim, Claim::Waiting) != Claim::None {
            return Err("it asked for a lock twice");
        }
        self.queue.push_back((from, exclusive));
        Ok(())
    }

    fn on_unlock(&mut self, from: usize) -> Result<(), Violation> {
        if self.pairs[from].claim != Claim::Holding {
            return Err("it released a lock that it did not hold");
        }
        self.pairs[from].claim = Claim::None;
        self.holders -= 1;
        Ok(())
    }

    /// Lets the first in the queue have the lock, if it can.
    fn grant(&mut self) -> Option<usize> {
        let &(rank, exclusive) = self.queue.front()?;
        (self.holders == 0 || !(exclusive || self.exclusive)).then(|| {
            self.queue.pop_front();
            (self.holders, self.exclusive) = (self.holders + 1, exclusive);
            self.pairs[rank].claim = Claim::Holding;
            rank
        })
    }
}

pub(super) fn on_frame(
    window: &mut WindowState,
    core: &mut Core,
    from: usize,
    kind: Kind,
    detail: u8,
) -> Result<(), Violation> {
    let locks = &mut window.locks;
    match kind {
        _ if window.domain != Domain::Software => {
            return Err("it used a lock outside the window's atomic domain");
        }
        Kind::Lock => locks.on_lock(from, detail != 0)?,
        Kind::Unlock => locks.on_unlock(from)?,
        _ if std::mem::take(&mut locks.pairs[from].asking) => {}
        _ => return Err("it granted a lock that was not asked for"),
    }
    while let Some(rank) = window.locks.grant() {
        window.reply(core, rank, Kind::Granted, 0, &[]);
    }
    Ok(())
}

fn unit(lock: Lock) -> u64 {
    if lock == Lock::Shared { 1 << 32 } else { 1 }
}

/// Spaces the looks at a lock's word, which wakes nobody when it changes.
#[derive(Default)]
pub(super) struct Backoff {
    /// The word's last value, and since when it has had that.
    still: Option<(u64, Instant)>,
}

impl Backoff {
    /// Makes progress until the next look at a word of `rank`, which has just held `seen`.
    pub fn pause(&mut self, call: &mut Call<'_, '_>, rank: usize, seen: u64) -> Result<()> {
        // The pause grows only while the lock stands still, so that sleepers cannot form a convoy.
        let now = call.engine.now();
        let since = self.still.filter(|&(last, _)| last == seen).map_or(now, |(_, since)| since);
        self.still = Some((seen, since));
        let pause = ((now - since) / 4).clamp(PAUSES.0, PAUSES.1);
        call.wait::<()>(Some(now + pause), |call| call.need(rank).map(|()| None)).map(drop)
    }
}

/// Takes a lock that is made of words.
fn take(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    let ticket = atomics::add_to_control(call, rank, REQUESTS_WORD, unit(lock))?;
    let ahead = if lock == Lock::Shared { u64::from(u32::MAX) } else { u64::MAX };
    let mut backoff = Backoff::default();
    loop {
        let releases = atomics::add_to_control(call, rank, RELEASES_WORD, 0)?;
        if releases & ahead == ticket & ahead {
            return Ok(());
        }
        backoff.pause(call, rank, releases)?;
    }
}

fn check_free_to_lock(call: &mut Call<'_, '_>) -> Result<()> {
    let window = call.window();
    if window.pscw.is_started() {
        return Err(Error::invalid("an epoch by start is still open"));
    }
    window.fence.make_way()
}

pub(super) fn lock(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    call.window().check_rank(rank)?;
    check_free_to_lock(call)?;
    if call.window().locks.held(rank).is_some() {
        return Err(Error::invalid(format!("rank {rank} is locked already")));
    }
    call.step().need(rank)?;
    // Whatever the wait was for at that moment, it is the lock's holders who keep it from ending.
    acquire(call, rank, lock).inspect_err(|_| call.window().replace_stall(Stall::Lock(rank)))?;
    let locks = &mut call.window().locks;
    locks.pairs[rank].held = Some(lock);
    locks.held += 1;
    Ok(())
}

/// Waits for the lock. After an error, the window is broken.
fn acquire(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    match (lock, call.window().domain) {
        (Lock::Unchecked, _) => {}
        (_, Domain::Software) => {
            call.window().locks.pairs[rank].asking = true;
            call.send(rank, Kind::Lock, u8::from(lock == Lock::Exclusive), 0)?;
            call.await_service(rank, |window| !window.locks.pairs[rank].asking)?;
            call.window().members[rank].frames.confirm_closed();
        }
        _ => take(call, rank, lock)?,
    }
    Ok(())
}

/// In rank order, so that two of these cannot wait for each other.
pub(super) fn lock_all(call: &mut Call<'_, '_>, how: Lock) -> Result<()> {
    if call.window().locks.any_held() {
        return Err(Error::invalid("a lock is still held"));
    }
    (0..call.window().members.len()).try_for_each(|rank| lock(call, rank, how))?;
    call.window().locks.all = true;
    Ok(())
}

/// Checks that a target is locked, or with `None` that any is.
pub(super) fn check_held(call: &mut Call<'_, '_>, rank: Option<usize>) -> Result<()> {
    rank.map_or(Ok(()), |rank| call.window().check_rank(rank))?;
    let locks = &call.window().locks;
    match rank {
        Some(rank) if locks.held(rank).is_none() => {
            Err(Error::invalid(format!("rank {rank} has not been locked")))
        }
        None if !locks.any_held() => Err(Error::invalid("no lock is held")),
        _ => Ok(()),
    }
}

pub(super) fn unlock(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    check_held(call, Some(rank))?;
    if call.window().locks.all {
        return Err(Error::invalid("all ranks were locked together, and must be unlocked so"));
    }
    give_up(call, rank)?;
    access::flush(call, rank)?;
    call.await_wire()
}

pub(super) fn unlock_all(call: &mut Call<'_, '_>) -> Result<()> {
    if !std::mem::take(&mut call.window().locks.all) {
        return Err(Error::invalid("the ranks have not all been locked together"));
    }
    (0..call.window().members.len()).try_for_each(|rank| give_up(call, rank))?;
    access::flush_all(call)?;
    call.await_wire()
}

/// Releases a lock such that its next holder sees all that was done under it.
fn give_up(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    let locks = &mut call.window().locks;
    let lock = locks.pairs[rank].held.take();
    locks.held -= 1;
    match (lock, call.window().domain) {
        (None | Some(Lock::Unchecked), _) => Ok(()),
        (_, Domain::Software) => {
            call.await_work_at(rank)?;
            access::ask(call, rank)?;
            call.send(rank, Kind::Unlock, 0, 0)
        }
        (Some(lock), _) => {
            access::flush(call, rank)?;
            atomics::add_to_control(call, rank, RELEASES_WORD, unit(lock)).map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_request_does_not_overtake_an_exclusive_one() {
        let mut locks = Locks::new(4);
        let granted = |locks: &mut Locks| std::iter::from_fn(|| locks.grant()).collect::<Vec<_>>();
        for (rank, exclusive) in [(0, false), (1, true), (2, false), (3, false)] {
            locks.on_lock(rank, exclusive).unwrap();
        }
        assert_eq!(granted(&mut locks), [0]);
        assert!(locks.on_unlock(1).is_err(), "it only waits");
        locks.on_unlock(0).unwrap();
        assert_eq!(granted(&mut locks), [1]);
        locks.on_unlock(1).unwrap();
        assert_eq!(granted(&mut locks), [2, 3]);
        assert!(locks.on_unlock(1).is_err(), "a duplicate");
        assert!(locks.on_lock(2, true).is_err(), "it holds the lock");
    }
}
