//! Waiting for many requests at constant cost each.

use std::sync::Arc;

use slab::Slab;
use tautline_driver::internal::heap::Table;

use super::request::outcome;
use super::{Deadline, Endpoint, Outcome, Request};
use crate::buffer::{Held, Seal};
use crate::courier::Begun;
use crate::engine::Engine;
use crate::error::{Result, out_of_memory};
use crate::p2p;
use crate::queues::Estates;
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
    estates: Arc<Estates>,
    /// Outcomes stay with the endpoint until they are taken, so that it never sleeps on one.
    entries: Slab<(Option<RequestId>, u64, B)>,
}

/// Names a request in a [`CompletionQueue`], for cancelling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Option<(u32, RequestId)>);

impl<B: Held> CompletionQueue<B> {
    /// An empty queue for requests of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        let queues = &mut endpoint.engine().queues;
        Self { number: queues.open(), estates: queues.estates.clone(), entries: Slab::new() }
    }

    /// Makes room for `more` requests, or says that there is no memory for them.
    #[inline]
    pub fn try_reserve(&mut self, endpoint: &Endpoint, more: usize) -> Result<()> {
        let mut engine = endpoint.engine();
        self.check(&engine);
        self.entries.make_room(more).map_err(out_of_memory)?;
        engine.queues.make_room(self.number, self.len() + more).map_err(out_of_memory)
    }

    /// Takes a request over. Its outcome will come out with `value`.
    ///
    /// Like a `Vec`, a queue aborts if it cannot grow. [`CompletionQueue::try_reserve`] avoids that.
    #[inline]
    pub fn push(&mut self, request: Request<'_, B>, value: u64) -> Ticket {
        self.push_as(request, value, |buffer, _| buffer)
    }

    /// As [`CompletionQueue::push`], keeping what `wrap` makes of the buffer, which it must hold.
    #[inline]
    pub(crate) fn push_as<A: Held>(
        &mut self,
        request: Request<'_, A>,
        value: u64,
        wrap: impl FnOnce(A, Ticket) -> B,
    ) -> Ticket {
        self.check(&request.endpoint().engine());
        let (endpoint, begun, buffer) = request.into_parts();
        let entry = self.entries.vacant_key() as u32;
        let id = if let Begun::Open(id) = begun { Some(id) } else { None };
        let ticket = Ticket(id.map(|id| (entry, id)));
        self.entries.insert((id, value, wrap(buffer, ticket)));
        let mut engine = endpoint.engine();
        match begun {
            Begun::Ended(status) => engine.queues.deliver(self.number, entry, Ok(status)),
            Begun::Open(id) => {
                engine.core.requests.reassign(id, Owner::Queue { queue: self.number, entry });
                p2p::end_if_interrupted(&mut engine.core, id);
                engine.after_call();
            }
        }
        ticket
    }

    /// As [`Request::start_cancel`]. It does nothing if the request has ended.
    pub fn cancel(&mut self, endpoint: &Endpoint, ticket: Ticket) {
        self.apply(endpoint, ticket, Engine::cancel);
    }

    pub(crate) fn cancel_all(&mut self, endpoint: &Endpoint) {
        let mut engine = endpoint.engine();
        self.entries.iter().filter_map(|(_, entry)| entry.0).for_each(|id| engine.cancel(id));
    }

    /// Treats a request as dropped, except that its outcome still comes out.
    pub(crate) fn forsake(&mut self, endpoint: &Endpoint, ticket: Ticket) {
        self.apply(endpoint, ticket, Engine::forsake);
    }

    fn apply(&self, endpoint: &Endpoint, ticket: Ticket, action: fn(&mut Engine, RequestId)) {
        let mut engine = endpoint.engine();
        self.check(&engine);
        if let Some((entry, id)) = ticket.0
            && self.entries.get(entry as usize).is_some_and(|entry| entry.0 == Some(id))
        {
            action(&mut engine, id);
            engine.after_call();
        }
    }

    /// How many requests it holds, ended or not.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes progress, and yields what has ended. What is not taken from the iterator stays.
    pub fn poll(&mut self, endpoint: &Endpoint) -> impl Iterator<Item = (u64, Outcome<B>)> {
        let mut engine = endpoint.engine();
        self.check(&engine);
        engine.poll_until(|_| false);
        self.outcomes(endpoint)
    }

    /// As [`CompletionQueue::poll`], but first waits until something has ended, unless the queue
    /// is empty or the deadline passes.
    pub fn wait(
        &mut self,
        endpoint: &Endpoint,
        deadline: impl Into<Deadline>,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> {
        let (deadline, mut engine) = (deadline.into(), endpoint.engine());
        self.check(&engine);
        if !self.is_empty() {
            let deadline = deadline.resolve(&engine);
            engine.wait_until(deadline, |engine| self.has_outcome(engine));
        }
        self.outcomes(endpoint)
    }

    #[inline]
    pub(crate) fn has_outcome(&self, engine: &Engine) -> bool {
        engine.queues.has_outcome(self.number)
    }

    /// The engine is not borrowed between two items, so the caller may use the endpoint there.
    #[inline]
    pub(crate) fn outcomes(
        &mut self,
        endpoint: &Endpoint,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> {
        std::iter::from_fn(|| {
            let (entry, result) = endpoint.engine().queues.take(self.number)?;
            let (_, value, buffer) = self.entries.remove(entry as usize);
            Some((value, outcome(result, buffer)))
        })
    }

    #[inline]
    fn check(&self, engine: &Engine) {
        let same = Arc::ptr_eq(&self.estates, &engine.queues.estates);
        assert!(same, "this completion queue belongs to another endpoint");
    }
}

impl<B: Held> Drop for CompletionQueue<B> {
    fn drop(&mut self) {
        let mut list = Vec::new();
        let fits = list.make_room(self.len()).is_ok();
        let open = self.entries.drain().filter_map(|(id, _, buffer)| Some((id?, buffer)));
        if fits {
            list.extend(open.map(|(id, buffer)| (id, buffer.into_keepsake(Seal))));
        } else {
            open.for_each(std::mem::forget);
        }
        self.estates.add((self.number, fits.then_some(list)));
    }
}

impl<B: Held> std::fmt::Debug for CompletionQueue<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompletionQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}
