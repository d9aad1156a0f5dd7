//! Waiting for many requests at constant cost each.

use std::sync::Arc;

use slab::Slab;
use tautline_driver::internal::heap::Table;

use super::request::outcome;
use super::{Deadline, Endpoint, Outcome, Request, Status};
use crate::buffer::{Held, Seal};
use crate::courier::Begun;
use crate::engine::Engine;
use crate::error::{Result, out_of_memory};
use crate::p2p::{self, unread, unread::Unread};
use crate::queues::{Ended, Estate, Estates};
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
        mut request: Request<'_, A>,
        value: u64,
        wrap: impl FnOnce(A, Ticket) -> B,
    ) -> Ticket {
        self.check(&request.endpoint().engine());
        let (context, receipt) = request.take_receipt().unwrap_or_default();
        let (endpoint, begun, buffer) = request.into_parts();
        let entry = self.entries.vacant_key() as u32;
        let id = if let Begun::Open(id) = begun { Some(id) } else { None };
        let ticket = Ticket(id.map(|id| (entry, id)));
        self.entries.insert((id, value, wrap(buffer, ticket)));
        let mut engine = endpoint.engine();
        match begun {
            Begun::Ended(status) => {
                let ended = Ended { entry, outcome: Ok(status), context, receipt };
                engine.queues.deliver(self.number, ended);
            }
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
        let mut engine = endpoint.engine();
        self.check(&engine);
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
    /// [`Engine::put_back`] afterwards.
    pub(crate) fn forsake(&mut self, engine: &mut Engine, ticket: Ticket) {
        let Some((id, buffer)) = self.find(ticket) else { return };
        if buffer.contents(Seal).is_some() {
            unread::reclaim(&mut engine.core, id);
        }
        engine.forsake(id);
        // No later receive will want its message.
        if engine.core.closing && engine.core.requests.receive(id).is_some() {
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
    fn outcomes(&mut self, endpoint: &Endpoint) -> impl Iterator<Item = (u64, Outcome<B>)> {
        std::iter::from_fn(|| {
            let ended = endpoint.engine().queues.take(self.number)?;
            let (_, value, buffer) = self.entries.remove(ended.entry as usize);
            Some((value, outcome(ended.outcome, buffer)))
        })
    }

    /// The next outcome, with its message for whoever may yet have to put that back.
    pub(crate) fn take_with_unread(
        &mut self,
        endpoint: &Endpoint,
    ) -> Option<(B, Result<Status>, Option<Unread>)> {
        let mut ended = endpoint.engine().queues.take(self.number)?;
        let (_, _, buffer) = self.entries.remove(ended.entry as usize);
        let message = buffer.contents(Seal).and_then(|_| ended.take_unread());
        Some((buffer, ended.outcome, message))
    }

    #[inline]
    fn check(&self, engine: &Engine) {
        let same = Arc::ptr_eq(&self.estates, &engine.queues.estates);
        assert!(same, "this completion queue belongs to another endpoint");
    }
}

impl<B: Held> Drop for CompletionQueue<B> {
    fn drop(&mut self) {
        let is_readable = self.entries.iter().all(|(_, entry)| entry.2.contents(Seal).is_some());
        let mut list = Vec::new();
        let fits = list.make_room(self.len()).is_ok();
        let entries = self.entries.drain();
        if fits {
            list.extend(entries.map(|(id, _, buffer)| (id, buffer.into_retained(Seal))));
        } else {
            entries.for_each(std::mem::forget);
        }
        let (number, entries) = (self.number, fits.then_some(list));
        self.estates.add(Estate { number, is_readable, entries });
    }
}

/// Treats the requests of queues that have been dropped as dropped too.
#[cold]
pub(super) fn adopt_dropped_queues(engine: &mut Engine) {
    for Estate { number, is_readable, entries } in engine.queues.estates.take() {
        // First, since the messages of those that have ended lie in the entries' buffers.
        for mut ended in engine.queues.close(number) {
            if is_readable && let Some(message) = ended.take_unread() {
                unread::add(&mut engine.core, message);
            }
            engine.overhear(ended.outcome);
        }
        let adopt = |engine: &mut Engine, id, buffer| {
            if is_readable {
                unread::reclaim(&mut engine.core, id);
            }
            engine.orphan(id, buffer);
        };
        if let Some(entries) = entries {
            let open = entries.into_iter().filter_map(|(id, buffer)| Some((id?, buffer)));
            open.for_each(|(id, buffer)| adopt(engine, id, buffer));
            continue;
        }
        let is_its = |request: &crate::state::Request| matches!(request.owner, Owner::Queue { queue, .. } if queue == number);
        let mut cursor = 0;
        while let Some(id) = engine.core.requests.next_wanted(&mut cursor, is_its) {
            adopt(engine, id, None);
        }
    }
    engine.put_back();
}

impl<B: Held> std::fmt::Debug for CompletionQueue<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompletionQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}
