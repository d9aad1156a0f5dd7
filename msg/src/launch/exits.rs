//! Putting exits in the order of the failures behind them.
//!
//! A rank that has failed can exit later than a survivor that saw it fail: the kernel closes its
//! links first, and it may have destructors or a wrapper script to finish. The survivor's exit is
//! then held back.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::Duration;

use crate::join::deadline::Deadline;

/// How long an exit is held. A rank that others have given up may never exit.
pub const HOLD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Exits {
    /// Ranks in the order of the first sign of their end, with the status of those that have exited.
    queue: VecDeque<(u32, Option<ExitStatus>)>,
    /// Set while an exit is held.
    release_at: Option<Deadline>,
}

impl Exits {
    /// Notes that a rank has failed, before its exit.
    pub fn expect(&mut self, rank: u32) {
        if !self.queue.iter().any(|&(known, _)| known == rank) {
            self.queue.push_back((rank, None));
        }
    }

    /// Stops expecting a rank's exit.
    pub fn forget(&mut self, rank: u32) {
        self.queue.retain(|&(known, _)| known != rank);
    }

    pub fn push(&mut self, rank: u32, status: ExitStatus) {
        match self.queue.iter_mut().find(|(known, _)| *known == rank) {
            Some((_, expected)) => *expected = Some(status),
            None => self.queue.push_back((rank, Some(status))),
        }
    }

    /// The next exit, once no earlier failure is outstanding or it has been held for `hold`.
    pub fn pop(&mut self, hold: Duration) -> Option<(u32, ExitStatus)> {
        let first = self.queue.iter().position(|(_, status)| status.is_some())?;
        if first > 0
            && !hold.is_zero()
            && !self.release_at.get_or_insert(Deadline::after(hold)).has_passed()
        {
            return None;
        }
        self.release_at = None;
        let (rank, status) = self.queue.drain(..=first).next_back()?;
        Some((rank, status?))
    }

    /// How long until an exit that is held is due.
    pub fn patience(&self) -> Duration {
        self.release_at.map_or(Duration::MAX, Deadline::left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(exits: &mut Exits, hold: Duration) -> Vec<u32> {
        std::iter::from_fn(|| exits.pop(hold)).map(|(rank, _)| rank).collect()
    }

    #[test]
    fn exits_wait_for_those_of_earlier_failures() {
        let (mut exits, status) = (Exits::default(), ExitStatus::default());
        exits.push(5, status);
        [3, 1, 3].into_iter().for_each(|rank| exits.expect(rank));
        [0, 1].into_iter().for_each(|rank| exits.push(rank, status));
        assert_eq!(ranks(&mut exits, Duration::MAX), [5]);
        exits.push(3, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), [3, 1, 0]);
        assert_eq!(exits.patience(), Duration::MAX);
    }

    #[test]
    fn a_rank_that_goes_on_holds_nobody_up_for_ever() {
        let (mut exits, status) = (Exits::default(), ExitStatus::default());
        exits.expect(1);
        exits.push(0, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), []);
        exits.forget(1);
        assert_eq!(ranks(&mut exits, Duration::MAX), [0]);

        exits.expect(1);
        exits.push(2, status);
        let held = ranks(&mut exits, Duration::from_millis(1));
        std::thread::sleep(exits.patience().min(HOLD));
        assert_eq!([held, ranks(&mut exits, HOLD)].concat(), [2]);
        exits.push(3, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), [3]);
    }
}
