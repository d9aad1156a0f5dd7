//! Communicators, and sending and receiving on them.

use std::fmt;
use std::time::Instant;

use bytemuck::Pod;

use super::request::{admit_buffer, is_in_scope};
use super::{Deadline, Endpoint, Message, Request, Source, Status, Tag};
use crate::buffer::{BufferMut, Dst, Payload, Seal, Segments, Src};
use crate::courier::{Begun, Envelope};
use crate::engine::{Borrowed, Drain, Engine};
use crate::error::{Error, ErrorKind, Failed, Result, out_of_memory};
use crate::matching::{Pattern, Place};
use crate::p2p::{self, Mode, receive};
use crate::state::{CommId, Counters, Owner, RequestId};
use crate::wire::Channel;

/// A group of ranks with a message space of its own. It is a cheap view that can be copied.
///
/// Messages from one rank to another are matched in the order in which they were sent.
#[derive(Clone, Copy)]
pub struct Comm<'e> {
    pub(crate) endpoint: &'e Endpoint,
    pub(crate) id: CommId,
    pub(crate) deadline: Deadline,
    /// What the byte buffers of its collectives hold.
    pub(crate) types: crate::Types,
    rank: u32,
    size: u32,
}

/// Waits for a request over borrowed memory, which not even a panic may leave open.
#[inline]
pub(crate) fn block_on(
    engine: &mut Borrowed<'_>,
    id: RequestId,
    deadline: Option<Instant>,
) -> Result<Status> {
    struct Guard<'a, 'e>(&'a mut Borrowed<'e>, RequestId);

    impl Drop for Guard<'_, '_> {
        fn drop(&mut self) {
            self.0.drain(&[self.1], Drain::CancelAll);
        }
    }

    let guard = Guard(engine, id);
    let outcome = guard.0.complete(id, deadline);
    std::mem::forget(guard);
    engine.after_call();
    outcome
}

fn in_vain() -> Error {
    Error::invalid("it would wait for ever, since only this rank could end it; use a request")
}

#[cold]
fn end_if_in_vain(engine: &mut Engine, id: RequestId) {
    engine.settle();
    if !engine.core.requests.is_done(id) {
        p2p::abort(&mut engine.core, id, &in_vain());
    }
}

impl<'e> Comm<'e> {
    #[inline]
    pub(crate) fn new(endpoint: &'e Endpoint, engine: &mut Engine, id: CommId) -> Result<Self> {
        let context = engine.core.contexts.live(id)?;
        Ok(Self {
            endpoint,
            id,
            deadline: Deadline::NEVER,
            types: Default::default(),
            rank: context.rank,
            size: context.members.len() as u32,
        })
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// How many ranks there are, failed ones included.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// A name for it that can be stored beside the endpoint.
    pub fn id(&self) -> CommId {
        self.id
    }

    /// The endpoint that it belongs to.
    pub fn endpoint(&self) -> &'e Endpoint {
        self.endpoint
    }

