//! What the handles and the pump share.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tautline_driver::Waker;
use tautline_driver::internal::submissions::{self, Pushed, Receiver, Sender};

use super::jobs::Job;
use super::operation::Completer;
use crate::Ticket;
use crate::error::{Error, ErrorKind, Result};

/// How many operations can wait for the pump to start them.
const RING_CAPACITY: usize = 4096;

pub(super) type Jobs = Receiver<Box<dyn Job>>;

pub(super) enum Wish {
    Cancel(Ticket),
    /// The operation has been dropped.
    Forsake(Ticket),
    /// An operation was dropped with this error in it.
    Overhear(Error),
    Room(Completer<()>),
    Close(Completer<Result<()>>),
    /// Nothing but a look at the ring and the watchers.
    Look,
}

enum Desk {
    Open(Vec<Wish>),
    Closed(Result<()>),
}

pub(super) struct Hub {
    ring: Sender<Box<dyn Job>>,
    waker: Waker,
    desk: Mutex<Desk>,
    /// Relaxed: only a hint to take the lock. The ring carries it along with any later job of the
    /// same thread, and the waker with the wakeup.
    has_wishes: AtomicBool,
    /// Operations that have been accepted and have yet to end. Relaxed: it guards no data.
    open: AtomicUsize,
    limit: usize,
}

/// No code of the caller's runs under these locks, so a panic leaves their data whole.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the endpoint has been closed")
}

impl Hub {
    pub fn new(waker: Waker, limit: usize) -> (Arc<Self>, Jobs) {
        let (ring, jobs) = submissions::ring(RING_CAPACITY);
        let (desk, (has_wishes, open)) = (Mutex::new(Desk::Open(Vec::new())), Default::default());
        (Arc::new(Self { ring, waker, desk, has_wishes, open, limit }), jobs)
    }

    pub fn submit<J: Job + 'static>(&self, job: Box<J>) -> Result<(), (Error, Box<J>)> {
        let retry = |why: String| Error::new(ErrorKind::Retry, why);
        let more = |open| (open < self.limit).then_some(open + 1);
        if self.open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).is_err() {
            let why =
                format!("{} operations are open, which is the limit; finish some", self.limit);
            return Err((retry(why), job));
        }
        let refusal = match self.ring.push(job, |job| job) {
            Pushed::Done => return Ok(()),
            Pushed::WakeReceiver => {
                self.waker.wake();
                return Ok(());
            }
            Pushed::Full(job) => {
                (retry(format!("{RING_CAPACITY} operations are waiting for the pump")), job)
            }
            Pushed::Closed(job) => (closed(), job),
        };
        self.note_end();
        // Another thread may have been refused for the count that this one held, and await room.
        self.waker.wake();
        Err(refusal)
    }

    pub fn note_end(&self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn has_room(&self) -> bool {
        self.open.load(Ordering::Relaxed) < self.limit
    }

    pub fn refuse_jobs(&self) {
        self.ring.close();
    }

    pub fn wish(&self, wish: Wish) {
        let mut desk = lock(&self.desk);
        match &mut *desk {
            Desk::Open(wishes) => {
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

    pub fn has_wishes(&self) -> bool {
        self.has_wishes.load(Ordering::Relaxed)
    }

    pub fn take_wishes(&self) -> Vec<Wish> {
        let Desk::Open(wishes) = &mut *lock(&self.desk) else { return Vec::new() };
        self.has_wishes.store(false, Ordering::Relaxed);
        std::mem::take(wishes)
    }

    /// Records how the endpoint has closed, for all who ask from now on.
    pub fn seal(&self, result: &Result<()>) {
        let desk = std::mem::replace(&mut *lock(&self.desk), Desk::Closed(result.clone()));
        if let Desk::Open(wishes) = desk {
            wishes.into_iter().for_each(|wish| wish.answer_late(result));
        }
    }
}

impl Wish {
    /// Answers it for an endpoint that has closed with `result`.
    pub fn answer_late(self, result: &Result<()>) {
        match self {
            Self::Room(completer) => drop(completer.complete((), None)),
            Self::Close(completer) => drop(completer.complete(result.clone(), None)),
            _ => {}
        }
    }
}

/// Held by every handle and operation. The endpoint closes once the last has gone.
pub(super) struct Claim(pub Arc<Hub>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.refuse_jobs();
        self.0.wish(Wish::Look);
    }
}
