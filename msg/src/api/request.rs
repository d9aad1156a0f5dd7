//! Operations that are under way, and waiting for them.

use std::fmt;

use tautline_driver::internal::heap::Exhausted;

use super::{Deadline, Endpoint, Status};
use crate::buffer::{Held, Seal, Unowned};
use crate::courier::Begun;
use crate::engine::{Borrowed, Engine, Holder, Woke};
use crate::error::{Error, ErrorKind, Failed, Result, out_of_memory};
use crate::p2p::unread::{self, Receipt, Unread};
use crate::state::{CommId, RequestId};

/// How an operation ended. Either way, its buffer comes back.
pub type Outcome<B> = Result<(B, Status), Failed<B>>;

/// A non-blocking operation, which holds its buffer until it has ended.
///
/// Dropping a receive cancels it, and any message that it has matched goes to the next matching
/// receive, unless the buffer is [`Foreign`](crate::Foreign). Anything else finishes in the background. If such a send fails, [`Endpoint::close`]
/// reports that.
#[must_use = "dropping a request cancels a receive, and hides a send's outcome"]
pub struct Request<'e, B: Held> {
    endpoint: &'e Endpoint,
    /// Flat fields stay in registers where an enum would not. This is [`OPEN`], or else the request
    /// has ended as it began, and for a receive this is its context id.
    context: u64,
    /// The id of one that is open. For such a receive, its message's serial. Otherwise 0.
    number: u64,
    /// How it ended, if it is not open.
    status: Status,
    /// Taken only as the request is consumed.
    buffer: Option<B>,
}

/// No context has this id.
const OPEN: u64 = u64::MAX;