    /// A view whose blocking calls give up with [`ErrorKind::TimedOut`] at a deadline; a duration
    /// counts from each call. They cancel first, so the limits of [`Request::cancel`] apply.
    #[must_use = "this returns a new view"]
    pub fn within(&self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into(), ..*self }
    }

    /// Sends a message, and returns once it will arrive with no further call. A large message, or
    /// one past the receiver's budget, waits for its receive.
    #[inline]
    pub fn send<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        self.send_bytes(to, tag, Src::of(data).bytes())
    }

    /// As [`Comm::send`], but returns only once a receive has matched the message.
    pub fn ssend<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        self.send_blocking(to, tag, Segments::one(Src::of(data)), Mode::Synchronous)
    }

    /// Sends several slices as one message.
    pub fn send_gathered(&self, to: usize, tag: u64, parts: &[&[u8]]) -> Result<()> {
        let mut data = Segments::default();
        parts.iter().for_each(|part| data.push(Src::of(part)));
        self.send_blocking(to, tag, data, Mode::Standard)
    }

    /// Starts a [`Comm::send`]. A wrong argument, [`ErrorKind::Retry`] and
    /// [`ErrorKind::OutOfMemory`] are refused here; every other error comes from the request.
    #[inline(always)]
    pub fn isend<B: Payload>(
        &self,
        to: usize,
        tag: u64,
        data: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        if is_in_scope(&data, self.endpoint)
            && self.endpoint.engine().core.requests.has_room()
            && let [whole] = data.segments(Seal).pieces()
            && let Some(status) = self.send_inlined(to, tag, whole.bytes())
        {
            return Ok(Request::ended(self.endpoint, data, status));
        }
        self.send_owned(to, tag, data, Mode::Standard)
    }

    /// Starts a [`Comm::ssend`].
    pub fn issend<B: Payload>(
        &self,
        to: usize,
        tag: u64,
        data: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.send_owned(to, tag, data, Mode::Synchronous)
    }

    /// Receives a message into the start of `into`. `from` and `tag` may be [`Any`](super::Any).
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: &mut [T],
    ) -> Result<Status> {
        self.receive_bytes(from.into(), tag.into(), Dst::of(into))
    }

    fn receive_bytes(&self, from: Source, tag: Tag, mut into: Dst) -> Result<Status> {
        match self.recv_inlined(from, tag, into.bytes_mut()) {
            Some(status) => Ok(status),
            None => self.await_receive(from, tag, into),
        }
    }

    #[inline(never)]
    fn await_receive(&self, from: Source, tag: Tag, into: Dst) -> Result<Status> {
        let engine = &mut self.endpoint.engine();
        let pattern = self.pattern(engine, from, tag).map_err(|error| error.during("receive"))?;
        let id =
            receive::start(&mut engine.core, self.id, Channel::User, pattern, into, Owner::Caller)
                .map_err(|why| out_of_memory(why).during("receive"))?;
        self.block_on(engine, id, self.size == 1)
    }

    /// Receives a message of any length into a new vector.
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        // The message is only looked at until there is room for it, so that a refusal loses nothing.
        let found = self.probe(from, tag).map_err(|error| error.during("receive"))?;
        let refuse = |kind, why: &str| {
            let why = format!("a message of {} bytes {why}", found.bytes);
            Error::new(kind, why).during("receive").with_rank(found.source)
        };
        if found.count::<T>() * size_of::<T>() != found.bytes {
            return Err(refuse(ErrorKind::Invalid, "is not a whole number of these elements"));
        }
        let mut data = bytemuck::try_zeroed_vec(found.count::<T>())
            .map_err(|()| refuse(ErrorKind::OutOfMemory, "does not fit into memory"))?;
        let status = self.recv(found.source, found.tag, &mut data)?;
        Ok((data, status))
    }

    /// Starts a [`Comm::recv`].
    #[inline(always)]
    pub fn irecv<B: BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        mut into: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let (from, tag) = (from.into(), tag.into());
        let mut engine = self.endpoint.engine();
        if let Some(pattern) = unchecked(from, tag)
            && admit_buffer(&into, self.endpoint, &engine).is_ok()
            && let Some(id) = engine.post_directly(self.id, pattern, into.dst(Seal), None)
        {
            return Ok(Request::open(self.endpoint, into, id));
        }
        drop(engine);
        self.start_receive(from, tag, into)
    }

    #[inline(never)]
    fn start_receive<B: BufferMut>(
        &self,
        from: Source,
        tag: Tag,
        into: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let mut taken = 0;
        let started = Request::start(self.endpoint, "receive", into, |engine, into| {
            let pattern = self.pattern(engine, from, tag)?;
            let (core, into) = (&mut engine.core, into.dst(Seal));
            if let Some((status, serial)) =
                receive::take_kept(core, self.id, Channel::User, pattern, into)
            {
                taken = serial;
                return Ok(Begun::Ended(status));
            }
            let id = receive::start(core, self.id, Channel::User, pattern, into, Owner::Caller);
            id.map(Begun::Open).map_err(out_of_memory)
        });
        started.map(|request| request.with_message(self.id, taken))
    }

    /// Sends and receives at once, so that ranks which exchange messages cannot deadlock. If the
    /// send fails, the receive is cancelled, and leaves its message for the next.
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        (to, send_tag, data): (usize, u64, &[S]),
        (from, recv_tag, into): (impl Into<Source>, impl Into<Tag>, &mut [R]),
    ) -> Result<Status> {
        let (from, recv_tag) = (from.into(), recv_tag.into());
        self.envelope(&mut self.endpoint.engine(), to, send_tag)
            .map_err(|error| error.during("send"))?;
        let deadline = self.deadline.resolve(&self.endpoint.engine());
        self.endpoint.scope(|scope| {
            let receive = self.irecv(from, recv_tag, scope.lend_mut(into))?;
            self.within(deadline).send(to, send_tag, data)?;
            Ok(receive.complete(deadline)?.1)
        })
    }

    /// Waits until a message could be received, and describes it without receiving it.
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        let (from, tag, mut engine) = (from.into(), tag.into(), self.endpoint.engine());
        let place = self.await_message(&mut engine, from, tag)?;
        Ok(self.describe(&mut engine, place))
    }

    /// As [`Comm::probe`], but never blocks.
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Status>> {
        let (from, tag, mut engine) = (from.into(), tag.into(), self.endpoint.engine());
        let place = self.look_for_message(&mut engine, from, tag)?;
        Ok(place.map(|place| self.describe(&mut engine, place)))
    }

    /// As [`Comm::probe`], but takes the message, so that no other receive can get it.
    pub fn mprobe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Message<'e>> {
        let (from, tag, mut engine) = (from.into(), tag.into(), self.endpoint.engine());
        let place = self.await_message(&mut engine, from, tag)?;
        self.claim(&mut engine, place)
    }

    /// As [`Comm::mprobe`], but never blocks.
    pub fn try_mprobe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Message<'e>>> {
        let (from, tag, mut engine) = (from.into(), tag.into(), self.endpoint.engine());
        let place = self.look_for_message(&mut engine, from, tag)?;
        place.map(|place| self.claim(&mut engine, place)).transpose()
    }

    /// What has passed between this endpoint and the process that has this rank.
    pub fn counters(&self, rank: usize) -> Result<Counters> {
        let (rank, mut engine) = (self.member(rank)?, self.endpoint.engine());
        let process = engine.core.contexts.live(self.id)?.members[rank as usize];
        Ok(engine.core.processes.counters(process))
    }

    /// Checks a rank that the caller has named.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> Result<u32> {
        if rank < self.size() {
            return Ok(rank as u32);
        }
        Err(Error::invalid(format!("there is no rank {rank} in a communicator of {}", self.size)))
    }

    #[inline(always)]
    fn envelope(&self, engine: &mut Engine, to: usize, tag: u64) -> Result<Envelope> {
        engine.core.contexts.live(self.id)?;
        Ok(Envelope { comm: self.id, channel: Channel::User, to: self.member(to)?, tag })
    }

    #[inline(always)]
    fn pattern(&self, engine: &mut Engine, from: Source, tag: Tag) -> Result<Pattern> {
        engine.core.contexts.live(self.id)?;
        Ok(Pattern { source: from.0.map(|rank| self.member(rank)).transpose()?, tag: tag.0 })
    }

    fn send_bytes(&self, to: usize, tag: u64, data: &[u8]) -> Result<()> {
        match self.send_inlined(to, tag, data) {
            Some(_) => Ok(()),
            None => self.send_blocking(to, tag, Segments::one(Src::of(data)), Mode::Standard),
        }
    }

    #[inline(never)]
    fn send_blocking(&self, to: usize, tag: u64, data: Segments, mode: Mode) -> Result<()> {
        let mut engine = self.endpoint.engine();
        engine.before_call();
        let envelope = self.envelope(&mut engine, to, tag).map_err(|error| error.during("send"))?;
        let Engine { core, courier, .. } = &mut *engine;
        let begun = courier.send(core, envelope, data, mode, Owner::Caller);
        match begun.map_err(|why| out_of_memory(why).during("send"))? {
            Begun::Ended(_) => engine.after_call(),
            Begun::Open(id) => {
                p2p::send::attend(core, id);
                self.block_on(&mut engine, id, to == self.rank())?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn send_owned<B: Payload>(
        &self,
        to: usize,
        tag: u64,
        data: B,
        mode: Mode,
    ) -> Result<Request<'e, B>, Failed<B>> {
        Request::start(self.endpoint, "send", data, |engine, data| {
            engine.before_call();
            let envelope = self.envelope(engine, to, tag)?;
            let (Engine { core, courier, .. }, data) = (engine, data.segments(Seal));
            courier.send(core, envelope, data, mode, Owner::Caller).map_err(out_of_memory)
        })
    }

    /// What this rank `alone` could end is ended at once or never, since the rank is in this call.
    #[inline]
    fn block_on(&self, engine: &mut Borrowed<'_>, id: RequestId, alone: bool) -> Result<Status> {
        let deadline = self.deadline.resolve(engine);
        if alone && deadline.is_none() {
            end_if_in_vain(engine, id);
        }
        block_on(engine, id, deadline)
    }

    fn await_message(&self, engine: &mut Borrowed<'_>, from: Source, tag: Tag) -> Result<Place> {
        let deadline = self.deadline.resolve(engine);
        loop {
            if let Some(place) = self.look_for_message(engine, from, tag)? {
                return Ok(place);
            }
            let pattern = self.pattern(engine, from, tag)?;
            if deadline.is_none() && self.size == 1 {
                return Err(in_vain().during("probe"));
            }
            let news = |engine: &mut Engine| {
                !matches!(receive::probe(&mut engine.core, self.id, pattern), Ok(None))
            };
            if !engine.wait_until(deadline, news) {
                return Err(Error::timed_out().during("probe"));
            }
        }
    }

    fn look_for_message(
        &self,
        engine: &mut Borrowed<'_>,
        from: Source,
        tag: Tag,
    ) -> Result<Option<Place>> {
        let pattern = self.pattern(engine, from, tag).map_err(|error| error.during("probe"))?;
        if let Some(rank) = pattern.source {
            let process = engine.core.contexts[self.id].members[rank as usize];
            engine.core.processes.watch(process);
        }
        engine.poll_until(|engine| {
            matches!(receive::probe(&mut engine.core, self.id, pattern), Ok(Some(_)))
        });
        receive::probe(&mut engine.core, self.id, pattern).map_err(|error| error.during("probe"))
    }

    fn describe(&self, engine: &mut Engine, place: Place) -> Status {
        let (label, message) = engine.core.contexts[self.id].matcher(Channel::User).message(place);
        p2p::status(label.source, label.tag, message.len() as usize)
    }

    fn claim(&self, engine: &mut Engine, place: Place) -> Result<Message<'e>> {
        engine.core.requests.admit().map_err(|error| error.during("probe"))?;
        let status = self.describe(engine, place);
        let claim = Some(receive::claim(&mut engine.core, self.id, place));
        Ok(Message { endpoint: self.endpoint, claim, status, deadline: self.deadline })
    }
}

/// The first halves of calls, for the C libraries to inline. Each does all that its call would, or
/// nothing. They are not covered by the promise of compatibility.
#[doc(hidden)]
impl<'e> Comm<'e> {
    #[inline(always)]
    pub fn send_inlined(&self, to: usize, tag: u64, data: &[u8]) -> Option<Status> {
        self.endpoint.engine().send_directly(self.id, Channel::User, to, tag, data)
    }

    #[inline(always)]
    pub fn recv_inlined(&self, from: Source, tag: Tag, into: &mut [u8]) -> Option<Status> {
        let (pattern, engine) = (unchecked(from, tag)?, &mut *self.endpoint.engine());
        let status = engine.receive_directly(self.id, Channel::User, pattern, Dst::of(into))?;
        engine.after_direct_call();
        Some(status)
    }
}

/// A pattern whose rank has yet to be looked up.
#[inline(always)]
fn unchecked(from: Source, tag: Tag) -> Option<Pattern> {
    Some(Pattern { source: from.0.map(u32::try_from).transpose().ok()?, tag: tag.0 })
}

impl fmt::Debug for Comm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm(rank {} of {})", self.rank, self.size)
    }
}
