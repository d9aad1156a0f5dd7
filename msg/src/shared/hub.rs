//! The channel from the handles to the pump: a ring of jobs, and a mailbox of commands.

use std::ops::Deref;
use std::sync::Arc;

use super::slot::Completer;
use super::sync::mpsc::{self, Pushed, Receiver, Sender};
use super::sync::{AtomicBool, AtomicUsize, Mutex, Ordering, Waker, lock};
use super::{Deadline, Job, Result, Ticket, Unclaimed};

/// A message to the pump that is never refused.
pub(super) enum Command {
    Cancel(Ticket),
    /// The operation was dropped while its request was open.
    Detach(Ticket),
    /// An operation was dropped with this in its unread outcome.
    PutBack(Unclaimed),
    /// Complete this once another operation can be accepted.
    AwaitRoom(Completer<()>),
    /// Close the endpoint, by the caller's deadline if there is one.
    Close(Option<Deadline>, Completer<Result<()>>),
    /// A panicking thread dropped the last handle or operation.
    Abandon,
    /// Only wakes the pump, so that it checks the ring and its watchers.
    Wake,
}

/// Why a job was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The limit on open operations, which has been reached.
    Limit(usize),
    RingFull,
    Closed,
}

enum Mailbox {
    Open { commands: Vec<Command>, is_closing: bool },
    Closed(Result<()>),
}

pub(super) struct Hub {
    ring: Sender<Box<dyn Job>>,
    waker: Waker,
    mailbox: Mutex<Mailbox>,
    /// A hint that the mailbox is worth locking. Relaxed is enough: the release in a later push to
    /// the ring, or the wakeup, publishes the store to the pump.
    has_commands: AtomicBool,
    /// How many accepted operations have not ended. Relaxed is enough: the count guards no data,
    /// and a wakeup follows each change that the pump must see.
    open: AtomicUsize,
    limit: usize,
    /// Each operation that the program waits for holds a clone, so the reference count tells
    /// whether the program is waiting.
    waiter_token: Arc<()>,
}

impl Hub {
    /// Allows `limit` open operations, of which `ring_capacity` can wait for the pump to start
    /// them.
    pub fn new(waker: Waker, limit: usize, ring_capacity: usize) -> (Arc<Self>, Inbox) {
        let (ring, jobs) = mpsc::ring(ring_capacity);
        let hub = Arc::new(Self {
            ring,
            waker,
            mailbox: Mutex::new(Mailbox::Open { commands: Vec::new(), is_closing: false }),
            has_commands: AtomicBool::new(false),
            open: AtomicUsize::new(0),
            limit,
            waiter_token: Arc::new(()),
        });
        (hub.clone(), Inbox { hub, jobs })
    }

