//! The state that an operation shares with the pump: its value, its waker and its owner's intent.

use std::sync::Arc;
use std::task::Waker;

use super::sync::{Mutex, contain, lock};
use super::{Ticket, Unclaimed};

pub(super) enum Stage<T> {
    /// No value yet. Holds the request's ticket once the pump has started the request.
    Open(Option<Ticket>),
    /// The value, and what goes back to the endpoint if the value is dropped unread.
    Ready(T, Option<Unclaimed>),
    /// The value has been taken, or the operation has been dropped.
    Taken,
    /// A panic on the pump destroyed the job.
    Lost,
}

pub(super) struct Slot<T> {
    stage: Stage<T>,
    was_cancelled: bool,
    /// The caller's code, which is cloned and dropped outside the lock.
    waker: Option<Waker>,
    /// A token from the hub, held while the program waits for this operation.
    waiter_token: Option<Arc<()>>,
}

/// What the owner has done to an operation that has no value yet.
pub(super) struct Intent {
    pub was_dropped: bool,
    pub was_cancelled: bool,
}

/// The pump's end of a slot. It holds `None` once it has delivered.
pub(super) struct Completer<T>(Option<Arc<Mutex<Slot<T>>>>);

impl<T> Slot<T> {
    pub fn open() -> (Arc<Mutex<Self>>, Completer<T>) {
        let (stage, was_cancelled) = (Stage::Open(None), false);
        let slot =
            Arc::new(Mutex::new(Self { stage, was_cancelled, waker: None, waiter_token: None }));
        (slot.clone(), Completer(Some(slot)))
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open(_))
    }

    /// Notes a request to cancel. Returns the stage, unless there has been such a request before.
    pub fn cancel(&mut self) -> Option<&Stage<T>> {
        (!std::mem::replace(&mut self.was_cancelled, true)).then_some(&self.stage)
    }

    /// Swaps `waker` with the stored one. With a `token`, the program counts as waiting.
    pub fn start_waiting(&mut self, waker: &mut Option<Waker>, token: Option<&Arc<()>>) {
        std::mem::swap(&mut self.waker, waker);
        if self.waiter_token.is_none() {
            self.waiter_token = token.cloned();
        }
    }

    pub fn stop_waiting(&mut self) {
        self.waiter_token = None;
    }

    pub fn take(&mut self) -> Stage<T> {
        std::mem::replace(&mut self.stage, Stage::Taken)
    }

    /// Empties the slot of a dropped operation. The caller drops the result outside the lock.
    pub fn abandon(&mut self) -> (Stage<T>, Option<Waker>) {
        self.stop_waiting();
        (self.take(), self.waker.take())
    }

    fn intent(&self) -> Intent {
        Intent {
            was_dropped: matches!(self.stage, Stage::Taken),
            was_cancelled: self.was_cancelled,
        }
    }
}

impl<T> Completer<T> {
    pub fn intent(&self) -> Intent {
        lock(self.slot()).intent()
    }

    /// Stores the request's ticket, with which the operation sends its own commands from now on.
    /// The caller must act on what happened before.
    pub fn started(&self, ticket: Ticket) -> Intent {
        let mut slot = lock(self.slot());
        if let Stage::Open(stored) = &mut slot.stage {
            *stored = Some(ticket);
        }
        slot.intent()
    }

    fn slot(&self) -> &Mutex<Slot<T>> {
        self.0.as_ref().expect("delivering consumes the completer")
    }

    /// Delivers a value and wakes its task. Returns `unclaimed` if the operation has been dropped.
    pub fn complete(mut self, value: T, unclaimed: Option<Unclaimed>) -> Option<Unclaimed> {
        let Stage::Ready(value, unclaimed) = self.deliver(Stage::Ready(value, unclaimed))? else {
            return None;
        };
        let unclaimed = unclaimed.map(Unclaimed::into_owned);
        contain(|| drop(value));
        unclaimed
    }

    /// Stores `stage` and wakes the task. Returns `stage` if the operation has been dropped.
    fn deliver(&mut self, stage: Stage<T>) -> Option<Stage<T>> {
        let shared = self.0.take()?;
        let mut slot = lock(&shared);
        if let Stage::Taken = slot.stage {
            return Some(stage);
        }
        (slot.stage, slot.waiter_token) = (stage, None);
        let waker = slot.waker.take();
        drop(slot);
        contain(|| waker.into_iter().for_each(Waker::wake));
        None
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.deliver(Stage::Lost);
    }
}
