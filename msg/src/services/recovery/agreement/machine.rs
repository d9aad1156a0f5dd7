//! One rank's part in one agreement. It does no I/O.
//!
//! The first two waves are those of the early-returning algorithm (ERA): votes go up a tree that
//! closes over the dead, the root's decision comes down, and a new root decides afresh only if no
//! child has a decision. Two more waves confirm that every live rank holds it before any returns.
//! So a rank that returns owes nothing: it keeps no record, answers any late question with `Done`,
//! and may exit at once without the others ever deciding differently.
//!
//! A rank must be called gone only after its last message has been given to [`Machine::hear`].

use std::collections::BTreeSet;

use super::ballot::Ballot;
use super::tree;
use crate::Cause;

#[derive(Clone, Debug)]
pub(crate) enum Word {
    /// Upwards: the merged votes of all live ranks from the sender down.
    Vote(Ballot),
    /// Downwards.
    Decision(Ballot),
    /// Upwards: all live ranks from the sender down hold this decision.
    Held(Ballot),
    /// Every live rank holds the decision, if there is one.
    Done,
}

impl Word {
    /// Whether it names only ranks below `size`.
    pub fn fits(&self, size: u32) -> bool {
        match self {
            Self::Vote(ballot) | Self::Decision(ballot) | Self::Held(ballot) => ballot.fits(size),
            Self::Done => true,
        }
    }
}

pub(crate) enum Step {
    Waiting,
    Decided(Ballot),
    /// A member will never vote, because it does not have the communicator.
    Abandoned,
}

pub(crate) struct Machine {
    rank: u32,
    size: u32,
    /// The votes so far, or the decision.
    ballot: Ballot,
    is_decided: bool,
    /// The ranks that have answered the present wave: with `Vote`, or once decided with `Held`.
    answered: BTreeSet<u32>,
    told: BTreeSet<u32>,
    /// The parent that has this rank's own answer to the present wave.
    reported_to: Option<u32>,
    /// The ranks that may wait for `Done` from this one.
    callers: BTreeSet<u32>,
    is_done: bool,
    /// The ranks whose end must be noticed, as of the last step.
    pub children: Vec<u32>,
}

impl Machine {
    pub fn new(rank: u32, size: u32, ballot: Ballot) -> Self {
        let (is_decided, answered, told, reported_to, callers, is_done, children) =
            Default::default();
        Self {
            rank,
            size,
            ballot,
            is_decided,
            answered,
            told,
            reported_to,
            callers,
            is_done,
            children,
        }
    }

    pub fn hear(&mut self, from: u32, word: Word) {
        self.callers.insert(from);
        match word {
            Word::Vote(_) if self.is_decided => {}
            Word::Vote(ballot) => {
                self.ballot.merge(ballot);
                self.answered.insert(from);
            }
            Word::Decision(ballot) => self.decide(Some(ballot)),
            Word::Held(ballot) => {
                self.decide(Some(ballot));
                self.answered.insert(from);
            }
            Word::Done => {
                self.is_done = true;
                self.callers.remove(&from);
            }
        }
    }

    /// Adopts another rank's decision, or makes one of the votes. The first decision stands.
    fn decide(&mut self, theirs: Option<Ballot>) {
        if !std::mem::replace(&mut self.is_decided, true) {
            self.ballot = theirs.unwrap_or_else(|| std::mem::take(&mut self.ballot));
            (self.answered, self.reported_to) = Default::default();
        }
    }

    /// Goes as far as it can. Call it after each word and each end of a member, until it is over.
    pub fn step(
        &mut self,
        gone: impl Fn(u32) -> Option<Cause>,
        mut say: impl FnMut(u32, Word),
    ) -> Step {
        let lives = |rank| gone(rank).is_none();
        let parent = tree::parent(self.rank, lives);
        self.children = tree::children(self.rank, self.size, lives);
        if !self.is_done && !self.is_decided && self.is_due(parent) {
            for (rank, cause) in (0..self.size).filter_map(|rank| Some((rank, gone(rank)?))) {
                self.ballot.note_loss(rank, cause);
            }
            match parent {
                Some(parent) => {
                    say(*self.reported_to.insert(parent), Word::Vote(self.ballot.clone()))
                }
                None => self.decide(None),
            }
        }
        if !self.is_done && self.is_decided {
            for &child in self.children.iter().filter(|child| !self.answered.contains(child)) {
                if self.told.insert(child) {
                    self.callers.insert(child);
                    say(child, Word::Decision(self.ballot.clone()));
                }
            }
            match parent {
                _ if !self.is_due(parent) => {}
                Some(parent) => {
                    say(*self.reported_to.insert(parent), Word::Held(self.ballot.clone()))
                }
                None => self.is_done = true,
            }
        }
        if !self.is_done {
            return Step::Waiting;
        }
        if !self.is_decided {
            self.callers.extend(self.children.iter().chain(&parent));
        }
        self.callers.iter().filter(|&&rank| lives(rank)).for_each(|&rank| say(rank, Word::Done));
        if self.is_decided {
            Step::Decided(std::mem::take(&mut self.ballot))
        } else {
            Step::Abandoned
        }
    }

    /// Whether all children have answered the present wave, and the parent has yet to hear so.
    fn is_due(&self, parent: Option<u32>) -> bool {
        (parent.is_none() || parent != self.reported_to)
            && self.children.iter().all(|child| self.answered.contains(child))
    }
}
