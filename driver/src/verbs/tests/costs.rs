//! What a message and a transfer cost. Without a card they cannot be timed, so they are counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::rig::{End, memory, pair};
use crate::backend::{Action, Backend};
use crate::config::VerbsConfig;
use crate::event::{Lane, Posted};
use crate::memory::Access;
use crate::verbs::queue_pair::Request;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub registrations: usize,
    requests: usize,
    doorbells: usize,
    signalled: usize,
    inline: usize,
    allocations: usize,
    /// Where the bytes of the last request were.
    last_address: usize,
}

impl Counts {
    pub(in crate::verbs) fn note(&mut self, requests: &[Request]) {
        self.doorbells += 1;
        for request in requests {
            self.requests += 1;
            self.signalled += usize::from(request.signalled);
            self.inline += usize::from(request.local.key.is_none());
            self.last_address = request.local.start as usize;
        }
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

fn measure(work: impl FnOnce()) -> Counts {
    COUNTS.set(Some(Counts::default()));
    work();
    COUNTS.take().unwrap()
}

fn unmeasured(work: impl FnOnce()) {
    let counts = COUNTS.take();
    work();
    COUNTS.set(counts);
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

const MESSAGES: usize = 640;

/// Sends until a message is taken, with the receiver's work left out of the counts.
fn send(a: &mut End, b: &mut End, payload: &[u8]) -> Posted {
    let mut posted = Posted::NoCredit;
    a.poll_until(|a| {
        posted = a.send(0, Lane::Data, payload, Some(0));
        posted != Posted::NoCredit || {
            unmeasured(|| b.poll());
            false
        }
    });
    posted
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_round_trip_costs_two_inline_requests_and_nothing_else() {
    let (mut a, mut b) = pair(&VerbsConfig::default());
    b.poll_until(|b| b.send(0, Lane::Data, &[], None) == Posted::Done);
    a.poll_until(|a| a.received == 1);
    let counts = measure(|| {
        for round in 1..=MESSAGES {
            assert_eq!(a.send(0, Lane::Data, &[0; 8], None), Posted::Done);
            b.poll_until(|b| b.received == round);
            assert_eq!(b.send(0, Lane::Data, &[0; 8], None), Posted::Done);
            a.poll_until(|a| a.received == round + 1);
        }
    });
    let (all, last_address) = (2 * MESSAGES, counts.last_address);
    let expected = Counts { requests: all, doorbells: all, inline: all, ..Counts::default() };
    assert_eq!(counts, Counts { signalled: all / 32, last_address, ..expected });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_stream_shares_doorbells_and_signals() {
    for len in [8, 4096, 8192] {
        let ((mut a, mut b), payload) = (pair(&VerbsConfig::default()), vec![0; len]);
        let mut done = 0;
        let counts = measure(|| {
            for _ in 0..MESSAGES {
                done += usize::from(send(&mut a, &mut b, &payload) == Posted::Done);
            }
            a.poll();
        });
        assert_eq!(done + a.finished, MESSAGES);
        b.poll_until(|b| b.received == MESSAGES);
        let Counts { requests, signalled, allocations, registrations, doorbells, .. } = counts;
        assert_eq!((requests, allocations, registrations), (MESSAGES, 0, 0), "{len}");
        assert!(signalled <= MESSAGES / 32 && doorbells <= MESSAGES / 3, "{len}: {counts:?}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn only_large_unregistered_memory_is_registered_for_a_transfer() {
    const LEN: usize = 1 << 20;
    let (mut a, mut b) = pair(&VerbsConfig::default());
    let (here, there) = (memory(2 * LEN, 0), memory(LEN, 7));
    let region = a.verbs.register(&here).unwrap();
    let _their_region = b.verbs.register(&there).unwrap();
    let inside = here.slice(100..100 + LEN);
    let mut read = |len| {
        let counts = measure(|| {
            let key = b.expose(&there, Access::Read, Some(0));
            let before = a.finished;
            a.start(0, Action::Read(inside.slice(0..len)), key);
            a.poll_until(|a| a.finished > before);
        });
        assert_eq!((counts.requests, counts.doorbells, counts.signalled), (1, 1, 1));
        let mut last = [0];
        inside.copy_to(len - 1, &mut last);
        inside.copy_from(len - 1, &[0]);
        assert_eq!(last, [7]);
        (counts.registrations, counts.last_address == inside.as_ptr() as usize)
    };
    assert_eq!(read(LEN), (0, true));
    drop(region);
    assert_eq!(read(LEN), (1, true));
    assert_eq!(read(4096), (0, false));
}
