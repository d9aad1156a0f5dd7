//! Waiting for many requests at constant cost each.

use std::sync::Arc;

use slab::Slab;
use tautline_core::{Completion, Issued, Owner, RequestId, Result, ReturnedMessage, Status, admit};

use super::dropped_queues::{DroppedQueue, DroppedQueues};
use super::engine::{Borrowed, Engine};
use super::request::outcome;
use super::{Deadline, Endpoint, Outcome, Request};
use crate::buffer::{Held, Seal};

/// Collects the outcomes of requests, each with a 64-bit value of the caller's.
///
/// It does not borrow its endpoint, so one struct can own both. Dropping it treats its requests
/// as dropped. A receive from any source that is interrupted by a failure ends with that error.
///
/// # Panics
/// Its methods panic if given a request or an endpoint other than the one it was made for.
pub struct CompletionQueue<B: Held> {
    number: u32,
    dropped: Arc<DroppedQueues>,
    /// Outcomes stay with the endpoint until they are taken, so that it never sleeps on one.
    entries: Slab<Entry<B>>,
}

/// A request's id, unless it was done at once, with the caller's value and the buffer.
type Entry<B> = (Option<RequestId>, u64, B);

/// Names a request in a [`CompletionQueue`], for cancelling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Option<(u32, RequestId)>);

impl<B: Held> CompletionQueue<B> {
    /// An empty queue for requests of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        let mut engine = endpoint.engine();
        let (number, dropped) = (engine.completions().open(), engine.dropped_queues().clone());
        Self { number, dropped, entries: Slab::new() }
    }

    /// Makes room for `more` requests, or says that there is no memory for them.
    #[inline]
    pub fn try_reserve(&mut self, endpoint: &Endpoint, more: usize) -> Result<()> {
        let mut engine = self.engine(endpoint);
        let (len, capacity) = (self.len().saturating_add(more), self.entries.capacity());
        if len > capacity {
            // A slab cannot try to grow, so the heap is checked first.
            admit(len.max(2 * capacity).saturating_mul(size_of::<(usize, Entry<B>)>()))?;
            self.entries.reserve(more);
        }
        engine.completions().try_reserve(self.number, len)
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
        // Check the endpoint while a panic would still drop the request whole.
        drop(self.engine(request.endpoint()));
        let (endpoint, issued, buffer) = request.into_parts();
        let entry = self.entries.vacant_key() as u32;
        let id = if let Issued::Pending(id) = issued { Some(id) } else { None };
        let ticket = Ticket(id.map(|id| (entry, id)));
        self.entries.insert((id, value, wrap(buffer, ticket)));
        let mut engine = endpoint.engine();
        match issued {
            Issued::Done(status) => {
                engine.completions().push(self.number, entry, Completion::done(status))
            }
            Issued::Pending(id) => {
                engine.reassign(id, Owner::Queue(self.number, entry));
                engine.after_call();
            }
        }
        ticket
    }

    /// As [`Request::start_cancel`]. It does nothing if the request has ended.
    pub fn cancel(&mut self, endpoint: &Endpoint, ticket: Ticket) {
        let mut engine = self.engine(endpoint);
        if let Some((id, _)) = self.find(ticket) {
            engine.cancel(id);
            engine.after_call();
        }
    }

    /// Gives up the open requests' buffers. Only for an endpoint that can no longer touch them.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = (RequestId, B)> {
        self.entries.drain().filter_map(|(id, _, buffer)| Some((id?, buffer)))
    }

    /// Treats a request as dropped, except that its outcome still comes out. Call
    /// `put_back` on the engine afterwards.
    pub(crate) fn abandon(&mut self, engine: &mut Engine, ticket: Ticket) {
        let Some((id, buffer)) = self.find(ticket) else { return };
        engine.abandon(id, buffer.contents(Seal).is_some());
        // No later receive will want the message, so there is no need to fetch it.
        if engine.cx().is_closing()
            && engine.cx().requests().get(id).is_some_and(|it| it.is_receive())
        {
            engine.cancel(id);
        }
    }

    fn find(&self, ticket: Ticket) -> Option<(RequestId, &B)> {
        let (entry, id) = ticket.0?;
        let (own, _, buffer) = self.entries.get(entry as usize)?;
        (*own == Some(id)).then_some((id, buffer))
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
        self.engine(endpoint).poll_until(|_| false);
        self.outcomes(endpoint)
    }

    /// As [`CompletionQueue::poll`], but first waits until something has ended, unless the queue
    /// is empty or the deadline passes.
    pub fn wait(
        &mut self,
        endpoint: &Endpoint,
        deadline: impl Into<Deadline>,
    ) -> impl Iterator<Item = (u64, Outcome<B>)> {
        let (deadline, mut engine) = (deadline.into(), self.engine(endpoint));
        if !self.is_empty() {
            let deadline = deadline.resolve(&engine);
            engine.wait_until(deadline, |engine| engine.completions().has_any(self.number));
        }
        self.outcomes(endpoint)
    }

    /// The engine is not borrowed between two items, so the caller may use the endpoint there.
    #[inline]
    fn outcomes(&mut self, endpoint: &Endpoint) -> impl Iterator<Item = (u64, Outcome<B>)> {
        std::iter::from_fn(|| {
            let (entry, completion) = endpoint.engine().completions().pop(self.number)?;
            let (_, value, buffer) = self.entries.remove(entry as usize);
            Some((value, outcome(completion.outcome, buffer)))
        })
    }

    /// The next outcome, with a receive's message in case nobody takes the outcome.
    pub(crate) fn take_with_message(
        &mut self,
        endpoint: &Endpoint,
    ) -> Option<(B, Result<Status>, Option<ReturnedMessage>)> {
        let (entry, mut completion) = endpoint.engine().completions().pop(self.number)?;
        let (_, _, buffer) = self.entries.remove(entry as usize);
        let message = buffer.contents(Seal).and_then(|_| completion.take_message());
        Some((buffer, completion.outcome, message))
    }

    /// Borrows an endpoint's engine, and checks that this queue was made for it.
    #[inline]
    fn engine<'e>(&self, endpoint: &'e Endpoint) -> Borrowed<'e> {
        let engine = endpoint.engine();
        let is_own = Arc::ptr_eq(&self.dropped, engine.dropped_queues());
        assert!(is_own, "this completion queue belongs to another endpoint");
        engine
    }
}

impl<B: Held> Drop for CompletionQueue<B> {
    fn drop(&mut self) {
        let is_readable = self.entries.iter().all(|(_, entry)| entry.2.contents(Seal).is_some());
        let entries = self.entries.drain().map(|(id, _, buffer)| (id, buffer.into_retained(Seal)));
        self.dropped.add(DroppedQueue {
            number: self.number,
            is_readable,
            entries: entries.collect(),
        });
    }
}

impl<B: Held> std::fmt::Debug for CompletionQueue<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompletionQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}
