//! Operations that are under way, and waiting for them.

use std::fmt;
use std::time::Instant;

use tautline_core::{Error, ErrorKind, Issued, RequestId, Result, ReturnedMessage, Status};

use super::engine::{Borrowed, Engine, Woke};
use super::{Deadline, Endpoint};
use crate::buffer::{Held, Seal, Unowned};

/// An error, with the buffer that the operation had been given. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffer, which nothing touches any more.
    pub buffer: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

/// How an operation ended. Either way, its buffer comes back.
pub type Outcome<B> = Result<(B, Status), Failed<B>>;

/// A non-blocking operation, which holds its buffer until it has ended.
///
/// Dropping a receive cancels it, and any message that it has matched goes to the next matching
/// receive, unless the buffer is [`Foreign`](crate::Foreign). Any other operation finishes in the
/// background. If such a send fails, [`Endpoint::close`] reports that.
#[must_use = "dropping a request cancels a receive, and hides a send's outcome"]
pub struct Request<'e, B: Held> {
    endpoint: &'e Endpoint,
    /// The request's id, or [`DONE`]. An enum would not stay in registers.
    id: u64,
    /// The status of an operation that was done at once.
    status: Status,
    /// `None` once the request has been consumed.
    buffer: Option<B>,
}

/// No request has this id.
const DONE: u64 = u64::MAX;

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

/// Checks that no other endpoint's scope has lent any part of a buffer.
#[inline(always)]
fn check_scopes(buffer: &impl Held, endpoint: &Endpoint, engine: &Engine) -> Result<()> {
    let mut is_own = true;
    buffer.visit_scopes(Seal, &mut |scope| {
        is_own &= scope.belongs_to(endpoint);
        if is_own {
            scope.prune(engine.cx().requests());
        }
    });
    is_own
        .then_some(())
        .ok_or_else(|| Error::invalid("the buffer was lent by another endpoint's scope"))
}

#[inline(never)]
fn complete_slowly(
    endpoint: &Endpoint,
    id: RequestId,
    deadline: Option<Instant>,
) -> Result<Status> {
    let mut engine = endpoint.engine();
    let result = engine.complete(id, deadline);
    // Removing the last request of a freed communicator leaves its RTSs to be answered.
    if !engine.is_settled() {
        engine.after_call();
    }
    result
}

/// Leaves an open request to its endpoint.
#[cold]
pub(super) fn orphan<B: Held>(endpoint: &Endpoint, id: RequestId, buffer: B) {
    let mut engine = endpoint.engine();
    engine.orphan(id, buffer.contents(Seal).is_some(), buffer.into_retained(Seal));
    engine.put_back();
    engine.after_call();
}

impl<'e, B: Held> Request<'e, B> {
    /// Starts a non-blocking operation, within the limit on requests. `begin` must leave the buffer
    /// unused if it returns an error.
    #[inline(always)]
    pub(super) fn start(
        endpoint: &'e Endpoint,
        operation: &'static str,
        buffer: B,
        begin: impl FnOnce(&mut Engine, &mut B) -> Result<Issued>,
    ) -> Result<Self, Failed<B>> {
        let begin = |engine: &mut Borrowed<'e>, buffer: &mut B| {
            engine.admit()?;
            begin(engine, buffer)
        };
        Self::start_with(endpoint, operation, buffer, begin, |engine, _| engine.after_call())
    }

    /// As [`Request::start`], but leaves the limit to `begin`, and ends the call with `end`.
    #[inline(always)]
    pub(super) fn start_with(
        endpoint: &'e Endpoint,
        operation: &'static str,
        mut buffer: B,
        begin: impl FnOnce(&mut Borrowed<'e>, &mut B) -> Result<Issued>,
        end: impl FnOnce(&mut Engine, Issued),
    ) -> Result<Self, Failed<B>> {
        // Declared first, so that unwinding drops it after the engine has been let go.
        let request;
        let mut engine = endpoint.engine();
        match check_scopes(&buffer, endpoint, &engine)
            .and_then(|()| begin(&mut engine, &mut buffer))
        {
            Ok(issued) => {
                request = match issued {
                    Issued::Done(status) => {
                        Self { endpoint, id: DONE, status, buffer: Some(buffer) }
                    }
                    Issued::Pending(id) => Self::open(endpoint, buffer, id),
                };
                end(&mut engine, issued);
                Ok(request)
            }
            Err(error) => Err(Failed { error: error.during(operation), buffer }),
        }
    }

    #[inline(always)]
    pub(crate) fn open(endpoint: &'e Endpoint, buffer: B, id: RequestId) -> Self {
        buffer.visit_scopes(Seal, &mut |scope| scope.record(id));
        Self { endpoint, id: id.0, status: Status::default(), buffer: Some(buffer) }
    }

    /// Waits until the operation has ended. A receive from any source that is interrupted by a
    /// failure is cancelled, and ends with that error.
    #[inline(always)]
    pub fn wait(self) -> Outcome<B> {
        self.complete(None)
    }

    #[inline(always)]
    pub(crate) fn complete(mut self, deadline: Option<Instant>) -> Outcome<B> {
        let Some(id) = self.id() else { return Ok((self.take_buffer(), self.status)) };
        // The buffer stays in `self` meanwhile, so that a panic hands it to the endpoint.
        if let Some(status) = self.endpoint.engine().complete_quickly(id, false) {
            return Ok((self.take_buffer(), status));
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
        self.id().is_none_or(|id| self.endpoint.engine().cx().requests().is_done(id))
    }

    /// Whether a wait would find it [`Waited::Interrupted`], unless a message arrives first.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.id().is_some_and(|id| self.endpoint.engine().cx().interruption(id).is_some())
    }

    /// Cancels a receive or a send, and waits for the outcome.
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
        Request { endpoint: self.endpoint, id: self.id, status: self.status, buffer: Some(()) }
    }

    pub(super) fn into_parts(mut self) -> (&'e Endpoint, Issued, B) {
        let issued = self.id().map_or(Issued::Done(self.status), Issued::Pending);
        (self.endpoint, issued, self.take_buffer())
    }

    /// Takes the message from a receive that has ended, in case nobody takes the outcome.
    pub(crate) fn take_message(&mut self) -> Option<ReturnedMessage> {
        self.buffer.as_ref()?.contents(Seal)?;
        self.endpoint.engine().take_message(self.id()?)
    }

    #[inline]
    fn id(&self) -> Option<RequestId> {
        (self.id != DONE).then_some(RequestId(self.id))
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

    #[inline(always)]
    pub(super) fn endpoint(&self) -> &'e Endpoint {
        self.endpoint
    }
}

impl<B: Held> Drop for Request<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if let (true, Some(id)) = (self.buffer.is_some(), self.id()) {
            orphan(self.endpoint, id, self.take_buffer());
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
            .position(|request| request.id().is_none_or(|id| engine.cx().requests().is_done(id)))
    };
    let interruption = |engine: &mut Engine| {
        requests.iter().find_map(|request| engine.cx().interruption(request.id()?))
    };
    let mut engine = endpoint.engine();
    let deadline = deadline.resolve(&engine);
    let index = loop {
        let woke = engine.wait_until(deadline, |engine| {
            ended(engine).is_some() || interruption(engine).is_some()
        });
        // Messages that have arrived come before any failure.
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
    let no_room = |_| Error::out_of_memory().during("wait");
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
