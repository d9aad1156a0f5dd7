//! Orders exits by the failures that caused them.
//!
//! A failed rank can exit later than a survivor that saw it fail. The kernel closes the rank's
//! links first, and destructors or a wrapper script may still have to finish. The survivor's exit
//! is then held back until the failed rank has exited.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::Duration;

use crate::deadline::Deadline;

/// The longest that an exit is held. A rank that was reported as failed may never exit.
pub const MAX_HOLD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ExitQueue {
    /// Ranks in the order in which they were reported or exited. A rank that has exited has a
    /// status.
    queue: VecDeque<(u32, Option<ExitStatus>)>,
    /// Set while an exit is held.
    release_at: Option<Deadline>,
}

impl ExitQueue {
    /// Records that a rank was reported as failed, so that later exits wait for its exit.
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

    /// Returns the next exit, if no earlier failure is outstanding or the exit has waited for
    /// `hold`.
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

    /// How long until a held exit is released.
    pub fn next_timeout(&self) -> Duration {
        self.release_at.map_or(Duration::MAX, Deadline::left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(exits: &mut ExitQueue, hold: Duration) -> Vec<u32> {
        std::iter::from_fn(|| exits.pop(hold)).map(|(rank, _)| rank).collect()
    }

    #[test]
    fn exits_wait_for_those_of_earlier_failures() {
        let (mut exits, status) = (ExitQueue::default(), ExitStatus::default());
        exits.push(5, status);
        [3, 1, 3].into_iter().for_each(|rank| exits.expect(rank));
        [0, 1].into_iter().for_each(|rank| exits.push(rank, status));
        assert_eq!(ranks(&mut exits, Duration::MAX), [5]);
        exits.push(3, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), [3, 1, 0]);
        assert_eq!(exits.next_timeout(), Duration::MAX);
    }

    #[test]
    fn a_rank_that_goes_on_holds_nobody_up_for_ever() {
        let (mut exits, status) = (ExitQueue::default(), ExitStatus::default());
        exits.expect(1);
        exits.push(0, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), []);
        exits.forget(1);
        assert_eq!(ranks(&mut exits, Duration::MAX), [0]);

        exits.expect(1);
        exits.push(2, status);
        let held = ranks(&mut exits, Duration::from_millis(1));
        std::thread::sleep(exits.next_timeout().min(MAX_HOLD));
        assert_eq!([held, ranks(&mut exits, MAX_HOLD)].concat(), [2]);
        exits.push(3, status);
        assert_eq!(ranks(&mut exits, Duration::MAX), [3]);
    }
}