/// What a wait that may give up has found.
#[derive(Debug)]
#[must_use = "it holds an outcome or a request that is still open"]
pub enum Waited<'e, B: Held> {
    /// The operation has ended.
    Done(Outcome<B>),
    /// It has not.
    Pending(Request<'e, B>),
    /// It is a receive from any source, and a rank that might have sent has failed. It stays
    /// open, and can be waited for again once the failure has been acknowledged.
    Interrupted(Request<'e, B>, Error),
}

/// Who won the race between an operation and its cancellation.
#[derive(Debug)]
#[must_use = "the operation may have taken effect"]
pub enum Cancelled<B> {
    /// The cancellation. A send was not delivered. A receive has left its message for the next,
    /// although it may have written to the buffer.
    Won(B),
    /// The operation, which ended like this.
    Lost(Outcome<B>),
}

#[inline]
pub(crate) fn outcome<B>(result: Result<Status>, buffer: B) -> Outcome<B> {
    match result {
        Ok(status) => Ok((buffer, status)),
        Err(error) => Err(Failed { error, buffer }),
    }
}

/// Whether all of a buffer that a scope has lent was lent by one of this endpoint's.
#[inline(always)]
pub(super) fn is_in_scope(buffer: &impl Held, endpoint: &Endpoint) -> bool {
    let mut in_scope = true;
    buffer.visit_scopes(Seal, &mut |ledger| in_scope &= ledger.belongs_to(endpoint));
    in_scope
}

/// Checks a buffer for which a request may be opened.
#[inline(always)]
pub(super) fn admit_buffer(buffer: &impl Held, endpoint: &Endpoint, engine: &Engine) -> Result<()> {
    if !is_in_scope(buffer, endpoint) {
        return Err(Error::invalid("the buffer was lent by another endpoint's scope"));
    }
    let mut room = Ok(());
    buffer.visit_scopes(Seal, &mut |ledger| room = room.and(ledger.make_room(engine)));
    room.map_err(out_of_memory)
}

#[inline(never)]
fn complete_slowly(
    endpoint: &Endpoint,
    id: RequestId,
    deadline: Option<std::time::Instant>,
) -> Result<Status> {
    let mut engine = endpoint.engine();
    let result = engine.complete_slowly(id, deadline);
    // The last request of a freed communicator leaves its offers to be answered.
    if !engine.is_settled() {
        engine.after_call();
    }
    result
}

/// Leaves what is left of a request to its endpoint.
#[cold]
fn orphan<B: Held>(endpoint: &Endpoint, id: Option<RequestId>, ended: Option<Unread>, buffer: B) {
    let mut engine = endpoint.engine();
    ended.into_iter().for_each(|message| unread::add(&mut engine.core, message));
    if let Some(id) = id {
        if buffer.contents(Seal).is_some() {
            unread::reclaim(&mut engine.core, id);
        }
        engine.orphan(id, buffer.into_retained(Seal));
    }
    engine.put_back();
    engine.after_call();
}

impl<'e, B: Held> Request<'e, B> {
    /// The one way to start a non-blocking operation. `begin` must leave the buffer unused if it
    /// returns an error.
    #[inline(always)]
    pub(crate) fn start(
        endpoint: &'e Endpoint,
        operation: &'static str,
        buffer: B,
        begin: impl FnOnce(&mut Engine, &mut B) -> Result<Begun>,
    ) -> Result<Self, Failed<B>> {
        Self::resume(endpoint, operation, buffer, |engine, buffer| {
            engine.admit()?;
            begin(engine, buffer)
        })
    }

    /// As [`Request::start`], for a request that has been counted against the limit already.
    #[inline(always)]
    pub(crate) fn resume(
        endpoint: &'e Endpoint,
        operation: &'static str,
        mut buffer: B,
        begin: impl FnOnce(&mut Borrowed<'e>, &mut B) -> Result<Begun>,
    ) -> Result<Self, Failed<B>> {
        // Declared first, so that an unwind drops it after the engine has been let go.
        let request;
        let mut engine = endpoint.engine();
        let begun =
            admit_buffer(&buffer, endpoint, &engine).and_then(|()| begin(&mut engine, &mut buffer));
        match begun {
            Ok(begun) => {
                request = match begun {
                    Begun::Ended(status) => Self::ended(endpoint, buffer, status),
                    Begun::Open(id) => Self::open(endpoint, buffer, id),
                };
                engine.after_call();
                Ok(request)
            }
            Err(error) => Err(Failed { error: error.during(operation), buffer }),
        }
    }

    #[inline(always)]
    pub(crate) fn ended(endpoint: &'e Endpoint, buffer: B, status: Status) -> Self {
        Self { endpoint, context: 0, number: 0, status, buffer: Some(buffer) }
    }

    /// Notes which message a receive has taken as it began, unless `serial` is zero.
    #[inline(always)]
    pub(super) fn with_message(mut self, comm: CommId, serial: u64) -> Self {
        if serial != 0 && self.buffer.as_ref().is_some_and(|it| it.contents(Seal).is_some()) {
            (self.context, self.number) = (comm.context(), serial);
        }
        self
    }

    #[inline(always)]
    pub(crate) fn open(endpoint: &'e Endpoint, buffer: B, id: RequestId) -> Self {
        buffer.visit_scopes(Seal, &mut |ledger| ledger.record(id));
        let (status, buffer) = (Status::default(), Some(buffer));
        Self { endpoint, context: OPEN, number: id.0, status, buffer }
    }

    /// Waits until the operation has ended. A receive from any source that is interrupted by a
    /// failure is cancelled, and ends with that error.
    #[inline(always)]
    pub fn wait(self) -> Outcome<B> {
        self.complete(None)
    }

    #[inline(always)]
    pub(crate) fn complete(mut self, deadline: Option<std::time::Instant>) -> Outcome<B> {
        let Some(id) = self.id() else { return Ok((self.take_buffer(), self.status)) };
        // The buffer stays in `self` meanwhile, so that a panic hands it to the endpoint.
        if let Some(Status { source, tag, bytes }) =
            self.endpoint.engine().complete_quickly(id, Holder::Handle)
        {
            return Ok((self.take_buffer(), Status { source, tag, bytes }));
        }
        outcome(complete_slowly(self.endpoint, id, deadline), self.take_buffer())
    }

    /// Waits until the operation has ended or the deadline has passed.
    #[inline]
    pub fn wait_until(self, deadline: impl Into<Deadline>) -> Waited<'e, B> {
        let deadline = deadline.into();
        self.look(|engine, id| engine.wait(id, deadline.resolve(engine)))
    }

    /// Makes progress, and looks whether the operation has ended. Never blocks.
    #[inline]
    pub fn test(self) -> Waited<'e, B> {
        self.look(Borrowed::test)
    }

    /// Whether [`Request::wait`] would return at once. This makes no progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.id().is_none_or(|id| self.endpoint.engine().core.requests.is_done(id))
    }

    /// Whether a wait would find it [`Waited::Interrupted`], unless a message arrives first.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.id().is_some_and(|id| self.endpoint.engine().interruption(id).is_some())
    }

    /// Cancels a receive or a send, and waits for the verdict.
    ///
    /// A peer that computes is waited for 50 ms at most, except by a large send on verbs. A send
    /// then ends with [`ErrorKind::Abandoned`] as possibly delivered, and its receiver never gets
    /// what is written to the buffer afterwards.
    pub fn cancel(self) -> Cancelled<B> {
        self.start_cancel();
        match self.wait() {
            Err(failed) if failed.error.kind() == ErrorKind::Cancelled => {
                Cancelled::Won(failed.buffer)
            }
            outcome => Cancelled::Lost(outcome),
        }
    }

    /// As [`Request::cancel`], without waiting. If it wins, the operation ends with
    /// [`ErrorKind::Cancelled`].
    pub fn start_cancel(&self) {
        if let Some(id) = self.id() {
            let mut engine = self.endpoint.engine();
            engine.cancel(id);
            engine.after_call();
        }
    }

    /// The same operation without its buffer, so that requests of all kinds can share one list or
    /// [`CompletionQueue`](super::CompletionQueue).
    #[doc(hidden)]
    #[inline]
    pub fn erase(mut self) -> Request<'e, ()>
    where
        B: Unowned,
    {
        drop(self.take_buffer());
        let Self { endpoint, context, status, .. } = self;
        let number = self.id().map_or(0, |id| id.0);
        Request { endpoint, context, number, status, buffer: Some(()) }
    }

    pub(crate) fn into_parts(mut self) -> (&'e Endpoint, Begun, B) {
        (
            self.endpoint,
            self.id().map_or(Begun::Ended(self.status), Begun::Open),
            self.take_buffer(),
        )
    }

    /// For a receive that ended as it began: its context id and its receipt.
    #[inline]
    pub(super) fn take_receipt(&mut self) -> Option<(u64, Receipt)> {
        (self.context != OPEN && self.number != 0).then_some(())?;
        let serial = std::mem::take(&mut self.number);
        let buffer = self.buffer.as_ref()?.contents(Seal)?;
        Some((self.context, Receipt::Stored { serial, buffer }))
    }

    /// The message of a receive that has ended, for whoever may yet have to put it back.
    pub(crate) fn take_unread(&mut self) -> Option<Unread> {
        self.buffer.as_ref()?.contents(Seal)?;
        match self.id() {
            Some(id) => unread::take(&mut self.endpoint.engine().core, id),
            None => self.take_early_message(),
        }
    }

    #[inline]
    fn take_early_message(&mut self) -> Option<Unread> {
        let (context, receipt) = self.take_receipt()?;
        Unread::of(context, &Ok(self.status), receipt)
    }

    pub(crate) fn endpoint(&self) -> &'e Endpoint {
        self.endpoint
    }

    #[inline]
    fn id(&self) -> Option<RequestId> {
        (self.context == OPEN).then_some(RequestId(self.number))
    }

    #[inline]
    fn look(self, look: impl FnOnce(&mut Borrowed<'e>, RequestId) -> Woke) -> Waited<'e, B> {
        let woke = self.id().map_or(Woke::Done, |id| look(&mut self.endpoint.engine(), id));
        match woke {
            Woke::Done => Waited::Done(self.wait()),
            Woke::TimedOut => Waited::Pending(self),
            Woke::Interrupted(error) => Waited::Interrupted(self, error),
        }
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> B {
        self.buffer.take().expect("a request has its buffer until it is consumed")
    }
}

impl<B: Held> Drop for Request<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.buffer.is_some() && (self.context == OPEN || self.number != 0) {
            let message = self.take_early_message();
            orphan(self.endpoint, self.id(), message, self.take_buffer());
        }
    }
}

