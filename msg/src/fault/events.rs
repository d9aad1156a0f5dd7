//! Failures that the caller has yet to collect.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fmt;

use rustc_hash::FxHashMap;
use tautline_driver::Failure;

use crate::{Address, Cause, CommId};

/// Beyond one event for each rank and this many more, outdated ones are dropped.
const SPARE_EVENTS: usize = 1024;

/// The failure of one process. See [`Endpoint::poll_failure`](crate::Endpoint::poll_failure).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailureEvent {
    /// The world, or for a peer from outside the job, the communicator that was shared with it.
    pub comm: CommId,
    /// Its rank there. If that is this endpoint's own, the others have given this endpoint up.
    pub rank: usize,
    /// How many earlier processes had held that rank.
    pub incarnation: u32,
    /// Why it is gone. [`Cause::Departed`] means that it left while others needed it, and
    /// [`Cause::LocalFault`] that it may well live, but out of this endpoint's reach.
    pub cause: Cause,
    /// The evidence, in words.
    pub detail: String,
    /// Where it was, unless it ended before it joined.
    pub address: Option<Address>,
    /// How many events before this one were dropped, because too many were left uncollected. Each
    /// was about a rank that has failed again since, or about a communicator that has been freed.
    pub dropped_before: usize,
}

impl FailureEvent {
    pub(crate) fn new(comm: CommId, rank: u32, address: Option<&Address>, why: &Failure) -> Self {
        Self {
            comm,
            rank: rank as usize,
            incarnation: address.map_or(0, Address::incarnation),
            cause: why.cause(),
            detail: why.detail().into(),
            address: address.cloned(),
            dropped_before: 0,
        }
    }
}

impl fmt::Display for FailureEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, incarnation, cause, detail, .. } = self;
        write!(f, "rank {rank} (incarnation {incarnation}): {cause} ({detail})")
    }
}

#[derive(Default)]
pub(crate) struct Events {
    queue: VecDeque<FailureEvent>,
    /// How many of those name each rank of each communicator.
    counts: FxHashMap<(CommId, usize), usize>,
}

impl Events {
    /// `exists` says whether a communicator has yet to be destroyed.
    pub fn push(
        &mut self,
        event: FailureEvent,
        job_size: u32,
        mut exists: impl FnMut(CommId) -> bool,
    ) {
        crate::log!(debug, %event, "a process has failed");
        *self.counts.entry((event.comm, event.rank)).or_default() += 1;
        self.queue.push_back(event);
        // Two go for each that comes, so that the queue shrinks after many were needed at once.
        for _ in 0..2 {
            if self.queue.len() > job_size as usize + SPARE_EVENTS {
                self.drop_outdated(&mut exists);
            }
        }
    }

    /// Drops the oldest event that a later one has overtaken, or whose communicator is gone.
    fn drop_outdated(&mut self, exists: &mut impl FnMut(CommId) -> bool) {
        let mut earlier = self.queue.range(..self.queue.len() - 1);
        let at = earlier.position(|it| self.counts[&(it.comm, it.rank)] > 1 || !exists(it.comm));
        if let Some((at, dropped)) = at.and_then(|at| Some((at, self.remove(at)?))) {
            self.queue[at].dropped_before += dropped.dropped_before + 1;
        }
    }

    fn remove(&mut self, at: usize) -> Option<FailureEvent> {
        let event = self.queue.remove(at)?;
        if let Entry::Occupied(mut count) = self.counts.entry((event.comm, event.rank)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(event)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn pop(&mut self) -> Option<FailureEvent> {
        self.remove(0)
    }

    pub fn put_back(&mut self, event: FailureEvent) {
        *self.counts.entry((event.comm, event.rank)).or_default() += 1;
        self.queue.push_front(event);
    }
}
