//! The outcomes that wait in the caller's completion queues, and those that nobody waits for.

use std::collections::VecDeque;

use slab::Slab;
use tautline_core::{Completion, Error, ErrorKind, Owner, Result, Status};

/// An endpoint's completion queues, by number.
#[derive(Default)]
pub(crate) struct CompletionQueues {
    /// Each completion comes with its queue's own number for the request.
    queues: Slab<VecDeque<(u32, Completion)>>,
    /// How many completions all queues hold.
    total: usize,
    /// The first error that nobody was waiting for, which closing reports.
    unheard: Option<Error>,
}

impl CompletionQueues {
    /// Opens a queue, and returns its number.
    pub fn open(&mut self) -> u32 {
        self.queues.insert(VecDeque::new()) as u32
    }

    /// Closes a queue, and returns what nobody has taken from it.
    pub fn close(&mut self, queue: u32) -> VecDeque<(u32, Completion)> {
        let untaken = self.queues.remove(queue as usize);
        self.total -= untaken.len();
        untaken
    }

    /// Makes room in a queue for this many completions in all.
    #[inline]
    pub fn try_reserve(&mut self, queue: u32, completions: usize) -> Result<()> {
        let queue = &mut self.queues[queue as usize];
        queue.try_reserve(completions - queue.len()).map_err(|_| Error::out_of_memory())
    }

    /// Whether any queue holds a completion.
    pub fn hold_any(&self) -> bool {
        self.total > 0
    }

    /// Whether this queue holds a completion.
    #[inline]
    pub fn has_any(&self, queue: u32) -> bool {
        !self.queues[queue as usize].is_empty()
    }

    /// Adds a completion to a queue.
    #[inline]
    pub fn push(&mut self, queue: u32, entry: u32, completion: Completion) {
        self.queues[queue as usize].push_back((entry, completion));
        self.total += 1;
    }

    #[inline]
    pub fn on_completion(&mut self, owner: Owner, completion: Completion) {
        match owner {
            Owner::Queue(queue, entry) => self.push(queue, entry, completion),
            _ => self.on_unheard(completion.outcome),
        }
    }

    /// Takes an outcome that nobody is waiting for. A failed send is reported at close.
    pub fn on_unheard(&mut self, outcome: Result<Status>) {
        let is_lost = |it: &Error| it.delivery().is_some() && it.kind() != ErrorKind::Cancelled;
        outcome.err().filter(is_lost).into_iter().for_each(|error| self.report_at_close(error));
    }

    /// Has closing report an error, unless it has an earlier one.
    pub fn report_at_close(&mut self, error: Error) {
        self.unheard.get_or_insert(error);
    }

    pub fn take_unheard(&mut self) -> Option<Error> {
        self.unheard.take()
    }

    /// Takes a queue's oldest completion.
    #[inline]
    pub fn pop(&mut self, queue: u32) -> Option<(u32, Completion)> {
        self.queues[queue as usize].pop_front().inspect(|_| self.total -= 1)
    }
}
