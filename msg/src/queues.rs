//! The endpoint's side of its completion queues.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use slab::Slab;

use crate::Status;
use crate::error::Result;
use crate::state::RequestId;

/// What a dropped queue leaves: its number, and its open requests with their buffers.
pub(crate) type Estate = (u32, Vec<(RequestId, Option<Box<dyn Send>>)>);

/// A queue does not borrow its endpoint, so on being dropped it leaves its buffers here.
#[derive(Default)]
pub(crate) struct Executor {
    has_estates: AtomicBool,
    estates: Mutex<Vec<Estate>>,
}

impl Executor {
    pub fn bequeath(&self, estate: Estate) {
        self.estates.lock().unwrap_or_else(PoisonError::into_inner).push(estate);
        // Relaxed: only a hint to take the lock.
        self.has_estates.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn has_estates(&self) -> bool {
        // Relaxed: as above.
        self.has_estates.load(Ordering::Relaxed)
    }

    pub fn take_estates(&self) -> Vec<Estate> {
        // Relaxed: cleared before the lock is taken, so a later estate sets it again.
        self.has_estates.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.estates.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    /// For each queue, the entries that have ended.
    pub ended: Slab<VecDeque<(u32, Result<Status>)>>,
    pub executor: Arc<Executor>,
}

impl Queues {
    pub fn hold_outcomes(&self) -> bool {
        self.ended.iter().any(|(_, ended)| !ended.is_empty())
    }

    pub fn deliver(&mut self, queue: u32, entry: u32, outcome: Result<Status>) {
        self.ended[queue as usize].push_back((entry, outcome));
    }
}
