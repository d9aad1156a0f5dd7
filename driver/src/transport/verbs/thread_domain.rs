//! A thread domain, which tells the provider that only one thread at a time uses a queue.
//!
//! Without one, mlx5 takes a lock in every post. An endpoint has one owner, so the promise
//! holds for all the queues of its links.

use std::ptr::NonNull;

use super::sys;

/// A thread domain, with the parent domain that joins it to a protection domain.
pub(super) struct ThreadDomain {
    parent: NonNull<sys::ibv_pd>,
    thread: NonNull<sys::ibv_td>,
}

impl ThreadDomain {
    /// `None` if the device has no thread domains, or none left.
    ///
    /// # Safety
    /// The protection domain outlives the result.
    pub unsafe fn new(protection: *mut sys::ibv_pd) -> Option<Self> {
        // SAFETY: the caller's promise; the attributes are integers and pointers.
        unsafe {
            let context = (*protection).context;
            let thread = NonNull::new(sys::ibv_alloc_td(context, &mut std::mem::zeroed()))?;
            let mut attributes: sys::ibv_parent_domain_init_attr = std::mem::zeroed();
            (attributes.pd, attributes.td) = (protection, thread.as_ptr());
            let parent = NonNull::new(sys::ibv_alloc_parent_domain(context, &mut attributes));
            if parent.is_none() {
                sys::destroyed("thread domain", sys::ibv_dealloc_td(thread.as_ptr()));
            }
            Some(Self { parent: parent?, thread })
        }
    }

    /// What a queue is made in, in place of the protection domain.
    pub fn parent(&self) -> *mut sys::ibv_pd {
        self.parent.as_ptr()
    }
}

impl Drop for ThreadDomain {
    fn drop(&mut self) {
        // SAFETY: `self` owns both, and its device outlives every queue that was made in them.
        unsafe {
            sys::destroyed("parent domain", sys::ibv_dealloc_pd(self.parent.as_ptr()));
            sys::destroyed("thread domain", sys::ibv_dealloc_td(self.thread.as_ptr()));
        }
    }
}
