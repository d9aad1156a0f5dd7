//! What a transport must provide: queue pairs that carry frames and one-sided work.
//!
//! A queue pair is one end of a link, inside a transport. A [`Backend`] owns all the queue pairs
//! that an endpoint has on one transport. Frames go down through [`Backend::send`], and come up
//! through [`Backend::peek`] and [`Backend::consume`]. All else comes up in the completion queue.

use std::any::Any;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::completion_queue::CompletionQueue;
use crate::memory::{Access, Key, KeyId, LazyRecord, Span};
use crate::os::cpu;
use crate::os::poller::Readiness;
use crate::types::{
    Atomic, Failure, Header, Lane, LinkInfo, Message, Operation, Peer, Posted, Result, Token,
    Transport,
};

/// A back end's own number for one of its queue pairs.
pub(crate) type QueuePairId = u32;

/// Which queue pair carries a peer's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// An index into the endpoint's back ends.
    pub backend: u8,
    pub qp: QueuePairId,
}

/// The `kind` of a caller's message. Kinds 1 to 15 carry reads and writes that software serves.
/// A back end may use the higher kinds between its own two ends.
pub(crate) const KIND_MESSAGE: u8 = 0;

/// An outgoing frame. The endpoint has checked its length against the link and the lane.
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub lane: Lane,
    pub header: Header,
    pub parts: &'a [&'a [u8]],
    /// The total length of the parts.
    pub len: usize,
    /// Without a token, a frame that is in flight gets no completion of its own.
    pub token: Option<Token>,
}

/// Joins `parts` at `to`, and returns their length. Tiny parts are copied inline, since a call
/// would cost more than the copy.
///
/// # Safety
/// `len` bytes can be written at `to`, and no part overlaps them.
///
/// # Panics
/// If the parts are longer than `len`.
#[inline(always)]
pub(crate) unsafe fn join_parts(parts: &[&[u8]], to: *mut u8, len: usize) -> usize {
    let mut done = 0;
    for part in parts {
        assert!(part.len() <= len - done);
        // SAFETY: the caller's promise, and the part fits into what is left of `len`.
        unsafe {
            match part.len() {
                tiny @ ..=cpu::TINY_BYTES => cpu::copy(part.as_ptr(), to.add(done), tiny),
                longer => to.add(done).copy_from_nonoverlapping(part.as_ptr(), longer),
            }
        }
        done += part.len();
    }
    done
}

/// An incoming frame, still in its receive slot.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub peer: Peer,
    pub kind: u8,
    pub header: Header,
    /// Valid and unchanged until the back end's next `progress`, `release`, `arm` or `end`. Null if
    /// the bytes went straight to where [`Placement`] said.
    pub payload: *const u8,
    pub len: usize,
}

// SAFETY: the payload lies in memory that the back end owns, and that moves between threads with
// it.
unsafe impl Send for Arrival {}

impl Arrival {
    /// # Safety
    /// The frame is a caller's message, and its payload stays valid during `'a`.
    #[inline(always)]
    pub unsafe fn message<'a>(&self) -> Message<'a> {
        // SAFETY: the caller's promise. A caller's message is never placed, so this is not null.
        let payload = unsafe { std::slice::from_raw_parts(self.payload, self.len) };
        Message { peer: self.peer, header: self.header, payload }
    }
}

/// Lets a byte stream receive a frame's payload straight into its final place.
pub(crate) trait Placement {
    /// Where the `len` bytes of this frame belong. The answer holds only during the present
    /// `progress`, so ask again in the next. If the answer turns to `None` in the middle of a
    /// frame, discard the rest of the payload and hand the frame up as placed.
    fn place(&self, peer: Peer, kind: u8, header: &Header, len: usize) -> Option<*mut u8>;
}

/// Places no payload.
pub(crate) struct Nowhere;

impl Placement for Nowhere {
    fn place(&self, _: Peer, _: u8, _: &Header, _: usize) -> Option<*mut u8> {
        None
    }
}

/// One-sided work. The endpoint has checked its range and rights against what the key claims.
#[derive(Clone)]
pub(crate) struct Work {
    pub action: Action,
    pub key: Key,
    pub offset: u64,
    pub token: Token,
}

/// What one-sided work does. A back end keeps the span until it reports the work as finished.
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

/// A back end's answer to one-sided work.
pub(crate) enum Started {
    Posted(Posted),
    /// The key was refused at once.
    Denied,
    /// The transport cannot do this work itself, so the peer's software must serve it.
    Indirect,
}

