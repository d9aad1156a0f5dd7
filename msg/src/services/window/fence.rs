//! The state of fences. A fence is a dissemination barrier: in round `k`, each rank sends a marker
//! to the rank `2^k` places ahead.

use tautline_core::{Error, ErrorKind, Result, Violation};

use super::frames::{Kind, Signal};

/// Set in the markers of the fence that `free` makes, so that no other fence can match it.
const FREEING: u8 = 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Epoch {
    Closed,
    /// A fence has opened an epoch with no access yet. Another kind of epoch may still replace it.
    Unused,
    Used,
}

/// The markers that have come in one round.
#[derive(Clone, Copy, Default)]
struct Round {
    markers: u64,
    /// The number of the fence in which the sender frees the window.
    freeing: Option<u64>,
}

/// What follows a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AfterFence {
    Epoch,
    Nothing,
    Free,
}

pub(crate) struct Fence {
    rank: usize,
    size: usize,
    entered: u64,
    rounds: Vec<Round>,
    epoch: Epoch,
}

impl Fence {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        let rounds = vec![Round::default(); size.next_power_of_two().ilog2() as usize];
        Self { rank, size, entered: 0, rounds, epoch: Epoch::Closed }
    }

    /// Records an access, and says whether a fence epoch is open for it.
    #[inline]
    pub(super) fn use_epoch(&mut self) -> bool {
        if self.epoch != Epoch::Closed {
            self.epoch = Epoch::Used;
        }
        self.epoch == Epoch::Used
    }

    /// Checks that another kind of epoch may begin.
    pub(super) fn check_unused(&self) -> Result<()> {
        if self.epoch == Epoch::Used {
            return Err(Error::invalid("a fence epoch has accesses; close it with a fence first"));
        }
        Ok(())
    }

    /// How many fences this rank has entered.
    #[inline]
    pub fn entered(&self) -> u64 {
        self.entered
    }

    /// Enters the next fence, and returns how many rounds it has.
    #[inline]
    pub fn enter(&mut self) -> usize {
        self.entered += 1;
        self.rounds.len()
    }

    /// The rank that this rank sends to in a round, and the rank that it hears from.
    #[inline]
    pub fn partners(&self, round: usize) -> (usize, usize) {
        let wrap = |rank| if rank >= self.size { rank - self.size } else { rank };
        (wrap(self.rank + (1 << round)), wrap(self.rank + self.size - (1 << round)))
    }

    #[inline]
    pub fn marker(&self, round: usize, after: AfterFence) -> Signal {
        let freeing = if after == AfterFence::Free { FREEING } else { 0 };
        Signal::new(Kind::Fence, round as u8 | freeing, self.entered)
    }

    #[inline]
    pub fn has_marker(&self, round: usize) -> bool {
        self.rounds[round].markers >= self.entered
    }

    /// Checks that either both ranks of a round are freeing the window, or neither is.
    #[inline]
    pub fn check_marker(&self, round: usize, after: AfterFence) -> Result<()> {
        let is_freeing = after == AfterFence::Free;
        if (self.rounds[round].freeing == Some(self.entered)) == is_freeing {
            return Ok(());
        }
        let from = self.partners(round).1;
        let (freeing, other) = if is_freeing { (self.rank, from) } else { (from, self.rank) };
        let why = format!("rank {freeing} frees the window while rank {other} is in a fence");
        Err(Error::new(ErrorKind::Abandoned, why))
    }

    #[inline]
    pub fn leave(&mut self, after: AfterFence) {
        self.epoch = if after == AfterFence::Epoch { Epoch::Unused } else { Epoch::Closed };
    }

    #[inline]
    pub(super) fn on_marker(
        &mut self,
        from: usize,
        detail: u8,
        number: u64,
    ) -> Result<(), Violation> {
        let index = usize::from(detail & !FREEING);
        if index >= self.rounds.len() || self.partners(index).1 != from {
            return Err("it sent a fence's marker to the wrong rank");
        }
        let round = &mut self.rounds[index];
        // A sender is at most one fence ahead, as it cannot leave a fence before this rank enters.
        if number != round.markers + 1 || number > self.entered + 1 {
            return Err("it sent a fence's marker out of turn");
        }
        round.markers = number;
        round.freeing = round.freeing.or((detail & FREEING != 0).then_some(number));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_marker_of_the_right_partner_counts() {
        let mut fence = Fence::new(0, 5);
        assert!(fence.on_marker(3, 0, 1).is_err(), "the wrong partner");
        assert!(fence.on_marker(4, 3, 1).is_err(), "no such round");
        assert!(fence.on_marker(4, 0, 2).is_err(), "one was skipped");
        assert!(fence.on_marker(4, 0, 1).is_ok());
        assert!(fence.on_marker(4, 0, 1).is_err(), "a duplicate");
        assert!(fence.on_marker(4, 0, 2).is_err(), "too far ahead");
        fence.entered = 1;
        assert!(fence.on_marker(4, FREEING, 2).is_ok());
        assert_eq!(fence.rounds[0].freeing, Some(2));
    }
}
