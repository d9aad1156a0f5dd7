//! Counts what one thread asks of the card and of the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::transport::verbs::post::{Request, Verb};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub sends: usize,
    pub signalled_sends: usize,
    pub inline_sends: usize,
    /// All that is sent has been copied, with its header.
    pub sent_bytes: usize,
    /// Work requests that read, write or update.
    pub transfers: usize,
    /// The last of those that read: its local address, remote address and length.
    pub last_read: (usize, usize, usize),
    pub doorbells: usize,
    /// Calls that post receives.
    pub refills: usize,
    pub registrations: usize,
    pub deregistrations: usize,
    /// Memory windows that were made.
    pub windows: usize,
    /// Work requests that bind or invalidate a window.
    pub window_requests: usize,
    pub allocations: usize,
}

impl Counts {
    pub(in crate::transport::verbs) fn note(&mut self, requests: &[Request]) {
        self.doorbells += 1;
        for &Request { verb, local, signalled, .. } in requests {
            if let Verb::Read(from) = verb {
                self.last_read = (local.start as usize, from.address as usize, local.len);
            }
            if let Verb::Send(_) = verb {
                self.sends += 1;
                self.signalled_sends += usize::from(signalled);
                self.inline_sends += usize::from(local.key.is_none());
                self.sent_bytes += local.len;
            } else if let Verb::Bind(_) | Verb::Invalidate(_) = verb {
                self.window_requests += 1;
            } else {
                self.transfers += 1;
            }
        }
    }

    /// Adds what `work` costs.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        COUNTS.set(Some(*self));
        let result = work();
        *self = COUNTS.take().unwrap();
        result
    }
}

thread_local! {
    static COUNTS: Cell<Option<Counts>> = const { Cell::new(None) };
}

pub fn count(change: impl FnOnce(&mut Counts)) {
    if let Some(mut counts) = COUNTS.get() {
        change(&mut counts);
        COUNTS.set(Some(counts));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(|counts| counts.allocations += 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
