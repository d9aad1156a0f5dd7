//! Failures that the caller has yet to collect.

use std::collections::VecDeque;
use std::fmt;

use tautline_driver::Failure;

use crate::{Address, Cause, CommId};

/// Room beyond one event for each rank, for replacements and for peers from outside the job.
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
    /// How many events before this one were dropped, because too many were left uncollected.
    pub dropped_before: usize,
}

impl FailureEvent {
    pub(super) fn new(comm: CommId, rank: u32, address: Option<&Address>, why: &Failure) -> Self {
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
pub(super) struct Events {
    queue: VecDeque<FailureEvent>,
    dropped: usize,
}

impl Events {
    pub fn push(&mut self, event: FailureEvent, job_size: u32) {
        crate::log!(debug, %event, "a process has failed");
        if self.queue.len() >= job_size as usize + SPARE_EVENTS {
            self.queue.pop_front();
            self.dropped += 1;
        }
        self.queue.push_back(event);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn pop(&mut self) -> Option<FailureEvent> {
        let event = self.queue.pop_front()?;
        Some(FailureEvent { dropped_before: std::mem::take(&mut self.dropped), ..event })
    }
}