impl<B: Held> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.is_done()).finish_non_exhaustive()
    }
}

/// Waits until one of the requests has ended, removes it, and returns it with the index that it
/// had. Each call looks at every request: for many, use a [`CompletionQueue`](super::CompletionQueue).
///
/// An error leaves all requests open: the deadline has passed, a receive from any source has been
/// interrupted by a failure, or the list is empty or mixes endpoints.
pub fn wait_any<B: Held>(
    requests: &mut Vec<Request<'_, B>>,
    deadline: impl Into<Deadline>,
) -> Result<(usize, Outcome<B>)> {
    let deadline = deadline.into();
    let endpoint =
        requests.first().ok_or_else(|| Error::invalid("there is no request to wait for"))?.endpoint;
    if !requests.iter().all(|request| std::ptr::eq(request.endpoint, endpoint)) {
        return Err(Error::invalid("the requests belong to different endpoints"));
    }
    let ended = |engine: &mut Engine| {
        requests
            .iter()
            .position(|request| request.id().is_none_or(|id| engine.core.requests.is_done(id)))
    };
    let interruption = |engine: &mut Engine| {
        requests.iter().find_map(|request| engine.interruption(request.id()?))
    };
    let mut engine = endpoint.engine();
    let deadline = deadline.resolve(&engine);
    let index = loop {
        let woke = engine.wait_until(deadline, |engine| {
            ended(engine).is_some() || interruption(engine).is_some()
        });
        // Messages that have arrived come before any news of a failure.
        engine.poll_until(|engine| ended(engine).is_some());
        match (ended(&mut engine), interruption(&mut engine)) {
            (Some(index), _) => break Ok(index),
            (None, Some(error)) => break Err(error),
            (None, None) if !woke => break Err(Error::timed_out()),
            (None, None) => {}
        }
    };
    drop(engine);
    let index = index.map_err(|error| error.during("wait"))?;
    Ok((index, requests.remove(index).wait()))
}

/// Waits until all of the requests have ended, empties the list, and returns their outcomes in
/// its order.
///
/// An error leaves the list as it was: the deadline has passed, a receive from any source has
/// been interrupted by a failure, or there is no memory for the outcomes.
pub fn wait_all<B: Held>(
    requests: &mut Vec<Request<'_, B>>,
    deadline: impl Into<Deadline>,
) -> Result<Vec<Outcome<B>>> {
    let (deadline, mut outcomes) = (deadline.into(), Vec::new());
    let no_room = |_| out_of_memory(Exhausted).during("wait");
    outcomes.try_reserve_exact(requests.len()).map_err(no_room)?;
    let deadline = requests.first().and_then(|first| deadline.resolve(&first.endpoint.engine()));
    for request in requests.iter() {
        match request.id().map_or(Woke::Done, |id| request.endpoint.engine().wait(id, deadline)) {
            Woke::Done => {}
            Woke::TimedOut => return Err(Error::timed_out().during("wait")),
            Woke::Interrupted(error) => return Err(error),
        }
    }
    outcomes.extend(requests.drain(..).map(Request::wait));
    Ok(outcomes)
}
