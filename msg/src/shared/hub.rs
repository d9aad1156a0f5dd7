//! What the handles and the pump share.

use std::sync::{Arc, PoisonError};

use super::operation::Completer;
use super::sync::mpsc::{self, Pushed, Receiver, Sender};
use super::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, Ordering, Waker};
use super::{Deadline, Job, Leftover, Result, Ticket};

pub(super) enum Wish {
    Cancel(Ticket),
    /// The operation has been dropped while it was open.
    Forsake(Ticket),
    /// An operation has been dropped with this in its outcome.
    Return(Leftover),
    Room(Completer<()>),
    /// With the caller's own deadline, if it has given one.
    Close(Option<Deadline>, Completer<Result<()>>),
    /// A thread that panics has dropped the last handle or operation.
    Abandon,
    /// Nothing but a look at the ring and the watchers.
    Look,
}

/// Why a job was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// So many operations are open.
    Limit(usize),
    RingFull,
    Closed,
}

enum Desk {
    Open { wishes: Vec<Wish>, is_closing: bool },
    Closed(Result<()>),
}

pub(super) struct Hub {
    ring: Sender<Box<dyn Job>>,
    waker: Waker,
    desk: Mutex<Desk>,
    /// Relaxed: only a hint to take the lock. The ring carries it along with any later job of the
    /// same thread, and the waker with the wakeup.
    has_wishes: AtomicBool,
    /// Operations that have been accepted and have yet to end. Relaxed: it guards no data, and the
    /// waker carries a change along to the pump.
    open: AtomicUsize,
    limit: usize,
    /// Each open operation for which the program is waiting holds a clone of this.
    pub awaited: Arc<()>,
}

/// No code of the caller's runs under the locks of this module, so a panic leaves their data whole.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Hub {
    /// `limit` operations can be open, of which `ring_capacity` can wait for the pump.
    pub fn new(waker: Waker, limit: usize, ring_capacity: usize) -> (Arc<Self>, Inbox) {
        let (ring, jobs) = mpsc::ring(ring_capacity);
        let hub = Arc::new(Self {
            ring,
            waker,
            desk: Mutex::new(Desk::Open { wishes: Vec::new(), is_closing: false }),
            has_wishes: AtomicBool::new(false),
            open: AtomicUsize::new(0),
            limit,
            awaited: Arc::new(()),
        });
        (hub.clone(), Inbox { hub, jobs })
    }

    pub fn submit<J: Job + 'static>(&self, job: Box<J>) -> Result<(), (Refusal, Box<J>)> {
        let more = |open| (open < self.limit).then_some(open + 1);
        if self.open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).is_err() {
            // A job that has panicked never gives its count back.
            let why = if self.is_closing() { Refusal::Closed } else { Refusal::Limit(self.limit) };
            return Err((why, job));
        }
        let refused = match self.ring.push(job, |job| job) {
            Pushed::Done => return Ok(()),
            Pushed::WakeReceiver => {
                self.waker.wake();
                return Ok(());
            }
            Pushed::Full(job) => (Refusal::RingFull, job),
            Pushed::Closed(job) => (Refusal::Closed, job),
        };
        self.note_end();
        // Another thread may have been refused for the count that this one held, and await room.
        self.waker.wake();
        Err(refused)
    }

    pub fn note_end(&self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn has_room(&self) -> bool {
        self.open.load(Ordering::Relaxed) < self.limit
    }

    pub fn wish(&self, wish: Wish) {
        let mut desk = lock(&self.desk);
        match &mut *desk {
            Desk::Open { wishes, .. } => {
                wishes.push(wish);
                self.has_wishes.store(true, Ordering::Relaxed);
                drop(desk);
                self.waker.wake();
            }
            Desk::Closed(result) => {
                let result = result.clone();
                drop(desk);
                wish.answer_late(&result);
            }
        }
    }

    /// Refuses all later jobs. `wish` says why, and the pump has it before it begins to close.
    pub fn close(&self, wish: Wish) {
        let mut desk = lock(&self.desk);
        let Desk::Open { wishes, is_closing: is_closing @ false } = &mut *desk else {
            drop(desk);
            return self.wish(wish);
        };
        *is_closing = true;
        wishes.push(wish);
        self.has_wishes.store(true, Ordering::Relaxed);
        // Under the lock, so that a pump which finds the ring closed also finds the wish.
        self.ring.close();
        drop(desk);
        self.waker.wake();
    }

    /// Whether closing has been asked for, or is over.
    pub fn is_closing(&self) -> bool {
        !matches!(*lock(&self.desk), Desk::Open { is_closing: false, .. })
    }

    /// Records how the endpoint has closed, for all who ask from now on.
    pub fn seal(&self, result: &Result<()>) {
        let desk = std::mem::replace(&mut *lock(&self.desk), Desk::Closed(result.clone()));
        if let Desk::Open { wishes, .. } = desk {
            wishes.into_iter().for_each(|wish| wish.answer_late(result));
        }
    }

    fn take_wishes(&self) -> Vec<Wish> {
        let Desk::Open { wishes, .. } = &mut *lock(&self.desk) else { return Vec::new() };
        self.has_wishes.store(false, Ordering::Relaxed);
        std::mem::take(wishes)
    }
}

/// The pump's end of the hub.
pub(super) struct Inbox {
    hub: Arc<Hub>,
    jobs: Receiver<Box<dyn Job>>,
}

impl Inbox {
    pub fn has_wishes(&self) -> bool {
        self.hub.has_wishes.load(Ordering::Relaxed)
    }

    pub fn wishes(&self) -> Vec<Wish> {
        if self.has_wishes() { self.hub.take_wishes() } else { Vec::new() }
    }

    /// The oldest job, and the wishes to grant before it. Those include all that its thread made
    /// earlier, so a receive that was dropped cannot take the answer to a later send.
    pub fn next(&mut self) -> (Vec<Wish>, Option<Box<dyn Job>>) {
        let job = self.jobs.pop();
        (self.wishes(), job)
    }

    /// The wishes with which closing was asked for, once every job that came before has been taken.
    pub fn finished(&self) -> Option<Vec<Wish>> {
        self.jobs.is_finished().then(|| self.hub.take_wishes())
    }

    /// For a hub that has been closed: the oldest job, unless all have been taken.
    pub fn next_of_last(&mut self) -> Option<Box<dyn Job>> {
        while !self.jobs.is_finished() {
            match self.jobs.pop() {
                Some(job) => return Some(job),
                // A sender is between its claim and its store.
                None => std::thread::yield_now(),
            }
        }
        None
    }

    /// Whether nothing is waiting, and whatever comes next will ring the waker.
    pub fn arm(&mut self) -> bool {
        // A wish comes with a wakeup, but a job that made progress may have used that up.
        !self.has_wishes() && self.jobs.arm()
    }
}

impl Wish {
    /// Answers it for an endpoint that has closed with `result`.
    pub fn answer_late(self, result: &Result<()>) {
        match self {
            Self::Room(completer) => drop(completer.complete((), None)),
            Self::Close(_, completer) => drop(completer.complete(result.clone(), None)),
            _ => {}
        }
    }
}

/// Held by every handle and operation. The endpoint closes once the last has gone.
pub(super) struct Claim(pub Arc<Hub>);

impl Drop for Claim {
    fn drop(&mut self) {
        // A rank that panics has not departed in good order, and its peers must hear so.
        let fails = std::thread::panicking() && !self.0.is_closing();
        self.0.close(if fails { Wish::Abandon } else { Wish::Look });
    }
}
