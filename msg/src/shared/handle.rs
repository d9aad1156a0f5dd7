//! Starting operations from any thread.

use std::sync::Arc;

use super::hub::{Claim, Hub, Refusal, Wish};
use super::jobs::{Start, Watch};
use super::operation::{Nature, Operation, pair};
use crate::buffer::{BufferMut, Held, Payload};
use crate::error::{Error, ErrorKind, Failed, Result};
use crate::{Comm, CommId, Deadline, Endpoint, Outcome, Request, Source, Tag};

/// How many operations can wait for the pump to start them.
pub(super) const RING_CAPACITY: usize = 4096;

pub(super) fn refused(why: Refusal) -> Error {
    let retry = |why: String| Error::new(ErrorKind::Retry, why);
    match why {
        Refusal::Limit(limit) => {
            retry(format!("{limit} operations are open, which is the limit; finish some"))
        }
        Refusal::RingFull => retry(format!("{RING_CAPACITY} operations are waiting for the pump")),
        Refusal::Closed => Error::new(ErrorKind::Closed, "the endpoint has been closed"),
    }
}

/// An operation that has been accepted, or the refusal with its buffer.
type Accepted<B> = Result<Operation<Outcome<B>>, Failed<B>>;

/// A way into a shared endpoint that any thread or task can clone. See [`Endpoint::share`].
///
/// Operations start in the order in which they were accepted, so one thread's sends keep their
/// order. One is refused only with [`ErrorKind::Retry`] (see [`Handle::room`]) or
/// [`ErrorKind::Closed`]; every other error is its outcome. A receive from any source that is
/// interrupted by a failure ends with that error.
#[derive(Clone)]
pub struct Handle {
    claim: Arc<Claim>,
    comm: CommId,
    world_rank: usize,
    world_size: usize,
}

impl Handle {
    pub(super) fn new(hub: Arc<Hub>, world: &Comm<'_>) -> Self {
        let claim = Arc::new(Claim(hub));
        Self { claim, comm: world.id(), world_rank: world.rank(), world_size: world.size() }
    }

    /// This process's rank in the world.
    pub fn world_rank(&self) -> usize {
        self.world_rank
    }

    /// How many ranks the world has.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// The communicator that its operations use, which at first is the world.
    pub fn comm(&self) -> CommId {
        self.comm
    }

    /// A clone whose operations use another communicator of the same endpoint.
    #[must_use = "this returns a new handle"]
    pub fn on(&self, comm: CommId) -> Self {
        Self { comm, ..self.clone() }
    }

