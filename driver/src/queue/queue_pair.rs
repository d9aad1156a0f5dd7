//! What every transport implements.
//!
//! A back end moves frames and bytes on links. It never calls up: what it has to say goes into
//! [`CompletionQueue`], which the endpoint reads afterwards.

use std::any::Any;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::memory::{Access, Key, KeyId, Span};
use crate::os::poller::Readiness;
use crate::queue::completion_queue::CompletionQueue;
use crate::types::{
    Atomic, Failure, Header, Lane, LinkInfo, Message, Operation, Peer, Posted, Result, Token,
    Transport,
};

/// A back end's own number for one of its links.
pub(crate) type QueuePairId = u32;

/// Where a peer's link lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// An index into the endpoint's back ends.
    pub backend: u8,
    pub link: QueuePairId,
}

/// The `kind` of a caller's message. Kinds 1 to 15 belong to `software`, and a back end may use
/// the higher ones between its own two ends.
pub(crate) const KIND_MESSAGE: u8 = 0;

/// One message on its way out. The endpoint has checked its length against the link and the lane.
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub lane: Lane,
    pub header: Header,
    pub parts: &'a [&'a [u8]],
    /// The parts' total length.
    pub len: usize,
    /// Without a token, a frame that is in flight gets no completion of its own.
    pub token: Option<Token>,
}

/// One message on its way in.
pub(crate) struct Arrival {
    pub peer: Peer,
    pub kind: u8,
    pub header: Header,
    /// Valid and unchanged until the next `receive`, `arm` or `end` on this back end. Null if the
    /// bytes went straight to where [`Placement`] said.
    pub payload: *const u8,
    pub len: usize,
}

impl Arrival {
    /// # Safety
    /// This is a caller's message, and its back end is neither called nor dropped during `'a`.
    #[inline(always)]
    pub unsafe fn message<'a>(&self) -> Message<'a> {
        // SAFETY: the caller's promise; such a message is never placed, so the pointer is not null.
        let payload = unsafe { std::slice::from_raw_parts(self.payload, self.len) };
        Message { peer: self.peer, header: self.header, payload }
    }
}

/// Lets a byte stream receive a frame's payload in its final place.
pub(crate) trait Placement {
    /// Where the `len` bytes of this frame belong. The answer holds only during the present
    /// `receive`, so ask again in each one. If it turns to `None` midway, discard the rest and
    /// hand the frame up as placed.
    fn place(&self, peer: Peer, kind: u8, header: &Header, len: usize) -> Option<*mut u8>;
}

/// One-sided work. The endpoint has checked range and rights against what the key claims.
#[derive(Clone)]
pub(crate) struct Work {
    pub action: Action,
    pub key: Key,
    pub offset: u64,
    pub token: Token,
}

/// A back end keeps the span until it reports the work finished.
#[derive(Clone)]
pub(crate) enum Action {
    Read(Span),
    Write(Span),
    Atomic(Atomic),
}

impl Action {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Read(_) => Operation::Read,
            Self::Write(_) => Operation::Write,
            Self::Atomic(_) => Operation::Atomic,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Read(span) | Self::Write(span) => span.len(),
            Self::Atomic(_) => 8,
        }
    }
}

/// The answer to one-sided work.
pub(crate) enum Started {
    Posted(Posted),
    /// The key was refused at once.
    Denied,
    /// Not on this link, with this key or with this memory: the peer's software must serve it.
    Indirect,
}

/// What one side tells the other in order to make a link.
#[derive(Default)]
pub(crate) struct Terms {
    /// At most 256 bytes.
    pub bytes: Vec<u8>,
    /// At most four, and only between neighbours.
    pub fds: Vec<OwnedFd>,
}

/// A peer on this host, as the kernel identifies it.
#[derive(Clone)]
pub(crate) struct Neighbour {
    /// `None` if it lives in a pid namespace that this process cannot see into.
    pub pid: Option<rustix::process::Pid>,
    /// Polls readable once the process has exited. `None` where pidfds are refused.
    pub pidfd: Option<Arc<OwnedFd>>,
}

/// How a link is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The peer closed in good order: everything that it sent has arrived or is about to.
    Departed,
    /// Hand up what has arrived, and wait for nothing more.
    Drain,
    /// Hand up nothing more. This can follow either of the others.
    Cut,
}

