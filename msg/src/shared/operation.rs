//! A value that the pump will deliver, as a future.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::hub::{Claim, Wish, lock};
use crate::Ticket;
use crate::error::Error;

/// What the holder of an operation wants of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Finish,
    Cancel,
    Dropped,
}

/// What the pump does for an operation, as far as cancelling and dropping go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nature {
    Send,
    Receive,
    /// Any other request. Other ranks may count on it, so it is started even if it is unwanted.
    Request,
    Watch,
    /// It only waits for news from the pump.
    Notice,
}

enum Stage<T> {
    /// With the ticket of its request, once that has been started.
    Open(Option<Ticket>),
    /// With a copy of its error, for the endpoint to hear if nobody else does.
    Ready(T, Option<Error>),
    Taken,
    /// A panic on the pump has destroyed its job.
    Lost,
}

struct State<T> {
    stage: Stage<T>,
    intent: Intent,
    waker: Option<Waker>,
}

/// Something that a [`Handle`](super::Handle) has accepted. It goes ahead whether or not it is
/// polled, under any async runtime or none.
///
/// Await it by `&mut` to keep it across a `select!` or a timeout. Dropping it is safe at any time:
/// a send goes on, a receive that is still unmatched is cancelled, and the pump drops the buffer
/// once nothing can touch it. To get the buffer back instead, call [`Operation::start_cancel`] and
/// await it.
///
/// # Panics
/// Waiting for it panics if it has already given its value, or if its own closure has panicked.
#[must_use = "dropping an operation cancels a receive, and hides any other outcome"]
pub struct Operation<T> {
    state: Arc<Mutex<State<T>>>,
    nature: Nature,
    claim: Arc<Claim>,
}

/// The pump's end of an [`Operation`]. `None` once it has delivered.
pub(super) struct Completer<T>(Option<Arc<Mutex<State<T>>>>);

pub(super) fn pair<T>(claim: &Arc<Claim>, nature: Nature) -> (Operation<T>, Completer<T>) {
    let state = State { stage: Stage::Open(None), intent: Intent::Finish, waker: None };
    let state = Arc::new(Mutex::new(state));
    (Operation { state: state.clone(), nature, claim: claim.clone() }, Completer(Some(state)))
}

impl<T> Operation<T> {
    /// Asks for a request to be undone, as [`Request::start_cancel`](crate::Request::start_cancel)
    /// does. If that wins, it ends with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn start_cancel(&self) {
        let mut state = lock(&self.state);
        let first = std::mem::replace(&mut state.intent, Intent::Cancel) != Intent::Cancel;
        let wish = match state.stage {
            Stage::Open(Some(ticket)) if first => Wish::Cancel(ticket),
            Stage::Open(None) if first && self.nature == Nature::Watch => Wish::Look,
            _ => return,
        };
        drop(state);
        self.claim.0.wish(wish);
    }

    /// Whether waiting for it would return at once.
    pub fn is_done(&self) -> bool {
        !matches!(lock(&self.state).stage, Stage::Open(_))
    }

    /// Blocks until it has ended. The pump must be running on another thread.
    pub fn wait(mut self) -> T {
        self.block(None).expect("only a deadline ends the wait early")
    }

    /// As [`Operation::wait`], but gives up with `None` after `timeout`, which may be zero. The
    /// operation then stays open.
    ///
    /// # Panics
    /// If the operation has given its value already.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<T> {
        self.block(Instant::now().checked_add(timeout))
    }

    fn block(&mut self, deadline: Option<Instant>) -> Option<T> {
        struct Unpark(Thread);

        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(value) = Pin::new(&mut *self).poll(&mut Context::from_waker(&waker))
            {
                return Some(value);
            }
            match deadline {
                None => thread::park(),
                Some(at) => thread::park_timeout(at.checked_duration_since(Instant::now())?),
            }
        }
    }
}

impl<T> Future for Operation<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // A waker is the caller's code, so it is cloned and dropped outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut state = lock(&self.state);
        if let Stage::Open(_) = state.stage {
            std::mem::swap(&mut state.waker, &mut waker);
            return Poll::Pending;
        }
        match std::mem::replace(&mut state.stage, Stage::Taken) {
            Stage::Ready(value, _) => Poll::Ready(value),
            Stage::Lost => panic!("this operation's closure has panicked on the pump"),
            _ => panic!("this operation has already given its value"),
        }
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        // A cancellation that has been asked for still holds.
        let cancelled = state.intent == Intent::Cancel;
        let (stage, _waker) =
            (std::mem::replace(&mut state.stage, Stage::Taken), state.waker.take());
        state.intent = if cancelled { Intent::Cancel } else { Intent::Dropped };
        drop(state);
        self.claim.0.wish(match (stage, self.nature) {
            (Stage::Open(Some(ticket)), Nature::Receive | Nature::Request) => Wish::Forsake(ticket),
            (Stage::Open(_), Nature::Watch) => Wish::Look,
            (Stage::Ready(_, Some(error)), _) => Wish::Overhear(error),
            _ => return,
        });
    }
}

impl<T> fmt::Debug for Operation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("done", &self.is_done()).finish_non_exhaustive()
    }
}

impl<T> Completer<T> {
    pub fn intent(&self) -> Intent {
        self.0.as_ref().map_or(Intent::Dropped, |state| lock(state).intent)
    }

    /// From now on the operation makes its own wishes. Returns what it has wanted so far.
    pub fn started(&self, ticket: Ticket) -> Intent {
        let Some(mut state) = self.0.as_deref().map(lock) else { return Intent::Dropped };
        if let Stage::Open(known) = &mut state.stage {
            *known = Some(ticket);
        }
        state.intent
    }

    /// Delivers a value and wakes its task. Returns `error` if the operation has been dropped.
    pub fn complete(mut self, value: T, error: Option<Error>) -> Option<Error> {
        match self.deliver(Stage::Ready(value, error)) {
            Some(Stage::Ready(_, error)) => error,
            _ => None,
        }
    }

    /// Gives the stage back if nobody is there to take it.
    fn deliver(&mut self, stage: Stage<T>) -> Option<Stage<T>> {
        let shared = self.0.take()?;
        let mut state = lock(&shared);
        if let Stage::Taken = state.stage {
            return Some(stage);
        }
        state.stage = stage;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        None
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.deliver(Stage::Lost);
    }
}
