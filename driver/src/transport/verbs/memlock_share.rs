//! The part of the memlock limit that optional registrations may take.
//!
//! Such a registration only saves copies, so it must not take the memory that a later link needs.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// What all shares of this process hold. Relaxed: the count guards no other memory.
static TAKEN_BYTES: AtomicUsize = AtomicUsize::new(0);

/// How many bytes all shares together may hold: half the memlock limit, if one applies.
pub(super) fn limit_bytes() -> usize {
    let is_exempt =
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK));
    let limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt);
    limit.and_then(|bytes| (bytes / 2).try_into().ok()).unwrap_or(usize::MAX)
}

/// Bytes that count against [`limit_bytes`] until this is dropped.
pub(super) struct MemlockShare(usize);

impl MemlockShare {
    pub fn take(bytes: usize, limit_bytes: usize) -> Option<Self> {
        let add = |taken: usize| taken.checked_add(bytes).filter(|&sum| sum <= limit_bytes);
        TAKEN_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Self(bytes))
    }
}

impl Drop for MemlockShare {
    fn drop(&mut self) {
        TAKEN_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}