/// The faster way to move a large message. See [`Endpoint::plan`](crate::Endpoint::plan).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// Lend the memory, and let the peer read it.
    Read,
    /// Send the bytes as a series of ordinary messages.
    Stream,
}

/// What one side tells the other in order to connect two queue pairs.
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
    /// `None` if the peer is in a pid namespace that this process cannot see into.
    pub pid: Option<rustix::process::Pid>,
    /// Becomes readable when the peer's process exits. `None` where pidfds are refused.
    pub pidfd: Option<Arc<OwnedFd>>,
}

/// What happens to the incoming frames of a link that ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The peer closed in good order. Hand up all that it sent, even if some has yet to arrive.
    Departed,
    /// Hand up what has arrived, and wait for nothing more.
    Drain,
    /// Hand up nothing more. This can follow either of the others.
    Cut,
}

/// One transport's queue pairs.
///
/// Two queue pairs are connected in three steps: `offer` at the connector, `accept` at the
/// acceptor, and `confirm` at the connector. The acceptor counts the link as up after its own step,
/// and any time may pass before the last step.
pub(crate) trait Backend: Any + Send {
    fn transport(&self) -> Transport;

    fn offer(&mut self, peer: Peer, near: Option<&Neighbour>) -> Result<(QueuePairId, Terms)>;

    fn accept(
        &mut self,
        peer: Peer,
        near: Option<&Neighbour>,
        offer: Terms,
    ) -> Result<(QueuePairId, Terms)>;

    fn confirm(&mut self, qp: QueuePairId, answer: Terms) -> Result<()>;

    /// Frees a queue pair that was offered and never came up. Nothing is reported.
    fn abandon(&mut self, qp: QueuePairId);

    /// Gives a TCP queue pair its authenticated stream. Until then the queue pair has no credit.
    fn attach(&mut self, _qp: QueuePairId, _stream: TcpStream, _cq: &mut CompletionQueue) {}

    /// Makes a queue pair that is connected to itself, for atomics that must go through the card.
    fn loopback(&mut self, _peer: Peer) -> Option<Result<QueuePairId>> {
        None
    }

    /// What the queue pair can do. The caller fills in `greeting`.
    fn info(&self, qp: QueuePairId) -> LinkInfo;

