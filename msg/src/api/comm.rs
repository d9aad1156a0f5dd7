//! Communicators, and sending and receiving on them.

use std::fmt;

use bytemuck::Pod;
use tautline_core::{
    Channel, CommId, Counters, Dst, Envelope, Error, ErrorKind, Issued, Owner, Pattern, RequestId,
    Result, SendMode, Src, Status, Wanted,
};
use tautline_driver::Posted;

use super::engine::{Borrowed, Engine, block_on};
use super::{Deadline, Endpoint, Failed, Message, Request, Source, Tag};
use crate::buffer::{BufferMut, Payload, Seal, borrow, borrow_all, borrow_mut};
use crate::services::collective::Types;

/// A group of ranks with a message space of its own. It is a cheap view that can be copied.
///
/// Messages from one rank to another are matched in the order in which they were sent.
#[derive(Clone, Copy)]
pub struct Comm<'e> {
    endpoint: &'e Endpoint,
    id: CommId,
    deadline: Deadline,
    /// What the byte buffers of its collectives hold.
    types: Types,
    rank: u32,
    size: u32,
}

fn endless_wait() -> Error {
    Error::invalid("it would wait for ever, since only this rank could end it; use a request")
}

impl<'e> Comm<'e> {
    #[inline]
    pub(super) fn new(endpoint: &'e Endpoint, engine: &Engine, id: CommId) -> Result<Self> {
        let comm = engine.cx().comms().live(id)?;
        let (rank, size) = (comm.rank(), comm.members().len() as u32);
        Ok(Self { endpoint, id, deadline: Deadline::NEVER, types: Types::default(), rank, size })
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
    #[inline]
    pub fn id(&self) -> CommId {
        self.id
    }

    /// The endpoint that it belongs to.
    #[inline]
    pub fn endpoint(&self) -> &'e Endpoint {
        self.endpoint
    }

    #[inline(always)]
    pub(super) fn deadline(&self) -> Deadline {
        self.deadline
    }

    #[inline(always)]
    pub(super) fn types(&self) -> Types {
        self.types
    }

