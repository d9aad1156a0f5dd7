//! Where a dropped completion queue leaves its buffers, since it does not borrow its endpoint.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use tautline_core::RequestId;

/// A request, unless it ended as it began, and the buffer to retain for it.
type Entry = (Option<RequestId>, Option<Box<dyn Send>>);

pub(super) struct DroppedQueue {
    pub number: u32,
    /// Whether the buffers can be read, so that the receives' messages can be returned.
    pub is_readable: bool,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub(super) struct DroppedQueues {
    any: AtomicBool,
    list: Mutex<Vec<DroppedQueue>>,
}

impl DroppedQueues {
    pub fn add(&self, queue: DroppedQueue) {
        self.list.lock().unwrap_or_else(PoisonError::into_inner).push(queue);
        // Relaxed: the flag is only a hint to take the lock, which orders the list.
        self.any.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn any(&self) -> bool {
        // Relaxed: as in `add`.
        self.any.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Vec<DroppedQueue> {
        // Relaxed: the flag is cleared before the lock is taken, so a later `add` sets it again.
        self.any.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.list.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
