//! Waiting for many requests at constant cost each.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use super::request::outcome;
use super::{Deadline, Endpoint, Outcome, Request};
use crate::buffer::{Held, Seal};
use crate::courier::Begun;
use crate::engine::Engine;
use crate::queues::Executor;
use crate::state::{Owner, RequestId};

/// Collects the outcomes of requests, each with a 64-bit value of the caller's.
///
/// It does not borrow its endpoint, so one struct can own both. Dropping it treats its requests
/// as dropped. A receive from any source that is interrupted by a failure ends with that error.
///
/// # Panics
/// Its methods panic if given a request or an endpoint other than the one it was made for.
pub struct CompletionQueue<B: Held> {
    number: u32,
    executor: Arc<Executor>,
    open: Slab<(RequestId, u64, B)>,
    ready: VecDeque<(u64, Outcome<B>)>,
}

/// Names a request in a [`CompletionQueue`], for cancelling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Option<(u32, RequestId)>);

impl<B: Held> CompletionQueue<B> {
    /// An empty queue for requests of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        let queues = &mut endpoint.engine().queues;
        let number = queues.ended.insert(VecDeque::new()) as u32;
        Self {
            number,
            executor: queues.executor.clone(),
            open: Slab::new(),
            ready: VecDeque::new(),
        }
    }

    /// Takes a request over. Its outcome will come out with `value`.
    pub fn push(&mut self, request: Request<'_, B>, value: u64) -> Ticket {
        self.check(&request.endpoint().engine());
        match request.into_parts() {
            (_, Begun::Sent(status), buffer) => {
                self.ready.push_back((value, Ok((buffer, status))));
                Ticket(None)
            }
            (endpoint, Begun::Open(id), buffer) => {
                let entry = self.open.insert((id, value, buffer)) as u32;
                let mut engine = endpoint.engine();
                engine.core.requests.reassign(id, Owner::Queue { queue: self.number, entry });
                engine.end_if_interrupted(id);
                engine.after_call();
                Ticket(Some((entry, id)))
            }
        }
    }

    /// As [`Request::start_cancel`]. It does nothing if the request has ended.
    pub fn cancel(&mut self, endpoint: &Endpoint, ticket: Ticket) {
        let mut engine = endpoint.engine();
        self.check(&engine);
        if let Some((entry, id)) = ticket.0
            && self.open.get(entry as usize).is_some_and(|open| open.0 == id)
        {
            engine.cancel(id);
            engine.after_call();
        }
    }

    /// How many requests it holds, ended or not.
    pub fn len(&self) -> usize {
        self.open.len() + self.ready.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes progress, and yields what has ended. What is not taken from the iterator stays.
    pub fn poll(
        &mut self,
        endpoint: &Endpoint,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> + use<'_, B> {
        let mut engine = endpoint.engine();
        self.check(&engine);
        engine.poll_until(|_| false);
        self.collect(&mut engine)
    }

    /// As [`CompletionQueue::poll`], but first waits until something has ended, unless the queue
    /// is empty or the deadline passes.
    pub fn wait<D: Into<Deadline>>(
        &mut self,
        endpoint: &Endpoint,
        deadline: D,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> + use<'_, B, D> {
        let mut engine = endpoint.engine();
        self.check(&engine);
        if self.ready.is_empty() && !self.open.is_empty() {
            let deadline = deadline.into().resolve(&engine);
            engine.wait_until(deadline, |engine| {
                !engine.queues.ended[self.number as usize].is_empty()
            });
        }
        self.collect(&mut engine)
    }

    fn collect(
        &mut self,
        engine: &mut Engine,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> + use<'_, B> {
        for (entry, result) in engine.queues.ended[self.number as usize].drain(..) {
            let (_, value, buffer) = self.open.remove(entry as usize);
            self.ready.push_back((value, outcome(result, buffer)));
        }
        std::iter::from_fn(|| self.ready.pop_front())
    }

    fn check(&self, engine: &Engine) {
        let same = Arc::ptr_eq(&self.executor, &engine.queues.executor);
        assert!(same, "this completion queue belongs to another endpoint");
    }
}

impl<B: Held> Drop for CompletionQueue<B> {
    fn drop(&mut self) {
        let open =
            self.open.drain().map(|(id, _, buffer)| (id, buffer.into_keepsake(Seal))).collect();
        self.executor.bequeath((self.number, open));
    }
}
