//! A shared handle's operation, which any number of threads may wait for or cancel at once.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tautline::{Foreign, Operation, Outcome};
use tautline_ffi_common::lock;

use crate::error::{Error, Result};
use crate::result::TAUTLINE_ERROR_STALE;
use crate::types::tautline_status;

pub enum Kind {
    Message(Operation<Outcome<Foreign>>),
    Collective(Operation<Outcome<()>>),
    Call(Operation<tautline::Result<Result>>),
}

impl Kind {
    fn count_as_waiting(&self) -> Arc<()> {
        match self {
            Self::Message(operation) => operation.count_as_waiting(),
            Self::Collective(operation) => operation.count_as_waiting(),
            Self::Call(operation) => operation.count_as_waiting(),
        }
    }
}

/// Polls an operation and registers the waker. The caller does not count as waiting in the library.
fn poll_once<T>(operation: &mut Operation<T>, context: &mut Context<'_>) -> Poll<T> {
    let value = Pin::new(&mut *operation).poll(context);
    operation.stop_waiting();
    value
}

/// Is set once the operation has ended, and wakes every waiting thread.
#[derive(Default)]
struct Signal(Mutex<bool>, Condvar);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *lock(&self.0) = true;
        self.1.notify_all();
    }
}

#[derive(Default)]
pub struct SharedOperation {
    /// `None` before the operation has started, and after a thread has taken the outcome.
    kind: Mutex<Option<Kind>>,
    signal: Arc<Signal>,
}

impl SharedOperation {
    pub fn set(&self, kind: Kind) {
        *lock(&self.kind) = Some(kind);
    }

    pub fn cancel(&self) {
        match &*lock(&self.kind) {
            Some(Kind::Message(operation)) => operation.start_cancel(),
            Some(Kind::Collective(operation)) => operation.start_cancel(),
            Some(Kind::Call(operation)) => operation.start_cancel(),
            None => {}
        }
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Poll<Result<tautline_status>> {
        let first = self.poll();
        if first.is_ready() || timeout == Some(Duration::ZERO) {
            return first;
        }
        let _waiting = lock(&self.kind).as_ref().map(Kind::count_as_waiting);
        let (is_set, timeout) = (lock(&self.signal.0), timeout.unwrap_or(Duration::MAX));
        drop(self.signal.1.wait_timeout_while(is_set, timeout, |is_set| !*is_set));
        self.poll()
    }

    fn poll(&self) -> Poll<Result<tautline_status>> {
        fn status<B>(outcome: Outcome<B>) -> Result<tautline_status> {
            Ok(outcome?.1.into())
        }

        let (mut kind, waker) = (lock(&self.kind), Waker::from(self.signal.clone()));
        let context = &mut Context::from_waker(&waker);
        let outcome = match &mut *kind {
            Some(Kind::Message(operation)) => poll_once(operation, context).map(status),
            Some(Kind::Collective(operation)) => poll_once(operation, context).map(status),
            Some(Kind::Call(operation)) => poll_once(operation, context)
                .map(|called| called?.map(|()| bytemuck::Zeroable::zeroed())),
            None => Poll::Ready(Err(Error::new(
                TAUTLINE_ERROR_STALE,
                "another thread has taken the outcome",
            ))),
        };
        if outcome.is_ready() {
            *kind = None;
        }
        outcome
    }
}
