//! The endpoint's side of its completion queues.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use slab::Slab;
use tautline_driver::internal::heap::{Exhausted, Table};

use crate::Status;
use crate::error::Result;
use crate::p2p::unread::{Receipt, Unread};
use crate::state::RequestId;

/// What a dropped queue leaves.
pub(crate) struct Estate {
    pub number: u32,
    /// Whether its buffers can be read, so that its receives' messages can go back.
    pub is_readable: bool,
    /// `None` if there was no memory for this list, and the buffers have been leaked.
    pub entries: Option<Vec<Bequest>>,
}

/// A request of a dropped queue, unless it ended as it began, and its buffer.
pub(crate) type Bequest = (Option<RequestId>, Option<Box<dyn Send>>);

/// A queue does not borrow its endpoint, so on being dropped it leaves its buffers here.
#[derive(Default)]
pub(crate) struct Estates {
    any: AtomicBool,
    list: Mutex<Vec<Estate>>,
}

impl Estates {
    pub fn add(&self, estate: Estate) {
        self.list.lock().unwrap_or_else(PoisonError::into_inner).push(estate);
        // Relaxed: only a hint to take the lock.
        self.any.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn any(&self) -> bool {
        // Relaxed: as above.
        self.any.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<Estate> {
        // Relaxed: cleared before the lock is taken, so a later estate sets it again.
        self.any.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.list.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// An entry of a queue, and how its request has ended.
pub(crate) struct Ended {
    pub entry: u32,
    pub outcome: Result<Status>,
    /// The context id of its communicator, if it has a receipt.
    pub context: u64,
    pub receipt: Receipt,
}

impl Ended {
    pub fn take_unread(&mut self) -> Option<Unread> {
        Unread::of(self.context, &self.outcome, std::mem::take(&mut self.receipt))
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    /// By the queue's number.
    ended: Slab<VecDeque<Ended>>,
    /// How many that is in all.
    outcomes: usize,
    pub estates: Arc<Estates>,
}

impl Queues {
    pub fn open(&mut self) -> u32 {
        self.ended.insert(VecDeque::new()) as u32
    }

    /// Makes sure that a queue can hold so many outcomes in all.
    #[inline]
    pub fn make_room(&mut self, queue: u32, outcomes: usize) -> Result<(), Exhausted> {
        let ended = &mut self.ended[queue as usize];
        ended.make_room(outcomes - ended.len())
    }

    /// Returns the outcomes that nobody has taken.
    pub fn close(&mut self, queue: u32) -> VecDeque<Ended> {
        let untaken = self.ended.remove(queue as usize);
        self.outcomes -= untaken.len();
        untaken
    }

    pub fn hold_outcomes(&self) -> bool {
        self.outcomes > 0
    }

    #[inline]
    pub fn has_outcome(&self, queue: u32) -> bool {
        !self.ended[queue as usize].is_empty()
    }

    #[inline]
    pub fn deliver(&mut self, queue: u32, ended: Ended) {
        self.ended[queue as usize].push_back(ended);
        self.outcomes += 1;
    }

    #[inline]
    pub fn take(&mut self, queue: u32) -> Option<Ended> {
        self.ended[queue as usize].pop_front().inspect(|_| self.outcomes -= 1)
    }
}