/// A transport.
///
/// A link is made in three steps: `offer` at the connector, `accept` at the acceptor, `confirm`
/// at the connector. The acceptor counts it as up after its step, and any time may pass before
/// the last one.
pub(crate) trait Backend: Send {
    fn transport(&self) -> Transport;

    fn offer(&mut self, peer: Peer, near: Option<&Neighbour>) -> Result<(QueuePairId, Terms)>;

    fn accept(
        &mut self,
        peer: Peer,
        near: Option<&Neighbour>,
        offer: Terms,
    ) -> Result<(QueuePairId, Terms)>;

    fn confirm(&mut self, link: QueuePairId, answer: Terms) -> Result<()>;

    /// Frees a link that was offered and never came up. Nothing is reported.
    fn abandon(&mut self, link: QueuePairId);

    /// Gives a TCP link its authenticated data stream. Until then it has no credit.
    fn attach(&mut self, _link: QueuePairId, _stream: TcpStream, _reports: &mut CompletionQueue) {}

    /// A link from this endpoint to itself, for atomics that must go through the card.
    fn loopback(&mut self, _peer: Peer) -> Option<Result<QueuePairId>> {
        None
    }

    /// The endpoint fills in `greeting`.
    fn info(&self, link: QueuePairId) -> LinkInfo;

    /// On a link that has broken, the answer is `NoCredit` and `Broken` is reported.
    fn send(&mut self, link: QueuePairId, frame: &Frame<'_>, cq: &mut CompletionQueue) -> Posted;

    /// Frees the last arrival's slot, pushes out what is in flight, does a bounded amount of
    /// other work, and hands up the next frame. It takes links in turn, and idle ones cost nothing.
    fn receive(&mut self, placement: &dyn Placement, cq: &mut CompletionQueue) -> Option<Arrival>;

    /// Whether a `receive` that finds nothing makes system calls at present.
    fn is_costly_to_poll(&self) -> bool {
        false
    }

    /// Whether it holds bytes that have been read after its last arrival.
    fn has_more(&self) -> bool {
        false
    }

    fn start(
        &mut self,
        _link: QueuePairId,
        _work: &Work,
        _reports: &mut CompletionQueue,
    ) -> Started {
        Started::Indirect
    }

    /// Pins a region's memory. The region owns the result and drops it before the memory goes, so
    /// a back end that keeps a `Weak` can recognise spans inside live regions.
    fn register(&mut self, _memory: &Span) -> Result<Option<Arc<dyn Any + Send + Sync>>> {
        Ok(None)
    }

    /// Opens `memory` to direct access, for all peers or, if `link` is given, for one transfer by
    /// a peer that the layer above will have stopped before it conceals the key. Returns the
    /// card's remote key if there is one; `None` sends a card's peers to the software path.
    fn expose(
        &mut self,
        _id: KeyId,
        _memory: &Span,
        _access: Access,
        _link: Option<QueuePairId>,
    ) -> Option<u32> {
        None
    }

    /// Undoes `expose`: `Done` once no peer can change the memory, else `InFlight`.
    fn conceal(&mut self, _id: KeyId, _reports: &mut CompletionQueue) -> Posted {
        Posted::Done
    }

    /// Fences the peer off, fails the work in flight with `failure` as its memory becomes safe,
    /// and reports `Ended` once (a `Cut` reports it before returning). The link then frees itself;
    /// since the endpoint may not have read `Ended` yet, a call for a link that no longer belongs
    /// to `peer` does nothing.
    fn end(
        &mut self,
        link: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    );

    /// Takes a step towards closing a link, after which nothing more is sent on it. `true` once
    /// all that it took will arrive even if this process exits, and again on every later call.
    /// Until then the back end wakes the endpoint whenever asking again is worthwhile.
    fn drained(&mut self, link: QueuePairId, cq: &mut CompletionQueue) -> bool;

    /// Whether a device, the kernel or a peer may still touch memory of links that have ended.
    fn lingers(&self) -> bool {
        false
    }

    /// Prepares for sleep. `true` promises that one of the back end's descriptors becomes ready as
    /// soon as `receive` has anything to do; `false` means that it has already.
    fn arm(&mut self, cq: &mut CompletionQueue) -> bool;

    /// A descriptor that the back end gave to its [`crate::os::poller::Watcher`] is ready.
    fn ready(&mut self, key: u32, readiness: Readiness, cq: &mut CompletionQueue);
}