    /// A view whose blocking calls give up with [`ErrorKind::TimedOut`] at a deadline; a duration
    /// counts from each call. They cancel first, so the limits of [`Request::cancel`] apply.
    #[must_use = "this returns a new view"]
    pub fn within(&self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into(), ..*self }
    }

    /// A view whose collectives take buffers of bytes to hold these types.
    #[doc(hidden)]
    #[inline]
    pub fn typed(&self, types: Types) -> Self {
        Self { types, ..*self }
    }

    /// Sends a message, and returns once it will arrive with no further call. A large message, or
    /// one past the receiver's budget, waits for its receive.
    #[inline]
    pub fn send<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        borrow(data, |data| self.send_one(to, tag, data))
    }

    /// As [`Comm::send`], but returns only once a receive has matched the message.
    pub fn ssend<T: Pod>(&self, to: usize, tag: u64, data: &[T]) -> Result<()> {
        borrow(data, |data| {
            self.send_any(self.envelope(to, tag, SendMode::Synchronous, true), &[data])
        })
    }

    /// Sends several slices as one message.
    pub fn send_gathered(&self, to: usize, tag: u64, parts: &[&[u8]]) -> Result<()> {
        let envelope = self.envelope(to, tag, SendMode::Standard, true);
        borrow_all(parts, |pieces| self.send_any(envelope, pieces)).map_err(|it| it.during("send"))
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
        self.start_send(self.envelope(to, tag, SendMode::Standard, false), data)
    }

    /// Starts a [`Comm::ssend`].
    pub fn issend<B: Payload>(
        &self,
        to: usize,
        tag: u64,
        data: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        self.start_send(self.envelope(to, tag, SendMode::Synchronous, false), data)
    }

    /// Receives a message into the start of `into`. `from` and `tag` may be [`Any`](super::Any).
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: &mut [T],
    ) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        borrow_mut(into, |into| self.receive_one(from, tag, into))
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
        into: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let (from, tag) = (from.into(), tag.into());
        Request::start_with(
            self.endpoint,
            "receive",
            into,
            #[inline(always)]
            |engine, into| {
                engine.admit()?;
                let wanted = self.wanted(from, tag, into.dst(Seal))?;
                let cx = engine.parts().0;
                match cx.try_post_receive(wanted, Owner::Caller) {
                    Some(id) => Ok(Issued::Pending(id)),
                    None => cx.open_receive(wanted, Owner::Caller).map(Issued::Pending),
                }
            },
            |engine, issued| {
                if let Issued::Pending(id) = issued {
                    engine.end_receive_call(id);
                }
            },
        )
    }

    /// Sends and receives at once, so that ranks which exchange messages cannot deadlock. If the
    /// send fails, the receive is cancelled, and leaves its message for the next.
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        (to, send_tag, data): (usize, u64, &[S]),
        (from, recv_tag, into): (impl Into<Source>, impl Into<Tag>, &mut [R]),
    ) -> Result<Status> {
        let (from, recv_tag) = (from.into(), recv_tag.into());
        let receiver =
            self.endpoint.engine().cx().comms().live(self.id).and_then(|it| it.member(to));
        receiver.map_err(|error| error.during("send"))?;
        let deadline = self.endpoint.resolve(self.deadline);
        self.endpoint.scope(|scope| {
            let receive = self.irecv(from, recv_tag, scope.lend_mut(into))?;
            self.within(deadline).send(to, send_tag, data)?;
            Ok(receive.complete(deadline)?.1)
        })
    }

    /// Waits until a message could be received, and describes it without receiving it.
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        let pattern = self.pattern(from.into(), tag.into());
        pattern.and_then(|pattern| self.await_message(pattern)).map_err(|it| it.during("probe"))
    }

    /// As [`Comm::probe`], but never blocks.
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Status>> {
        let pattern = self.pattern(from.into(), tag.into());
        pattern.and_then(|pattern| self.poll_for_message(pattern)).map_err(|it| it.during("probe"))
    }

    /// As [`Comm::probe`], but takes the message, so that no other receive can get it.
    pub fn mprobe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Message<'e>> {
        self.claim(self.probe(from, tag)?)
    }

    /// As [`Comm::mprobe`], but never blocks.
    pub fn try_mprobe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Message<'e>>> {
        self.try_probe(from, tag)?.map(|status| self.claim(status)).transpose()
    }

    /// What has passed between this endpoint and the process that has this rank.
    pub fn counters(&self, rank: usize) -> Result<Counters> {
        let engine = self.endpoint.engine();
        Ok(engine.cx().peers().counters(engine.cx().comms().live(self.id)?.member(rank)?))
    }

    /// Checks a rank that the caller has named.
    #[inline]
    pub(super) fn member(&self, rank: usize) -> Result<u32> {
        if rank < self.size() { Ok(rank as u32) } else { Err(no_such_rank(rank, self.size)) }
    }

    #[inline(always)]
    pub(crate) fn envelope(
        &self,
        to: usize,
        tag: u64,
        mode: SendMode,
        is_blocking: bool,
    ) -> Envelope {
        Envelope { comm: self.id, channel: Channel::User, to, tag, mode, is_blocking }
    }

    #[inline(always)]
    fn pattern(&self, from: Source, tag: Tag) -> Result<Pattern> {
        Ok(Pattern { source: from.0.map(|rank| self.member(rank)).transpose()?, tag: tag.0 })
    }

    #[inline(always)]
    pub(crate) fn wanted(&self, from: Source, tag: Tag, into: Dst) -> Result<Wanted> {
        Ok(Wanted {
            comm: self.id,
            channel: Channel::User,
            pattern: self.pattern(from, tag)?,
            into,
        })
    }

    /// The one copy of a standard send that all element types share.
    fn send_one(&self, to: usize, tag: u64, data: Src) -> Result<()> {
        self.send_blocking(to, tag, data, &self.deadline)
    }

    fn send_any(&self, envelope: Envelope, pieces: &[Src]) -> Result<()> {
        let mut engine = self.endpoint.engine();
        engine.before_call();
        await_send(engine, envelope, pieces, Posted::NoCredit, &self.deadline)
    }

    #[inline(always)]
    pub(crate) fn send_blocking(
        &self,
        to: usize,
        tag: u64,
        data: Src,
        deadline: &Deadline,
    ) -> Result<()> {
        let mut engine = self.endpoint.engine();
        engine.before_call();
        match engine.parts().0.try_send(self.envelope(to, tag, SendMode::Standard, true), data) {
            Posted::Done => engine.note_change(),
            posted => {
                return await_standard_send(engine, self.id, (to, tag), data, posted, deadline);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn start_send<B: Payload>(
        &self,
        envelope: Envelope,
        data: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        Request::start_with(
            self.endpoint,
            "send",
            data,
            #[inline(always)]
            |engine, data| {
                engine.before_call();
                engine.admit()?;
                data.with_pieces(
                    Seal,
                    #[inline(always)]
                    |pieces| {
                        let cx = engine.parts().0;
                        let posted = if let &[data] = pieces {
                            cx.try_send(envelope, data)
                        } else {
                            Posted::NoCredit
                        };
                        match posted {
                            Posted::Done => Ok(Issued::Done(Status::new(
                                self.rank,
                                envelope.tag,
                                pieces[0].len(),
                            ))),
                            _ => cx
                                .open_send(envelope, pieces, Owner::Caller, posted)
                                .map(Issued::Pending),
                        }
                    },
                )
            },
            |engine, issued| match issued {
                Issued::Done(_) => engine.note_change(),
                Issued::Pending(_) => engine.end_call(),
            },
        )
    }

    /// The one copy of a blocking receive that all element types share.
    fn receive_one(&self, from: Source, tag: Tag, into: Dst) -> Result<Status> {
        self.receive_blocking(from, tag, into, &self.deadline)
    }

    #[inline(always)]
    pub(crate) fn receive_blocking(
        &self,
        from: Source,
        tag: Tag,
        into: Dst,
        deadline: &Deadline,
    ) -> Result<Status> {
        let wanted = self.wanted(from, tag, into).map_err(|error| error.during("receive"))?;
        let mut engine = self.endpoint.engine();
        engine.send_batches();
        let Some(status) = engine.parts().0.try_receive(wanted) else {
            let Pattern { source, tag } = wanted.pattern;
            return await_receive(engine, self.id, source, tag, into, deadline);
        };
        engine.end_short_call();
        Ok(status)
    }

    fn await_message(&self, pattern: Pattern) -> Result<Status> {
        let deadline = self.endpoint.resolve(self.deadline);
        loop {
            if let Some(status) = self.poll_for_message(pattern)? {
                return Ok(status);
            }
            if deadline.is_none() && self.size == 1 {
                return Err(endless_wait());
            }
            let has_answer =
                |engine: &mut Engine| !matches!(engine.parts().0.probe(self.id, pattern), Ok(None));
            if !self.endpoint.engine().wait_until(deadline, has_answer) {
                return Err(Error::timed_out());
            }
        }
    }

    fn poll_for_message(&self, pattern: Pattern) -> Result<Option<Status>> {
        let mut engine = self.endpoint.engine();
        if let Some(rank) = pattern.source {
            let process = engine.cx().comms().live(self.id)?.members()[rank as usize];
            engine.parts().0.watch(process);
        }
        // Messages that have arrived come before any failure.
        engine.poll_until(|engine| matches!(engine.parts().0.probe(self.id, pattern), Ok(Some(_))));
        engine.parts().0.probe(self.id, pattern)
    }

    /// Takes the message that a probe has just found.
    fn claim(&self, status: Status) -> Result<Message<'e>> {
        let mut engine = self.endpoint.engine();
        let (cx, _) = engine.parts();
        cx.admit_request().map_err(|error| error.during("probe"))?;
        let pattern = Pattern { source: Some(status.source as u32), tag: Some(status.tag) };
        let (id, status) = cx.claim(self.id, pattern).expect("the probe has found a message");
        Ok(Message::new(self.endpoint, id, status, self.deadline))
    }
}

#[cold]
fn no_such_rank(rank: usize, size: u32) -> Error {
    Error::invalid(format!("there is no rank {rank} in a communicator of {size}"))
}

// The next two are cold and take their arguments one by one. Both let the first branch of their
// callers keep its state in registers.

#[cold]
#[inline(never)]
fn await_standard_send(
    engine: Borrowed<'_>,
    comm: CommId,
    (to, tag): (usize, u64),
    data: Src,
    posted: Posted,
    deadline: &Deadline,
) -> Result<()> {
    let (channel, mode) = (Channel::User, SendMode::Standard);
    let envelope = Envelope { comm, channel, to, tag, mode, is_blocking: true };
    await_send(engine, envelope, &[data], posted, deadline)
}

#[cold]
#[inline(never)]
fn await_receive(
    mut engine: Borrowed<'_>,
    comm: CommId,
    source: Option<u32>,
    tag: Option<u64>,
    into: Dst,
    deadline: &Deadline,
) -> Result<Status> {
    let wanted = Wanted { comm, channel: Channel::User, pattern: Pattern { source, tag }, into };
    let id =
        engine.parts().0.open_receive(wanted, Owner::Caller).map_err(|it| it.during("receive"))?;
    let is_alone = engine.cx().comms()[comm].members().len() == 1;
    await_request(&mut engine, id, deadline, is_alone)
}

#[inline(always)]
fn await_send(
    mut engine: Borrowed<'_>,
    envelope: Envelope,
    pieces: &[Src],
    posted: Posted,
    deadline: &Deadline,
) -> Result<()> {
    let id = engine
        .parts()
        .0
        .open_send(envelope, pieces, Owner::Caller, posted)
        .map_err(|it| it.during("send"))?;
    let is_to_itself = engine.cx().comms()[envelope.comm].rank() as usize == envelope.to;
    await_request(&mut engine, id, deadline, is_to_itself).map(drop)
}

/// Waits for the request of a blocking call. A wait that only this rank could end is refused.
#[inline]
fn await_request(
    engine: &mut Borrowed<'_>,
    id: RequestId,
    deadline: &Deadline,
    only_this_rank: bool,
) -> Result<Status> {
    let deadline = deadline.resolve(engine);
    if only_this_rank && deadline.is_none() {
        engine.settle();
        if !engine.cx().requests().is_done(id) {
            engine.parts().0.abort(id, &endless_wait());
        }
    }
    block_on(engine, id, deadline)
}

impl fmt::Debug for Comm<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm(rank {} of {})", self.rank, self.size)
    }
}
