//! Calls into a back end: static and inlined for shared memory, dynamic for the rest.
//!
//! A small message through shared memory takes so few instructions that one dynamic call would
//! show. Both arms of each function here do the same thing.

use super::shm::{self, Shm};
use crate::queue::completion_queue::CompletionQueue;
use crate::queue::queue_pair::{Arrival, Backend, Frame, KIND_MESSAGE, Placement, QueuePairId};
use crate::types::{Header, Lane, Posted, Token};

/// An open back end.
pub(crate) enum AnyBackend {
    Shm(Box<Shm>),
    Other(Box<dyn Backend>),
}

impl AnyBackend {
    /// Posts a caller's message that is short enough for every link and lane. After `None`, nothing
    /// has changed, and the caller must use [`AnyBackend::send`].
    #[inline(always)]
    pub fn try_send(
        &mut self,
        qp: QueuePairId,
        (lane, header): (Lane, Header),
        payload: &[u8],
        token: Option<Token>,
        cq: &mut CompletionQueue,
    ) -> Option<Posted> {
        match self {
            Self::Shm(shm) => shm.try_send(qp, header, payload).then_some(Posted::Done),
            Self::Other(other) => {
                // A fresh array lets the other arm keep the header in registers.
                let [a, b, c] = header;
                Some(other.send_tiny(qp, &(lane, [a, b, c], token), payload, cq))
            }
        }
    }

    /// See [`Backend::send`].
    #[inline(always)]
    pub fn send(&mut self, qp: QueuePairId, frame: &Frame<'_>, cq: &mut CompletionQueue) -> Posted {
        match self {
            Self::Shm(shm) => shm.send(qp, frame, cq),
            // The copy lets the frame of the other arm stay in registers.
            Self::Other(other) => other.send(qp, &Frame { ..*frame }, cq),
        }
    }

    /// See [`Backend::receive`].
    #[inline(always)]
    pub fn receive(
        &mut self,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) -> Option<Arrival> {
        match self {
            Self::Shm(shm) => shm.receive(placement, cq),
            Self::Other(other) => other.receive(placement, cq),
        }
    }

    /// Starts to read the messages of the `wanted` queue pair, or else of the likeliest one. Waits
    /// a few microseconds for the first message if `may_spin` allows.
    #[inline(always)]
    pub fn cursor<'a>(
        &'a mut self,
        wanted: Option<QueuePairId>,
        may_spin: impl FnOnce() -> bool,
        placement: &dyn Placement,
        cq: &'a mut CompletionQueue,
    ) -> Option<Cursor<'a>> {
        match self {
            Self::Shm(shm) => shm.begin_burst(wanted, may_spin).map(Cursor::Shm),
            Self::Other(other) => {
                let qp = match other.progress(placement, cq) {
                    Some(qp) => qp,
                    // A caller that names no peer may be waiting for another transport.
                    None if wanted.is_none() || !may_spin() => return None,
                    None => await_frame(&mut **other, placement, cq)?,
                };
                // The frame of another queue pair stays for the endpoint's next poll.
                wanted.is_none_or(|wanted| qp == wanted).then_some(Cursor::Other(
                    &mut **other,
                    qp,
                    cq,
                ))
            }
        }
    }
}

/// Polls a back end for a few microseconds, until it has a frame.
#[inline(never)]
fn await_frame(
    backend: &mut dyn Backend,
    placement: &dyn Placement,
    cq: &mut CompletionQueue,
) -> Option<QueuePairId> {
    let mut spins = 0..backend.burst_spins();
    while cq.is_empty() && spins.next().is_some() {
        if let Some(qp) = backend.progress(placement, cq) {
            return Some(qp);
        }
    }
    None
}

impl std::ops::Deref for AnyBackend {
    type Target = dyn Backend;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(shm) => &**shm,
            Self::Other(other) => &**other,
        }
    }
}

impl std::ops::DerefMut for AnyBackend {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(shm) => &mut **shm,
            Self::Other(other) => &mut **other,
        }
    }
}

/// Reads the callers' messages of one queue pair, in order and in place.
pub(crate) enum Cursor<'a> {
    Shm(&'a mut shm::QueuePair),
    Other(&'a mut dyn Backend, QueuePairId, &'a mut CompletionQueue),
}

impl Cursor<'_> {
    /// The next frame, if it has arrived and is a caller's message.
    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        match self {
            Self::Shm(qp) => qp.peek_message(),
            Self::Other(backend, qp, _) => {
                let Arrival { peer, kind, header: [a, b, c], payload, len } = backend.peek(*qp)?;
                // Rebuilding the frame keeps the frame of the other arm out of memory.
                let arrival = Arrival { peer, kind: KIND_MESSAGE, header: [a, b, c], payload, len };
                (kind == KIND_MESSAGE).then_some(arrival)
            }
        }
    }

    /// Moves past the message that `peek` has shown. Its payload must no longer be in use.
    #[inline(always)]
    pub fn consume(&mut self, len: usize) {
        match self {
            Self::Shm(qp) => qp.consume(len),
            Self::Other(backend, qp, cq) => backend.skip(*qp, len, cq),
        }
    }

    /// Returns the credit of the consumed messages, where `consume` has not done so.
    #[inline(always)]
    pub fn end(self) {
        if let Self::Shm(qp) = self {
            qp.release();
        }
    }
}
