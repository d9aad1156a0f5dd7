//! One rank's part in one agreement, as a state machine without I/O.
//!
//! An agreement has four waves through a [`tree`] that skips the dead. The first two are those of
//! the early-returning algorithm (ERA): votes go up, and the root's decision comes down. A new root
//! decides afresh only if none of its children has a decision.
//!
//! `Held` then goes up and `Done` comes down, to confirm that every live rank has the decision
//! before any returns. So a rank that has returned keeps no record, and answers any late message
//! with `Done`. It may exit at once, and the others still cannot decide differently.
//!
//! A rank must be reported as gone only after [`Machine::receive`] has had its last message.

use std::collections::BTreeSet;

use tautline_driver::Cause;

use super::ballot::Ballot;
use super::message::Message;
use super::tree;

pub(super) enum Step {
    Waiting,
    Decided(Ballot),
    /// A member will never vote, because it does not have the communicator.
    Abandoned,
}

#[derive(Default)]
pub(super) struct Machine {
    rank: u32,
    size: u32,
    /// The votes so far, or the decision.
    ballot: Ballot,
    is_decided: bool,
    /// The ranks that have answered the present wave: with `Vote`, or once decided with `Held`.
    answered: BTreeSet<u32>,
    /// The children that have been sent the decision.
    sent_decision: BTreeSet<u32>,
    /// The parent to which this rank has sent its own answer in the present wave.
    reported_to: Option<u32>,
    /// The ranks that may be waiting for this rank's `Done`.
    waiters: BTreeSet<u32>,
    is_done: bool,
    children: Vec<u32>,
}

impl Machine {
    pub fn new(rank: u32, size: u32, ballot: Ballot) -> Self {
        Self { rank, size, ballot, ..Self::default() }
    }

    /// The children as of the last step. The caller must make sure that their deaths are noticed.
    pub fn children(&self) -> &[u32] {
        &self.children
    }

    pub fn receive(&mut self, from: u32, message: Message) {
        self.waiters.insert(from);
        match message {
            Message::Vote(_) if self.is_decided => {}
            Message::Vote(ballot) => {
                self.ballot.merge(ballot);
                self.answered.insert(from);
            }
            Message::Decision(ballot) => self.decide(Some(ballot)),
            Message::Held(ballot) => {
                self.decide(Some(ballot));
                self.answered.insert(from);
            }
            Message::Done => {
                self.is_done = true;
                self.waiters.remove(&from);
            }
        }
    }

    /// Adopts another rank's decision, or else turns the votes into one. The first decision stands.
    fn decide(&mut self, theirs: Option<Ballot>) {
        if !std::mem::replace(&mut self.is_decided, true) {
            self.ballot = theirs.unwrap_or_else(|| std::mem::take(&mut self.ballot));
            (self.answered, self.reported_to) = Default::default();
        }
    }

    /// Sends what is due. Call this after each message and each death, for as long as the result is
    /// [`Step::Waiting`]. `gone` gives the cause of a rank's end.
    pub fn step(
        &mut self,
        gone: impl Fn(u32) -> Option<Cause>,
        mut send: impl FnMut(u32, Message),
    ) -> Step {
        let is_alive = |rank| gone(rank).is_none();
        let parent = tree::parent(self.rank, is_alive);
        self.children = tree::children(self.rank, self.size, is_alive);
        if !self.is_done && !self.is_decided && self.can_report(parent) {
            for (rank, cause) in (0..self.size).filter_map(|rank| Some((rank, gone(rank)?))) {
                self.ballot.note_loss(rank, cause);
            }
            match parent {
                Some(parent) => {
                    send(*self.reported_to.insert(parent), Message::Vote(self.ballot.clone()))
                }
                None => self.decide(None),
            }
        }
        if !self.is_done && self.is_decided {
            for &child in self.children.iter().filter(|child| !self.answered.contains(child)) {
                if self.sent_decision.insert(child) {
                    self.waiters.insert(child);
                    send(child, Message::Decision(self.ballot.clone()));
                }
            }
            match parent {
                _ if !self.can_report(parent) => {}
                Some(parent) => {
                    send(*self.reported_to.insert(parent), Message::Held(self.ballot.clone()))
                }
                None => self.is_done = true,
            }
        }
        if !self.is_done {
            return Step::Waiting;
        }
        if !self.is_decided {
            self.waiters.extend(self.children.iter().chain(&parent));
        }
        self.waiters
            .iter()
            .filter(|&&rank| is_alive(rank))
            .for_each(|&rank| send(rank, Message::Done));
        if self.is_decided {
            Step::Decided(std::mem::take(&mut self.ballot))
        } else {
            Step::Abandoned
        }
    }

    /// Whether all children have answered the present wave, and the parent has not been told.
    fn can_report(&self, parent: Option<u32>) -> bool {
        (parent.is_none() || parent != self.reported_to)
            && self.children.iter().all(|child| self.answered.contains(child))
    }
}