    pub fn submit<J: Job + 'static>(&self, job: Box<J>) -> Result<(), (Refusal, Box<J>)> {
        let more = |open| (open < self.limit).then_some(open + 1);
        if self.open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).is_err() {
            // A job that panicked never decrements the count, so check for closing before blaming
            // the limit.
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
        self.operation_ended();
        // The brief increment may have refused another thread, which now waits for room.
        self.waker.wake();
        Err(refused)
    }

    pub fn operation_ended(&self) {
        self.open.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn waiter_token(&self) -> &Arc<()> {
        &self.waiter_token
    }

    pub fn has_room(&self) -> bool {
        self.open.load(Ordering::Relaxed) < self.limit
    }

    pub fn send(&self, command: Command) {
        let mut mailbox = lock(&self.mailbox);
        match &mut *mailbox {
            Mailbox::Open { commands, .. } => {
                commands.push(command);
                self.has_commands.store(true, Ordering::Relaxed);
                drop(mailbox);
                self.waker.wake();
            }
            Mailbox::Closed(result) => {
                let result = result.clone();
                drop(mailbox);
                command.complete_after_close(&result);
            }
        }
    }

    /// Refuses all later jobs, and sends `command`. The pump gets the command before it begins to
    /// close.
    pub fn close(&self, command: Command) {
        let mut mailbox = lock(&self.mailbox);
        let Mailbox::Open { commands, is_closing: is_closing @ false } = &mut *mailbox else {
            drop(mailbox);
            return self.send(command);
        };
        *is_closing = true;
        commands.push(command);
        self.has_commands.store(true, Ordering::Relaxed);
        // Close the ring under the lock, so that a pump which finds the ring closed also finds the
        // command.
        self.ring.close();
        drop(mailbox);
        self.waker.wake();
    }

    /// Whether closing has been requested or has finished.
    pub fn is_closing(&self) -> bool {
        !matches!(*lock(&self.mailbox), Mailbox::Open { is_closing: false, .. })
    }

    /// Records the result of closing, with which all remaining and later commands complete.
    pub fn set_closed(&self, result: &Result<()>) {
        let mailbox = std::mem::replace(&mut *lock(&self.mailbox), Mailbox::Closed(result.clone()));
        if let Mailbox::Open { commands, .. } = mailbox {
            commands.into_iter().for_each(|command| command.complete_after_close(result));
        }
    }

    fn take_commands(&self) -> Vec<Command> {
        let Mailbox::Open { commands, .. } = &mut *lock(&self.mailbox) else { return Vec::new() };
        self.has_commands.store(false, Ordering::Relaxed);
        std::mem::take(commands)
    }
}

/// The pump's end of the hub.
pub(super) struct Inbox {
    hub: Arc<Hub>,
    jobs: Receiver<Box<dyn Job>>,
}

impl Inbox {
    pub fn has_commands(&self) -> bool {
        self.hub.has_commands.load(Ordering::Relaxed)
    }

    pub fn commands(&self) -> Vec<Command> {
        if self.has_commands() { self.hub.take_commands() } else { Vec::new() }
    }

    /// Returns the oldest job, and the commands to apply before it. Those include every earlier
    /// command of the job's thread, so a dropped receive cannot take the reply to a later send.
    pub fn next(&mut self) -> (Vec<Command>, Option<Box<dyn Job>>) {
        let job = self.jobs.pop();
        (self.commands(), job)
    }

    /// Once the ring is closed and empty, returns the remaining commands, which say how to close.
    pub fn finished(&self) -> Option<Vec<Command>> {
        self.jobs.is_finished().then(|| self.hub.take_commands())
    }

    /// After the hub has closed: returns the oldest job, or `None` once all have been taken.
    pub fn next_after_close(&mut self) -> Option<Box<dyn Job>> {
        while !self.jobs.is_finished() {
            match self.jobs.pop() {
                Some(job) => return Some(job),
                // A sender has reserved a slot in the ring and is about to fill it.
                None => std::thread::yield_now(),
            }
        }
        None
    }

    /// Prepares to sleep. Returns `true` if nothing is queued, and the next job will call the
    /// waker.
    pub fn arm(&mut self) -> bool {
        // Each command comes with a wakeup, but a job that made progress may have consumed the
        // wakeup.
        !self.has_commands() && self.jobs.arm()
    }
}

impl Command {
    /// Completes the command's operation, if it has one, after the endpoint has closed with
    /// `result`.
    pub fn complete_after_close(self, result: &Result<()>) {
        match self {
            Self::AwaitRoom(completer) => drop(completer.complete((), None)),
            Self::Close(_, completer) => drop(completer.complete(result.clone(), None)),
            _ => {}
        }
    }
}

/// The reference that all handles and operations share. Dropping it closes the endpoint.
pub(super) struct HubRef(Arc<Hub>);

impl HubRef {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self(hub))
    }
}

impl Deref for HubRef {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        &self.0
    }
}

impl Drop for HubRef {
    fn drop(&mut self) {
        // A rank that panics has not closed in good order, and its peers must see it as failed.
        let fails = std::thread::panicking() && !self.0.is_closing();
        self.0.close(if fails { Command::Abandon } else { Command::Wake });
    }
}
