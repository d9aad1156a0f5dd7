//! A value that the pump will deliver. A task awaits it, or a thread blocks for it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Unclaimed;
use super::hub::{Command, HubRef};
use super::slot::{Completer, Slot, Stage};
use super::sync::{Mutex, contain, lock};

/// The kind of an operation, which decides what cancelling and dropping it do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Receive,
    /// Any other request. Other ranks may depend on it, so it starts even if it was cancelled.
    Request,
    /// A closure that the pump calls until it returns a value.
    Watch,
    /// A wait for room or for the endpoint to close. It has no job.
    Notification,
}

/// Work that a [`Handle`](super::Handle) has accepted. It goes ahead whether or not it is polled,
/// under any async runtime or none.
///
/// Dropping it is safe at any time, as in a `select!` or a timeout. A send goes on, and a receive
/// leaves its message for the next receive. The pump drops the buffer once nothing can touch it. To
/// get the buffer back instead, call [`Operation::start_cancel`] and await the operation.
///
/// # Panics
/// Waiting panics if the operation has already returned its value, or if its closure has panicked.
#[must_use = "dropping an operation cancels a receive, and hides any other outcome"]
pub struct Operation<T> {
    slot: Arc<Mutex<Slot<T>>>,
    kind: Kind,
    hub: Arc<HubRef>,
}

impl<T> Operation<T> {
    pub(super) fn new(hub: &Arc<HubRef>, kind: Kind) -> (Self, Completer<T>) {
        let (slot, completer) = Slot::open();
        (Self { slot, kind, hub: hub.clone() }, completer)
    }

    /// Blocks until the operation has ended. The pump must be running on another thread.
    pub fn wait(mut self) -> T {
        self.block(None).expect("only a deadline ends the wait early")
    }

    /// As [`Operation::wait`], but returns `None` after `timeout`, which may be zero. The operation
    /// then stays open.
    ///
    /// # Panics
    /// If the operation has already returned its value.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<T> {
        let value = self.block(Instant::now().checked_add(timeout));
        if value.is_none() {
            self.stop_waiting();
        }
        value
    }

    /// Asks to cancel the request, as [`Request::start_cancel`](crate::Request::start_cancel) does.
    /// If that succeeds, the operation ends with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn start_cancel(&self) {
        let mut slot = lock(&self.slot);
        let command = match slot.cancel() {
            Some(&Stage::Open(Some(ticket))) => Command::Cancel(ticket),
            Some(Stage::Open(None)) if self.kind == Kind::Watch => Command::Wake,
            _ => return,
        };
        drop(slot);
        self.hub.send(command);
    }

    /// Whether waiting would return at once.
    pub fn is_done(&self) -> bool {
        !lock(&self.slot).is_open()
    }

    /// Stops counting the program as waiting for this operation, which a poll began to do.
    #[doc(hidden)]
    pub fn stop_waiting(&self) {
        lock(&self.slot).stop_waiting();
    }

    /// Counts the program as waiting for as long as the result is held.
    #[doc(hidden)]
    pub fn count_as_waiting(&self) -> Arc<()> {
        self.hub.waiter_token().clone()
    }

    /// Takes the value, or stores `waker` to be called once there is one. `blocks` says that the
    /// thread does nothing else meanwhile.
    pub(super) fn take_or_wait(&mut self, waker: &Waker, blocks: bool) -> Poll<T> {
        // A task that only watches may be pending all the time, even while the program computes.
        let counts = blocks || !matches!(self.kind, Kind::Watch | Kind::Notification);
        // Handle the waker before taking the value, which a panic in the waker would lose.
        if !self.is_done() {
            // Declared first, so that the waker which is left over is dropped outside the lock.
            let mut waker = Some(waker.clone());
            let mut slot = lock(&self.slot);
            if slot.is_open() {
                slot.start_waiting(&mut waker, counts.then(|| self.hub.waiter_token()));
                return Poll::Pending;
            }
        }
        let stage = lock(&self.slot).take();
        match stage {
            Stage::Ready(value, _) => Poll::Ready(value),
            Stage::Lost => panic!("this operation's closure has panicked on the pump"),
            _ => panic!("this operation has already given its value"),
        }
    }

    fn block(&mut self, deadline: Option<Instant>) -> Option<T> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(value) = self.take_or_wait(&waker, true) {
                return Some(value);
            }
            match deadline {
                None => thread::park(),
                Some(at) => thread::park_timeout(at.checked_duration_since(Instant::now())?),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Future for Operation<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.get_mut().take_or_wait(context.waker(), false)
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let (mut stage, waker) = lock(&self.slot).abandon();
        let command = match (&mut stage, self.kind) {
            (Stage::Open(Some(ticket)), Kind::Receive | Kind::Request) => {
                Some(Command::Detach(*ticket))
            }
            (Stage::Open(_), Kind::Watch) => Some(Command::Wake),
            (Stage::Ready(_, unclaimed), _) => {
                unclaimed.take().map(Unclaimed::into_owned).map(Command::PutBack)
            }
            _ => None,
        };
        // Tell the pump first, because the destructors of the waker and the value may panic.
        command.into_iter().for_each(|command| self.hub.send(command));
        contain(|| drop(waker));
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("done", &self.is_done()).finish_non_exhaustive()
    }
}
