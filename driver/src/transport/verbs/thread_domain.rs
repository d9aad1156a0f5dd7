//! A thread domain, which tells the provider that only one thread at a time uses a queue.
//!
//! Without one, mlx5 takes a lock in every post. An endpoint has one owner, so the promise
//! holds for all the queues of its links.

use super::sys::{self, Owned};

/// A thread domain, with the parent domain that joins it to a protection domain.
pub(super) struct ThreadDomain {
    /// What a queue is made in, in place of the protection domain. Declared first, so that it goes
    /// before the thread domain.
    pub parent: Owned<sys::ibv_pd>,
    _thread: Owned<sys::ibv_td>,
}

impl ThreadDomain {
    /// `None` if the device has no thread domains, or none left.
    ///
    /// # Safety
    /// The protection domain outlives the result, which outlives every queue that is made in it.
    pub unsafe fn new(protection: *mut sys::ibv_pd) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let context = (*protection).context;
            let thread = sys::ibv_alloc_td(context, &mut Default::default());
            let thread = Owned::new(thread, sys::ibv_dealloc_td).ok()?;
            let mut attributes = sys::ibv_parent_domain_init_attr::default();
            (attributes.pd, attributes.td) = (protection, thread.as_ptr());
            let parent = sys::ibv_alloc_parent_domain(context, &mut attributes);
            Some(Self { parent: Owned::new(parent, sys::ibv_dealloc_pd).ok()?, _thread: thread })
        }
    }
}
