//! Calls for the MPI library to inline. They may change in any release.

use std::num::NonZeroU64;

pub use tautline_core::SendMode;
use tautline_core::{
    Channel, CommId, Dst, Envelope, Owner, Pattern, RequestId, Result, Src, Status, Wanted,
};
pub use tautline_driver::LazyRegistration;
use tautline_driver::Posted;

use crate::api::{Borrowed, Comm, Deadline, Endpoint, Engine, Request};
use crate::buffer::{Buffer, BufferMut, Foreign, Seal, borrow, borrow_mut};

/// [`Comm::send`], inlined and with no deadline.
#[inline(always)]
pub fn send(comm: &Comm<'_>, to: usize, tag: u64, data: &[u8]) -> Result<()> {
    borrow(
        data,
        #[inline(always)]
        |data| comm.send_blocking(to, tag, data, &Deadline::NEVER),
    )
}

/// [`Comm::recv`], inlined and with no deadline.
#[inline(always)]
pub fn recv(comm: &Comm<'_>, from: usize, tag: u64, into: &mut [u8]) -> Result<Status> {
    borrow_mut(
        into,
        #[inline(always)]
        |into| comm.receive_blocking(from.into(), tag.into(), into, &Deadline::NEVER),
    )
}

/// See [`tautline_driver::Endpoint::register_lazily`].
pub fn register_lazily(endpoint: &Endpoint, memory: *const [u8]) -> Option<LazyRegistration> {
    endpoint.engine().parts().0.driver_mut().register_lazily(memory)
}

/// A send or receive with no [`Request`] behind it. Its number has bit 31 clear, and may be forged.
#[derive(Clone, Copy)]
pub struct RawRequest(pub u64);

/// How a raw send has begun.
pub enum RawSend {
    /// It is complete.
    Done,
    /// This request ends with it.
    Pending(RawRequest),
}

impl RawRequest {
    /// Starts a send, or does nothing where [`Comm::isend`] might refuse it. `cookie` comes back
    /// with [`RawRequest::promote`].
    #[inline(always)]
    pub fn send(
        comm: &Comm<'_>,
        (to, tag): (usize, u64),
        (data, mode): (Foreign, SendMode),
        cookie: NonZeroU64,
    ) -> Option<RawSend> {
        let mut engine = comm.endpoint().engine();
        engine.before_call();
        engine.cx().requests().has_room().then_some(())?;
        let data = data.src(Seal);
        match engine.parts().0.try_send(comm.envelope(to, tag, mode, false), data) {
            Posted::Done => engine.note_change(),
            posted => {
                return open_send(&mut engine, comm.id(), (to, tag), data, (mode, posted), cookie);
            }
        }
        Some(RawSend::Done)
    }

    /// Starts a receive, or does nothing where [`Comm::irecv`] might refuse it.
    #[inline(always)]
    pub fn receive(
        comm: &Comm<'_>,
        (from, tag): (usize, u64),
        mut into: Foreign,
        cookie: NonZeroU64,
    ) -> Option<Self> {
        let mut engine = comm.endpoint().engine();
        engine.cx().requests().has_room().then_some(())?;
        let wanted = comm.wanted(from.into(), tag.into(), into.dst(Seal)).ok()?;
        let Some(id) = engine.parts().0.try_post_receive(wanted, Owner::Raw(cookie)) else {
            return open_receive(&mut engine, comm.id(), (from as u32, tag), wanted.into, cookie);
        };
        engine.note_change();
        Some(Self(id.0))
    }

    /// Every open raw request, with its cookie.
    pub fn all(endpoint: &Endpoint) -> Vec<(Self, NonZeroU64)> {
        endpoint.engine().cx().requests().raw().map(|(id, cookie)| (Self(id.0), cookie)).collect()
    }

    /// Whether any request is open on the communicator.
    pub fn may_exist_on(comm: &Comm<'_>) -> bool {
        comm.endpoint().engine().cx().comms().live(comm.id()).is_ok_and(|comm| comm.is_held())
    }

    /// Whether the request has ended. `None` if it is stale.
    #[inline]
    pub fn is_done(self, endpoint: &Endpoint) -> Option<bool> {
        let (id, engine) = (RequestId(self.0), endpoint.engine());
        engine.cx().requests().cookie(id).map(|_| engine.cx().requests().is_done(id))
    }

    /// Removes the request if it has succeeded, after a short wait for its message if need be.
    #[inline(always)]
    pub fn reap_soon(self, endpoint: &Endpoint) -> Option<Status> {
        endpoint.engine().complete_quickly(RequestId(self.0), true)
    }

    /// Polls until the request has ended, or nothing more has happened. Says whether it has ended,
    /// or `None` if it is stale.
    #[inline(always)]
    pub fn test(self, endpoint: &Endpoint) -> Option<bool> {
        let (id, mut engine) = (RequestId(self.0), endpoint.engine());
        engine.cx().requests().cookie(id)?;
        let is_done = |engine: &mut Engine| engine.cx().requests().is_done(id);
        Some(is_done(&mut engine) || engine.poll_until(is_done))
    }

    /// Trades it for an ordinary request, and its cookie.
    pub fn promote(self, endpoint: &Endpoint) -> Option<(Request<'_, Foreign>, NonZeroU64)> {
        let id = RequestId(self.0);
        let cookie = endpoint.engine().cx().requests().cookie(id)?;
        endpoint.engine().reassign(id, Owner::Caller);
        Some((Request::open(endpoint, Foreign::NONE, id), cookie))
    }
}

// The next two are cold and take their arguments one by one. Both let the first branch of their
// callers keep its state in registers.

#[cold]
#[inline(never)]
fn open_send(
    engine: &mut Engine,
    comm: CommId,
    (to, tag): (usize, u64),
    data: Src,
    (mode, posted): (SendMode, Posted),
    cookie: NonZeroU64,
) -> Option<RawSend> {
    let envelope = Envelope { comm, channel: Channel::User, to, tag, mode, is_blocking: false };
    let id = engine.parts().0.open_send(envelope, &[data], Owner::Raw(cookie), posted).ok()?;
    engine.end_call();
    let is_done = engine.take_succeeded(id, true).is_some();
    Some(if is_done { RawSend::Done } else { RawSend::Pending(RawRequest(id.0)) })
}

#[cold]
#[inline(never)]
fn open_receive(
    engine: &mut Engine,
    comm: CommId,
    (from, tag): (u32, u64),
    into: Dst,
    cookie: NonZeroU64,
) -> Option<RawRequest> {
    let pattern = Pattern { source: Some(from), tag: Some(tag) };
    let wanted = Wanted { comm, channel: Channel::User, pattern, into };
    let id = engine.parts().0.open_receive(wanted, Owner::Raw(cookie)).ok()?;
    engine.end_receive_call(id);
    Some(RawRequest(id.0))
}

/// Removes raw requests that have succeeded. No other call may be made on the endpoint meanwhile.
pub struct Reaper<'e>(Borrowed<'e>);

impl<'e> Reaper<'e> {
    /// Borrows the endpoint.
    #[inline(always)]
    pub fn new(endpoint: &'e Endpoint) -> Self {
        Self(endpoint.engine())
    }

    /// `None` if the request is open, has failed, or is stale.
    #[inline(always)]
    pub fn reap(&mut self, request: RawRequest) -> Option<Status> {
        self.0.take_succeeded(RequestId(request.0), true)
    }
}
