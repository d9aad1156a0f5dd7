//! A value that the pump will deliver, as a future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::hub::{Claim, Wish, lock};
use super::sync::{Mutex, contain};
use super::{Leftover, Ticket};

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
    /// With what goes back to the endpoint if nobody takes the value.
    Ready(T, Option<Leftover>),
    Taken,
    /// A panic on the pump has destroyed its job.
    Lost,
}

struct State<T> {
    stage: Stage<T>,
    intent: Intent,
    waker: Option<Waker>,
    /// The hub's [`awaited`](super::hub::Hub::awaited), while the program is waiting for this.
    awaited: Option<Arc<()>>,
}

/// Something that a [`Handle`](super::Handle) has accepted. It goes ahead whether or not it is
/// polled, under any async runtime or none.
///
/// Dropping it is safe at any time, as in a `select!` or a timeout: a send goes on, a receive
/// leaves its message for the next, and the pump drops the buffer once nothing can touch it. To
/// get the buffer back instead, call [`Operation::start_cancel`] and await it.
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
    let state =
        State { stage: Stage::Open(None), intent: Intent::Finish, waker: None, awaited: None };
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

    /// Takes the value, or has `waker` called once there is one. `blocks` says that the thread does
    /// nothing else meanwhile.
    pub(super) fn take_or_wait(&mut self, waker: &Waker, blocks: bool) -> Poll<T> {
        // A waker is the caller's code. It is cloned and dropped outside the lock, and never while
        // this call holds the value, which a panic would lose.
        if !self.is_done() {
            let mut waker = Some(waker.clone());
            let mut state = lock(&self.state);
            if let Stage::Open(_) = state.stage {
                std::mem::swap(&mut state.waker, &mut waker);
                // A task that only watches is always there, and says nothing about the program.
                if blocks || !matches!(self.nature, Nature::Watch | Nature::Notice) {
                    state.awaited.get_or_insert_with(|| self.claim.0.awaited.clone());
                }
                return Poll::Pending;
            }
        }
        let stage = std::mem::replace(&mut lock(&self.state).stage, Stage::Taken);
        match stage {
            Stage::Ready(value, _) => Poll::Ready(value),
            Stage::Lost => panic!("this operation's closure has panicked on the pump"),
            _ => panic!("this operation has already given its value"),
        }
    }

    /// A poll counts the program as waiting until the operation has ended. This takes that back.
    #[doc(hidden)]
    pub fn stop_waiting(&self) {
        lock(&self.state).awaited = None;
    }

    /// Counts the program as waiting for as long as the result is held.
    #[doc(hidden)]
    pub fn count_as_waiting(&self) -> Arc<()> {
        self.claim.0.awaited.clone()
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
        let mut state = lock(&self.state);
        // A cancellation that has been asked for still holds.
        if state.intent != Intent::Cancel {
            state.intent = Intent::Dropped;
        }
        let mut stage = std::mem::replace(&mut state.stage, Stage::Taken);
        let waker = state.waker.take();
        state.awaited = None;
        drop(state);
        let wish = match (&mut stage, self.nature) {
            (Stage::Open(Some(ticket)), Nature::Receive | Nature::Request) => {
                Some(Wish::Forsake(*ticket))
            }
            (Stage::Open(_), Nature::Watch) => Some(Wish::Look),
            (Stage::Ready(_, leftover), _) => {
                leftover.take().map(Leftover::detach).map(Wish::Return)
            }
            _ => None,
        };
        // The pump hears first, since the destructors of the waker and the value may panic.
        wish.into_iter().for_each(|wish| self.claim.0.wish(wish));
        contain(|| drop(waker));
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

    /// From now on the operation makes its own wishes. Returns those that it has had so far.
    pub fn started(&self, ticket: Ticket) -> [Option<Wish>; 2] {
        let Some(mut state) = self.0.as_deref().map(lock) else { return [None, None] };
        let cancel = (state.intent == Intent::Cancel).then_some(Wish::Cancel(ticket));
        let Stage::Open(known) = &mut state.stage else {
            return [Some(Wish::Forsake(ticket)), cancel];
        };
        *known = Some(ticket);
        [None, cancel]
    }

    /// Delivers a value and wakes its task. Returns `leftover` if the operation has been dropped.
    pub fn complete(mut self, value: T, leftover: Option<Leftover>) -> Option<Leftover> {
        let Stage::Ready(value, leftover) = self.deliver(Stage::Ready(value, leftover))? else {
            return None;
        };
        let leftover = leftover.map(Leftover::detach);
        contain(|| drop(value));
        leftover
    }

    /// Gives the stage back if nobody is there to take it.
    fn deliver(&mut self, stage: Stage<T>) -> Option<Stage<T>> {
        let shared = self.0.take()?;
        let mut state = lock(&shared);
        if let Stage::Taken = state.stage {
            return Some(stage);
        }
        (state.stage, state.awaited) = (stage, None);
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