    /// Starts a send, as [`Comm::isend`] does.
    pub fn isend<B: Payload + Send + 'static>(&self, to: usize, tag: u64, data: B) -> Accepted<B> {
        self.request(Nature::Send, data, move |comm, data| comm.isend(to, tag, data))
    }

    /// Starts a synchronous send, as [`Comm::issend`] does.
    pub fn issend<B: Payload + Send + 'static>(&self, to: usize, tag: u64, data: B) -> Accepted<B> {
        self.request(Nature::Send, data, move |comm, data| comm.issend(to, tag, data))
    }

    /// Starts a receive, as [`Comm::irecv`] does.
    pub fn irecv<B: BufferMut + Send + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: B,
    ) -> Accepted<B> {
        let (from, tag) = (from.into(), tag.into());
        self.request(Nature::Receive, into, move |comm, into| comm.irecv(from, tag, into))
    }

    /// Waits for room, and then for a [`Handle::isend`]. Nothing is sent until this is polled.
    pub async fn send<B: Payload + Send + 'static>(
        &self,
        to: usize,
        tag: u64,
        data: B,
    ) -> Outcome<B> {
        self.patiently(data, |data| self.isend(to, tag, data)).await
    }

    /// Waits for room, and then for a [`Handle::irecv`]. If this is dropped, as by a `select!` or a
    /// timeout, the next matching receive gets its message.
    pub async fn recv<B: BufferMut + Send + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: B,
    ) -> Outcome<B> {
        let (from, tag) = (from.into(), tag.into());
        self.patiently(into, |into| self.irecv(from, tag, into)).await
    }

    /// Starts any other non-blocking operation. `begin` runs on the pump, and gets the
    /// communicator and the buffer.
    ///
    /// If `begin` fails because a collective or an agreement was refused, that one has still had
    /// its turn. It fails at the other ranks too, and no later one takes its place.
    ///
    /// ```
    /// # let (handle, pump) = tautline::init()?.share();
    /// # pump.spawn()?;
    /// let broadcast = handle.start(vec![7u32], |comm, data| comm.ibroadcast(0, data))?;
    /// assert_eq!(broadcast.wait()?.0, [7]);
    /// # handle.close().wait()?;
    /// # Ok::<(), tautline::Error>(())
    /// ```
    pub fn start<B, F>(&self, buffer: B, begin: F) -> Accepted<B>
    where
        B: Held + Send + 'static,
        F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send + 'static,
    {
        self.request(Nature::Request, buffer, begin)
    }

    /// Runs `body` on the pump, even if the operation is dropped. While it blocks, no other
    /// operation starts or gives its outcome. If it panics, so does the pump.
    pub fn call<R: Send + 'static>(
        &self,
        body: impl FnOnce(&Endpoint) -> R + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        let mut body = Some(body);
        self.watch(false, move |endpoint| body.take().map(|body| body(endpoint)))
    }

    /// Runs `check` on the pump whenever anything may have changed, until it gives a value or the
    /// operation is cancelled or dropped. It should only look, as [`Endpoint::poll_failure`] and
    /// [`Comm::try_probe`] do: one that starts something every time keeps the pump awake.
    ///
    /// If its value is a [`FailureEvent`](crate::FailureEvent) and the operation is dropped unread,
    /// the endpoint reports that event again.
    pub fn until<R: Send + 'static>(
        &self,
        check: impl FnMut(&Endpoint) -> Option<R> + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        self.watch(true, check)
    }

    /// Ends once it is worth trying again what was refused with [`ErrorKind::Retry`].
    pub fn room(&self) -> Operation<()> {
        let (operation, completer) = pair(&self.claim, Nature::Notice);
        self.claim.0.wish(Wish::Room(completer));
        operation
    }

    /// Closes the endpoint for all handles, after what has been accepted has been started. Every
    /// caller gets the result of [`Endpoint::close`], once all operations have ended.
    pub fn close(&self) -> Operation<Result<()>> {
        self.ask_to_close(None)
    }

    /// As [`Handle::close`], with a deadline of the caller's. It also cuts short a close that is
    /// under way.
    pub fn close_by(&self, deadline: impl Into<Deadline>) -> Operation<Result<()>> {
        self.ask_to_close(Some(deadline.into()))
    }

    fn ask_to_close(&self, deadline: Option<Deadline>) -> Operation<Result<()>> {
        let (operation, completer) = pair(&self.claim, Nature::Notice);
        self.claim.0.close(Wish::Close(deadline, completer));
        operation
    }

    fn request<B, F>(&self, nature: Nature, buffer: B, begin: F) -> Accepted<B>
    where
        B: Held + Send + 'static,
        F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send + 'static,
    {
        let (operation, completer) = pair(&self.claim, nature);
        let job = Box::new(Start { comm: self.comm, nature, buffer, begin, completer });
        let submitted = self.claim.0.submit(job);
        submitted
            .map(|()| operation)
            .map_err(|(why, job)| Failed { error: refused(why), buffer: job.buffer })
    }

    fn watch<R: Send + 'static>(
        &self,
        optional: bool,
        check: impl FnMut(&Endpoint) -> Option<R> + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        let (operation, completer) = pair(&self.claim, Nature::Watch);
        let submitted = self.claim.0.submit(Box::new(Watch { check, optional, completer }));
        submitted.map(|()| operation).map_err(|(why, _)| refused(why))
    }

    async fn patiently<B>(&self, mut buffer: B, start: impl Fn(B) -> Accepted<B>) -> Outcome<B> {
        loop {
            match start(buffer) {
                Ok(operation) => return operation.await,
                Err(failed) if failed.error.kind() == ErrorKind::Retry => buffer = failed.buffer,
                Err(failed) => return Err(failed),
            }
            self.room().await;
        }
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Handle(rank {} of {})", self.world_rank, self.world_size)
    }
}
