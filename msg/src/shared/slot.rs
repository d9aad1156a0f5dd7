//! The state that an operation shares with the pump: its value, its waker and its owner's intent.

use std::sync::Arc;
use std::task::Waker;

use super::sync::{Mutex, contain, lock};
use super::{Ticket, Unclaimed};

/// What the owner of an operation wants to happen to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Finish,
    Cancel,
    Dropped,
}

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

struct State<T> {
    stage: Stage<T>,
    intent: Intent,
    waker: Option<Waker>,
    /// A token from the hub, held while the program waits for this operation.
    waiter_token: Option<Arc<()>>,
}

/// The operation's end of the shared state.
pub(super) struct Slot<T>(Arc<Mutex<State<T>>>);

/// The pump's end of the shared state. It holds `None` once it has delivered.
pub(super) struct Completer<T>(Option<Arc<Mutex<State<T>>>>);

/// What the owner did to an operation before the pump started its request.
#[derive(Default)]
pub(super) struct BeforeStart {
    pub was_dropped: bool,
    pub was_cancelled: bool,
}

impl<T> Slot<T> {
    pub fn new() -> (Self, Completer<T>) {
        let (stage, intent) = (Stage::Open(None), Intent::Finish);
        let state = Arc::new(Mutex::new(State { stage, intent, waker: None, waiter_token: None }));
        (Self(state.clone()), Completer(Some(state)))
    }

    pub fn is_done(&self) -> bool {
        !matches!(lock(&self.0).stage, Stage::Open(_))
    }

    /// Records the intent to cancel. The first call on an open operation returns `Some`, with the
    /// request's ticket if the request has started.
    pub fn cancel(&self) -> Option<Option<Ticket>> {
        let mut state = lock(&self.0);
        let is_first = std::mem::replace(&mut state.intent, Intent::Cancel) != Intent::Cancel;
        match state.stage {
            Stage::Open(ticket) if is_first => Some(ticket),
            _ => None,
        }
    }

    /// Stores `waker`, and a clone of `waiter_token`, if the operation is still open. Returns
    /// whether it was.
    pub fn register(&self, waker: &Waker, waiter_token: Option<&Arc<()>>) -> bool {
        // A waker is the caller's code, so clone the new one and drop the old one outside the lock.
        let mut waker = Some(waker.clone());
        let mut state = lock(&self.0);
        let Stage::Open(_) = state.stage else { return false };
        std::mem::swap(&mut state.waker, &mut waker);
        if state.waiter_token.is_none() {
            state.waiter_token = waiter_token.cloned();
        }
        true
    }

    pub fn stop_waiting(&self) {
        lock(&self.0).waiter_token = None;
    }

    pub fn take(&self) -> Stage<T> {
        std::mem::replace(&mut lock(&self.0).stage, Stage::Taken)
    }

    /// Records that the operation is being dropped. Returns its stage and its waker, for the caller
    /// to drop outside the lock.
    pub fn abandon(&self) -> (Stage<T>, Option<Waker>) {
        let mut state = lock(&self.0);
        // An earlier cancellation still holds.
        if state.intent != Intent::Cancel {
            state.intent = Intent::Dropped;
        }
        state.waiter_token = None;
        (std::mem::replace(&mut state.stage, Stage::Taken), state.waker.take())
    }
}

impl<T> Completer<T> {
    pub fn intent(&self) -> Intent {
        self.0.as_ref().map_or(Intent::Dropped, |state| lock(state).intent)
    }

    /// Stores the request's ticket, with which the operation sends its own commands from now on.
    /// The caller must act on what happened before.
    pub fn started(&self, ticket: Ticket) -> BeforeStart {
        let Some(mut state) = self.0.as_deref().map(lock) else { return BeforeStart::default() };
        let was_cancelled = state.intent == Intent::Cancel;
        let Stage::Open(stored) = &mut state.stage else {
            return BeforeStart { was_dropped: true, was_cancelled };
        };
        *stored = Some(ticket);
        BeforeStart { was_dropped: false, was_cancelled }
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
        let mut state = lock(&shared);
        if let Stage::Taken = state.stage {
            return Some(stage);
        }
        (state.stage, state.waiter_token) = (stage, None);
        let waker = state.waker.take();
        drop(state);
        contain(|| waker.into_iter().for_each(Waker::wake));
        None
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.deliver(Stage::Lost);
    }
}
