//! Starting operations from any thread.

use std::sync::Arc;

use tautline_core::{CommId, ErrorKind, Result};

use super::hub::{Command, Hub, HubRef};
use super::jobs::{Start, Watch, refusal_error};
use super::operation::{Kind, Operation};
use crate::api::{Comm, Deadline, Endpoint, Failed, Outcome, Request, Source, Tag};
use crate::buffer::{BufferMut, Held, Payload};

/// An operation that has been accepted, or the refusal with its buffer.
type Accepted<B> = Result<Operation<Outcome<B>>, Failed<B>>;

/// A handle to a shared endpoint, which any thread or task can clone. See [`Endpoint::share`].
///
/// Operations start in the order in which they were accepted, so one thread's sends keep their
/// order. A call refuses an operation only with [`ErrorKind::Retry`] (see [`Handle::room`]) or
/// [`ErrorKind::Closed`]. Every other error is the operation's outcome. If a failure interrupts a
/// receive from any source, the receive ends with that error.
#[derive(Clone)]
pub struct Handle {
    hub: Arc<HubRef>,
    comm: CommId,
    world_rank: usize,
    world_size: usize,
}

impl Handle {
    pub(super) fn new(hub: Arc<Hub>, world: &Comm<'_>) -> Self {
        let hub = HubRef::new(hub);
        Self { hub, comm: world.id(), world_rank: world.rank(), world_size: world.size() }
    }

    /// This process's rank in the world.
    pub fn world_rank(&self) -> usize {
        self.world_rank
    }

    /// How many ranks the world has.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// The communicator that this handle's operations use. At first it is the world.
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
        self.request(Kind::Send, data, move |comm, data| comm.isend(to, tag, data))
    }

    /// Starts a synchronous send, as [`Comm::issend`] does.
    pub fn issend<B: Payload + Send + 'static>(&self, to: usize, tag: u64, data: B) -> Accepted<B> {
        self.request(Kind::Send, data, move |comm, data| comm.issend(to, tag, data))
    }

    /// Starts a receive, as [`Comm::irecv`] does.
    pub fn irecv<B: BufferMut + Send + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: B,
    ) -> Accepted<B> {
        let (from, tag) = (from.into(), tag.into());
        self.request(Kind::Receive, into, move |comm, into| comm.irecv(from, tag, into))
    }

    /// Waits for room, starts a [`Handle::isend`] and waits for it. Nothing is sent until the
    /// future is polled.
    pub async fn send<B: Payload + Send + 'static>(
        &self,
        to: usize,
        tag: u64,
        data: B,
    ) -> Outcome<B> {
        self.retry_until_accepted(data, |data| self.isend(to, tag, data)).await
    }

    /// Waits for room, starts a [`Handle::irecv`] and waits for it. If the future is dropped, as by
    /// a `select!` or a timeout, the next matching receive gets its message.
    pub async fn recv<B: BufferMut + Send + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: B,
    ) -> Outcome<B> {
        let (from, tag) = (from.into(), tag.into());
        self.retry_until_accepted(into, |into| self.irecv(from, tag, into)).await
    }

    /// Starts any other non-blocking operation. `begin` runs on the pump, and gets the
    /// communicator and the buffer.
    ///
    /// If `begin` fails because a collective or an agreement was refused, the refused call still
    /// uses up its turn. It fails at the other ranks too, and no later call takes its place.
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
        self.request(Kind::Request, buffer, begin)
    }

    /// Runs `body` on the pump, even if the operation is dropped. While `body` blocks, no other
    /// operation starts or ends. If `body` panics, so does the pump.
    pub fn call<R: Send + 'static>(
        &self,
        body: impl FnOnce(&Endpoint) -> R + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        let mut body = Some(body);
        self.watch(false, move |endpoint| body.take().map(|body| body(endpoint)))
    }

    /// Runs `check` on the pump whenever anything may have changed, until it returns a value or the
    /// operation is cancelled or dropped. `check` should only inspect, as
    /// [`Endpoint::poll_failure`] and [`Comm::try_probe`] do. If it starts something on every call,
    /// the pump never sleeps.
    ///
    /// If the value is a [`FailureEvent`](crate::FailureEvent) and the operation is dropped unread,
    /// the endpoint reports that event again.
    pub fn until<R: Send + 'static>(
        &self,
        check: impl FnMut(&Endpoint) -> Option<R> + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        self.watch(true, check)
    }

    /// Ends once a call that was refused with [`ErrorKind::Retry`] is worth trying again.
    pub fn room(&self) -> Operation<()> {
        let (operation, completer) = Operation::new(&self.hub, Kind::Notification);
        self.hub.send(Command::AwaitRoom(completer));
        operation
    }

    /// Closes the endpoint for all handles, after starting every accepted operation. Once all
    /// operations have ended, every caller gets the result of [`Endpoint::close`].
    pub fn close(&self) -> Operation<Result<()>> {
        self.request_close(None)
    }

    /// As [`Handle::close`], but with a deadline. The deadline also applies to a close that is
    /// already under way.
    pub fn close_by(&self, deadline: impl Into<Deadline>) -> Operation<Result<()>> {
        self.request_close(Some(deadline.into()))
    }

    fn request_close(&self, deadline: Option<Deadline>) -> Operation<Result<()>> {
        let (operation, completer) = Operation::new(&self.hub, Kind::Notification);
        self.hub.close(Command::Close(deadline, completer));
        operation
    }

    fn request<B, F>(&self, kind: Kind, buffer: B, begin: F) -> Accepted<B>
    where
        B: Held + Send + 'static,
        F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send + 'static,
    {
        let (operation, completer) = Operation::new(&self.hub, kind);
        let job = Box::new(Start { comm: self.comm, kind, buffer, begin, completer });
        let submitted = self.hub.submit(job);
        submitted
            .map(|()| operation)
            .map_err(|(why, job)| Failed { error: refusal_error(why), buffer: job.buffer })
    }

    fn watch<R: Send + 'static>(
        &self,
        is_cancellable: bool,
        check: impl FnMut(&Endpoint) -> Option<R> + Send + 'static,
    ) -> Result<Operation<Result<R>>> {
        let (operation, completer) = Operation::new(&self.hub, Kind::Watch);
        let submitted = self.hub.submit(Box::new(Watch { check, is_cancellable, completer }));
        submitted.map(|()| operation).map_err(|(why, _)| refusal_error(why))
    }

    async fn retry_until_accepted<B>(
        &self,
        mut buffer: B,
        start: impl Fn(B) -> Accepted<B>,
    ) -> Outcome<B> {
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