    /// Posts a frame. A queue pair that has failed answers `NoCredit`, and reports `Broken`.
    fn send(&mut self, qp: QueuePairId, frame: &Frame<'_>, cq: &mut CompletionQueue) -> Posted;

    /// Posts a caller's message of at most [`cpu::TINY_BYTES`]. No back end overrides this. It is
    /// part of the trait so that `send` is compiled once more, for this case alone.
    #[inline]
    fn send_tiny(
        &mut self,
        qp: QueuePairId,
        &(lane, header, token): &(Lane, Header, Option<Token>),
        payload: &[u8],
        cq: &mut CompletionQueue,
    ) -> Posted {
        assert!(payload.len() <= cpu::TINY_BYTES);
        let (parts, len) = (&[payload], payload.len());
        self.send(qp, &Frame { kind: KIND_MESSAGE, lane, header, parts, len, token }, cq)
    }

    /// Frees the slots of consumed frames, pushes out sends that are in flight, does a bounded
    /// amount of other work, and returns a queue pair that has a frame to peek at.
    ///
    /// Queue pairs take turns, and idle ones cost nothing.
    fn progress(
        &mut self,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) -> Option<QueuePairId>;

    /// The next frame of the queue pair that `progress` has returned. The frame stays until it is
    /// consumed.
    fn peek(&self, qp: QueuePairId) -> Option<Arrival>;

    /// Moves past the frame that `peek` has shown, whose payload has `len` bytes. The payload stays
    /// valid until `release` or `progress`, and one of those must come before the next `peek`.
    fn consume(&mut self, qp: QueuePairId, len: usize);

    /// Frees the consumed frame's slot and returns its credit. If the queue pair's next frame is at
    /// hand without polling the transport, `peek` then shows that frame.
    fn release(&mut self, qp: QueuePairId, cq: &mut CompletionQueue);

    /// Makes progress and takes one frame. No back end overrides this. It is part of the trait so
    /// that its three steps cost one dynamic call.
    #[inline]
    fn receive(&mut self, placement: &dyn Placement, cq: &mut CompletionQueue) -> Option<Arrival> {
        let qp = self.progress(placement, cq)?;
        let arrival = self.peek(qp)?;
        self.consume(qp, arrival.len);
        Some(arrival)
    }

    /// Consumes a frame and releases it. No back end overrides this either.
    #[inline]
    fn skip(&mut self, qp: QueuePairId, len: usize, cq: &mut CompletionQueue) {
        self.consume(qp, len);
        self.release(qp, cq);
    }

    /// How many more calls of `progress` a burst may spend on waiting for its first frame. They
    /// should take a few microseconds in all.
    fn burst_spins(&self) -> u32 {
        0
    }

    /// Whether the back end has no queue pair, and so need not be polled.
    fn is_unused(&self) -> bool {
        false
    }

    /// Whether a `progress` that finds nothing makes system calls at present.
    fn is_costly_to_poll(&self) -> bool {
        false
    }

    /// Says that time has passed, so the next `progress` must look at the transport afresh.
    fn on_pause(&mut self) {}

    /// Whether the back end has already read bytes that follow the last consumed frame.
    fn has_more(&self) -> bool {
        false
    }

    /// The faster way to move `memory`. `is_blocking` says that the sender will keep polling
    /// until the transfer ends.
    fn plan(&mut self, _qp: QueuePairId, _memory: &Span, _is_blocking: bool) -> Plan {
        Plan::Read
    }

    /// The best payload size for the frames that stream `len` bytes. The caller limits the answer
    /// to the largest payload of the link.
    fn chunk_bytes(&self, _len: usize) -> usize {
        usize::MAX
    }

    /// Says whether this process shares its CPUs with its neighbours.
    fn set_crowded(&mut self, _crowded: bool) {}

    /// Starts one-sided work.
    fn start(&mut self, _qp: QueuePairId, _work: &Work, _cq: &mut CompletionQueue) -> Started {
        Started::Indirect
    }

    /// Pins a region's memory. The region owns the result and drops it before the memory goes, so
    /// a back end that keeps a `Weak` can recognise spans inside live regions.
    fn register(&mut self, _memory: &Span) -> Result<Option<Arc<dyn Any + Send + Sync>>> {
        Ok(None)
    }

    /// Notes memory that a device may register on first use, and keep registered for as long as
    /// the result lives.
    fn register_lazily(&mut self, _memory: &Span) -> Option<Arc<dyn LazyRecord>> {
        None
    }

    /// Opens `memory` to direct access by all peers, or to reads by the peer of the `only` queue
    /// pair. In the second case, the key may work only once a later frame has reached that peer.
    ///
    /// Returns the card's remote key, if any. Without one, software serves the card's peers.
    fn expose(
        &mut self,
        _id: KeyId,
        _memory: &Span,
        _access: Access,
        _only: Option<QueuePairId>,
        _cq: &mut CompletionQueue,
    ) -> Option<u32> {
        None
    }

    /// Undoes `expose`. The answer is `Done` if no peer can change the memory any more, and
    /// otherwise `InFlight`.
    fn conceal(&mut self, _id: KeyId, _cq: &mut CompletionQueue) -> Posted {
        Posted::Done
    }

    /// Fences the peer off, and fails each piece of work in flight once its memory is safe.
    ///
    /// The back end reports `Ended` once, for a `Cut` before it returns, and then frees the queue
    /// pair. The endpoint may call again before it has read `Ended`, so a call for a queue pair
    /// that no longer belongs to `peer` does nothing.
    fn end(
        &mut self,
        qp: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    );

    /// Takes a step towards closing a queue pair, on which nothing more is sent.
    ///
    /// Returns `true`, now and on every later call, if all that was posted will arrive even if this
    /// process exits. Until then the back end wakes the endpoint whenever it should ask again.
    fn drained(&mut self, qp: QueuePairId, cq: &mut CompletionQueue) -> bool;

    /// Whether a device, the kernel or a peer may still touch the memory of a link that has ended.
    fn lingers(&self) -> bool {
        false
    }

    /// Prepares for sleep. `true` promises that a descriptor of the back end becomes ready as soon
    /// as `progress` has work. `false` means that there is work already.
    fn arm(&mut self, cq: &mut CompletionQueue) -> bool;

    /// Handles a ready descriptor that the back end gave to its [`crate::os::poller::Watcher`].
    fn ready(&mut self, key: u32, readiness: Readiness, cq: &mut CompletionQueue);
}
