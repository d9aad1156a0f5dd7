//! Fences: a dissemination barrier that no access of the closing epoch crosses.
//!
//! With three ranks or more, each has its records confirmed before it enters, so whoever leaves the
//! barrier knows that all accesses are complete. With two there is no third party to overtake
//! anything: the marker rides behind the records, and one exchange is all that it takes.

use super::access;
use super::call::Call;
use super::frames::Kind;
use super::state::Stall;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::Violation;

/// Marks the fence that `free` makes, so that it cannot be mistaken for another.
const LAST: u8 = 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Epoch {
    Closed,
    /// A fence has opened one, but another kind of epoch may still take its place.
    Unused,
    Used,
}

/// What the partner of one round has said.
#[derive(Clone, Copy, Default)]
struct Round {
    markers: u64,
    /// The number of its fence in `free`.
    last: Option<u64>,
}

pub(super) struct Fence {
    rank: usize,
    size: usize,
    entered: u64,
    rounds: Vec<Round>,
    epoch: Epoch,
}

/// What follows a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Epoch,
    Nothing,
    Free,
}

impl Fence {
    pub fn new(rank: usize, size: usize) -> Self {
        let rounds = vec![Round::default(); size.next_power_of_two().ilog2() as usize];
        Self { rank, size, entered: 0, rounds, epoch: Epoch::Closed }
    }

    /// Notes an access, and says whether an epoch is open for it.
    #[inline]
    pub fn enter_epoch(&mut self) -> bool {
        if self.epoch != Epoch::Closed {
            self.epoch = Epoch::Used;
        }
        self.epoch == Epoch::Used
    }

    /// How many fences this rank has entered.
    pub fn entered(&self) -> u64 {
        self.entered
    }

    /// Checks that another kind of epoch may begin.
    pub fn make_way(&self) -> Result<()> {
        if self.epoch == Epoch::Used {
            return Err(Error::invalid("a fence epoch has accesses; close it with a fence first"));
        }
        Ok(())
    }

    /// Whom this rank tells in a round, and whom it hears from.
    #[inline]
    fn partners(&self, round: usize) -> (usize, usize) {
        let wrap = |rank| if rank >= self.size { rank - self.size } else { rank };
        (wrap(self.rank + (1 << round)), wrap(self.rank + self.size - (1 << round)))
    }

    #[inline]
    pub fn on_marker(&mut self, from: usize, detail: u8, number: u64) -> Result<(), Violation> {
        let index = usize::from(detail & !LAST);
        if index >= self.rounds.len() || self.partners(index).1 != from {
            return Err("it sent a fence's marker to the wrong rank");
        }
        let round = &mut self.rounds[index];
        // No rank can leave a fence that this one has yet to enter.
        if number != round.markers + 1 || number > self.entered + 1 {
            return Err("it sent a fence's marker out of turn");
        }
        round.markers = number;
        round.last = round.last.or((detail & LAST != 0).then_some(number));
        Ok(())
    }
}

#[inline]
pub(super) fn run(call: &mut Call<'_, '_>, then: Then) -> Result<()> {
    let window = call.window();
    window.check_idle()?;
    let number = window.fence.entered + 1;
    pass(call, then).inspect_err(|_| call.window().replace_stall(Stall::Fence(number)))
}

#[inline]
fn pass(call: &mut Call<'_, '_>, then: Then) -> Result<()> {
    if call.window().members.len() > 2 {
        access::flush_all(call)?;
    }
    call.await_work(|window| window.work == 0)?;

    let fence = &mut call.window().fence;
    fence.entered += 1;
    let (number, last) = (fence.entered, then == Then::Free);
    for round in 0..fence.rounds.len() {
        let (to, from) = call.window().fence.partners(round);
        let detail = round as u8 | if last { LAST } else { 0 };
        access::close_with(call, to, (Kind::Fence, detail, number))?;
        call.await_call(from, |window| window.fence.rounds[round].markers >= number)?;
        let window = call.window();
        if (window.fence.rounds[round].last == Some(number)) != last {
            let (freeing, other) = if last { (window.rank, from) } else { (from, window.rank) };
            let why = format!("rank {freeing} frees the window while rank {other} is in a fence");
            window.fail(Error::new(ErrorKind::Abandoned, why));
            return call.step().check();
        }
    }
    call.window().fence.epoch = if then == Then::Epoch { Epoch::Unused } else { Epoch::Closed };
    call.await_wire()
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
        assert!(fence.on_marker(4, LAST, 2).is_ok());
        assert_eq!(fence.rounds[0].last, Some(2));
    }
}
