//! The state of shared and exclusive locks, which are granted in the order of their requests.
//!
//! In the software domain the target keeps a [`LockQueue`]. In the other domains a lock is a ticket
//! lock: two words of the target's memory count requests and releases, with shared locks in the
//! high half and exclusive locks in the low half.

use std::collections::VecDeque;

use tautline_core::{Error, Result, Violation};

use super::frames::{Kind, Signal};

/// The size of a rank's lock words. Each of the two locks has a cache line of its own.
pub(super) const LOCK_WORDS_BYTES: usize = 128;

/// One of a rank's lock words. The value is its offset in bytes.
#[derive(Clone, Copy)]
pub(crate) enum LockWord {
    Requests = 0,
    Releases = 8,
    /// See [`super::update_lock`].
    Update = 64,
}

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

impl Lock {
    /// What a request or a release adds to its word.
    pub(crate) fn increment(self) -> u64 {
        if self == Self::Shared { 1 << 32 } else { 1 }
    }

    /// Whether every conflicting lock that was requested before `ticket` has been released.
    pub(crate) fn is_granted(self, ticket: u64, releases: u64) -> bool {
        let conflicting = if self == Self::Shared { u64::from(u32::MAX) } else { u64::MAX };
        releases & conflicting == ticket & conflicting
    }
}

/// The locks that this rank holds as an origin.
pub(crate) struct HeldLocks {
    by_target: Vec<Option<Lock>>,
    count: usize,
    /// Whether `lock_all` took the locks.
    is_lock_all: bool,
    /// The target whose `Granted` this rank waits for.
    requested: Option<usize>,
}

impl HeldLocks {
    pub(super) fn new(size: usize) -> Self {
        Self { by_target: vec![None; size], count: 0, is_lock_all: false, requested: None }
    }

    #[inline]
    pub fn holds_any(&self) -> bool {
        self.count > 0
    }

    #[inline]
    pub(super) fn holds(&self, target: usize) -> bool {
        self.by_target.get(target).is_some_and(Option::is_some)
    }

    /// Returns the `Lock` to send to `target`.
    pub fn request(&mut self, target: usize, lock: Lock) -> Signal {
        self.requested = Some(target);
        Signal::new(Kind::Lock, u8::from(lock == Lock::Exclusive), 0)
    }

    pub fn awaits_grant(&self) -> bool {
        self.requested.is_some()
    }

    pub(super) fn on_granted(&mut self, from: usize) -> Result<(), Violation> {
        let granted = self.requested.take_if(|target| *target == from);
        granted.map(drop).ok_or("it granted a lock that was not asked for")
    }

    pub fn insert(&mut self, target: usize, lock: Lock) {
        self.by_target[target] = Some(lock);
        self.count += 1;
    }

    pub fn remove(&mut self, target: usize) -> Option<Lock> {
        self.by_target[target].take().inspect(|_| self.count -= 1)
    }

    pub fn mark_lock_all(&mut self) {
        self.is_lock_all = true;
    }

    pub fn check_not_lock_all(&self) -> Result<()> {
        if self.is_lock_all {
            return Err(Error::invalid("all ranks were locked together, and must be unlocked so"));
        }
        Ok(())
    }

    pub fn end_lock_all(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_lock_all) {
            return Err(Error::invalid("the ranks have not all been locked together"));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    None,
    Waiting,
    Holding,
}

/// This rank's own lock, in the software domain.
pub(super) struct LockQueue {
    by_origin: Vec<Claim>,
    /// Each origin that waits, and whether it wants an exclusive lock.
    waiting: VecDeque<(usize, bool)>,
    holders: usize,
    /// Whether the latest grant was exclusive.
    exclusive: bool,
}

impl LockQueue {
    pub fn new(size: usize) -> Self {
        let by_origin = vec![Claim::None; size];
        Self { by_origin, waiting: VecDeque::new(), holders: 0, exclusive: false }
    }

    pub fn on_lock(&mut self, from: usize, exclusive: bool) -> Result<(), Violation> {
        if std::mem::replace(&mut self.by_origin[from], Claim::Waiting) != Claim::None {
            return Err("it asked for a lock twice");
        }
        self.waiting.push_back((from, exclusive));
        Ok(())
    }

    pub fn on_unlock(&mut self, from: usize) -> Result<(), Violation> {
        if self.by_origin[from] != Claim::Holding {
            return Err("it released a lock that it did not hold");
        }
        self.by_origin[from] = Claim::None;
        self.holders -= 1;
        Ok(())
    }

    /// Grants the lock to the first origin that waits, unless that conflicts with a holder.
    pub fn grant(&mut self) -> Option<usize> {
        let &(rank, exclusive) = self.waiting.front()?;
        (self.holders == 0 || !(exclusive || self.exclusive)).then(|| {
            self.waiting.pop_front();
            (self.holders, self.exclusive) = (self.holders + 1, exclusive);
            self.by_origin[rank] = Claim::Holding;
            rank
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_request_does_not_overtake_an_exclusive_one() {
        let mut locks = LockQueue::new(4);
        let granted =
            |locks: &mut LockQueue| std::iter::from_fn(|| locks.grant()).collect::<Vec<_>>();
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
