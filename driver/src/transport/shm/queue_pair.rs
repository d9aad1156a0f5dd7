//! One shared-memory link: two rings, the transfers under way, and how it ends.

use super::cross::has_exited;
use super::doorbell::PollFlag;
use super::poll_set::Pollable;
use super::segment::{ControlArea, Lines};
use super::terms::Remote;
use super::transfers::{KIND_HELP, Transfers};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Arrival, Ending, Frame, KIND_MESSAGE, QueuePairId, Started, Work};
use crate::ring::spsc::{Consumer, Producer, Record};
use crate::ring::sync::Fencing;
use crate::types::{Cause, Failure, Header, LinkInfo, Peer, Posted, Transport};

/// A stream of messages lets a transfer advance once in so many.
const MESSAGES_PER_CHUNK: u8 = 64;
/// How many chunks one poll copies where ranks share CPUs.
const CROWDED_CHUNKS: u32 = 4;

/// Below this, a slow kernel's shared read loses to the ring however far apart the two CPUs are.
const RELAYED_BYTES: usize = 96 << 10;
/// Below this, a read costs so much more than two copies that it is not worth its independence.
const SHORT_BYTES: usize = 192 << 10;
/// A relay goes in this many pieces, so that the copies in and out overlap.
const RELAY_PIECES: usize = 8;
const MIN_PIECE_BYTES: usize = 16 << 10;
/// Above this, main memory sets the pace, and the ring saves nothing.
const CACHED_BYTES: usize = 2 << 20;

const MALFORMED: &str = "it wrote a malformed record to the ring";

/// A place in a link's incoming ring.
pub(crate) type Place = Consumer<Lines>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Up,
    /// Broke the protocol; the endpoint has yet to end it.
    Stuck,
    /// Fenced, with records still to hand up.
    Draining,
    /// Kept only until the peer has let go of our memory.
    Ended,
}

pub(crate) struct Link {
    pub peer: Peer,
    id: QueuePairId,
    phase: Phase,
    outgoing: Producer<Lines>,
    incoming: Consumer<Lines>,
    messages_since_chunk: u8,
    /// Whether it has had traffic since the last sweep for idle links.
    active: bool,
    /// Whether the peer, once fenced off, has been seen outside our door. It cannot get in again,
    /// so it does not matter if it knocks later and is stopped or killed there.
    shut_out: bool,
    transfers: Transfers,
    pub(super) remote: Remote,
}

impl Link {
    pub(super) fn new(peer: Peer, id: QueuePairId, remote: Remote) -> Self {
        // SAFETY: the rings live in this struct, beside the segment.
        let [outgoing, incoming] = unsafe { remote.segment.rings() };
        remote.segment.ours().write_guard.0.open();
        Self {
            peer,
            id,
            phase: Phase::Up,
            outgoing: Producer::new(outgoing, remote.segment.shape),
            incoming: Consumer::new(incoming, remote.segment.shape),
            messages_since_chunk: 0,
            active: true,
            shut_out: false,
            transfers: Transfers::new(peer),
            remote,
        }
    }

    pub fn info(&self) -> LinkInfo {
        let double_copy =
            self.remote.cross.as_ref().err().map(|why| format!("double copy ({why})"));
        let fences = (self.remote.fencing == Fencing::Symmetric)
            .then(|| "a fence per message (CPUs are shared, or membarrier is refused)".to_owned());
        let fallbacks: Vec<_> = double_copy.into_iter().chain(fences).collect();
        let copies = if self.remote.cross.is_ok() { "single" } else { "double" };
        LinkInfo {
            transport: Transport::Shm,
            max_payload_bytes: self.remote.segment.shape.max_payload_bytes,
            one_sided: self.remote.cross.is_ok(),
            atomics: false,
            shares_memory: true,
            denial_ends_link: false,
            greeting: 0,
            path: format!("shared memory, {copies} copy"),
            fallback: (!fallbacks.is_empty()).then(|| fallbacks.join(", ")),
        }
    }

    #[inline(always)]
    pub fn send(&mut self, frame: &Frame<'_>) -> Posted {
        if !self.outgoing.push(frame.lane, frame.kind, frame.header, frame.parts, frame.len) {
            return Posted::NoCredit;
        }
        self.remote.notify();
        Posted::Done
    }

    /// Sends a caller's message if it fits. A refusal is not remembered, so no credit is reported.
    #[inline(always)]
    pub fn offer(&mut self, header: Header, payload: &[u8]) -> bool {
        let fits = self.outgoing.offer(KIND_MESSAGE, header, payload);
        if fits {
            self.remote.notify();
        }
        fits
    }

    /// Whether copies into and out of the ring, side by side, beat the kernel's for this length.
    /// That takes a CPU for each end, and changes with where those are.
    pub fn relays_faster(&mut self, len: usize, attended: bool, crowded: bool) -> bool {
        if !attended && len >= SHORT_BYTES {
            return false;
        }
        let Ok(cross) = &self.remote.cross else { return true };
        if crowded || len > CACHED_BYTES {
            return false;
        }
        // A relay takes longer than the first of its copies, and both ends share a read.
        let outruns = |ring_ns: u64| cross.ns_per_kib().is_some_and(|ns| 3 * ns < 4 * ring_ns);
        let is_outrun = self.outgoing.ns_per_kib().is_some_and(outruns);
        !is_outrun && len < RELAYED_BYTES || self.outgoing.wants_bulk(is_outrun)
    }

    pub fn piece_bytes(relayed_bytes: usize) -> usize {
        (relayed_bytes / RELAY_PIECES).next_multiple_of(4096).max(MIN_PIECE_BYTES)
    }

    pub fn start(&mut self, work: &Work) -> Started {
        self.transfers.start(work, &self.remote, &mut self.outgoing)
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        control: &ControlArea,
        cq: &mut CompletionQueue,
    ) -> Option<Arrival> {
        if self.phase != Phase::Up {
            return self.poll_ending(control, cq);
        }
        self.return_credit();
        if self.outgoing.take_regained_credit() {
            if self.outgoing.is_over_returned() {
                return self.stick("it returned credit that had not been spent", cq);
            }
            cq.push_back(Entry::Credit(self.peer));
        }
        let arrival = self.pop(cq);
        if !self.transfers.is_empty() {
            self.messages_since_chunk += 1;
            if arrival.is_none() || self.messages_since_chunk == MESSAGES_PER_CHUNK {
                (self.messages_since_chunk, self.active) = (0, true);
                // A crowded wait gives its CPU away after each poll.
                for _ in 0..if self.remote.crowded { CROWDED_CHUNKS } else { 1 } {
                    self.transfers.advance(&self.remote, control, self.id, cq);
                }
            }
        }
        arrival
    }

    /// Whether messages are all that a poll would find here.
    #[inline(always)]
    pub fn carries_only_messages(&self) -> bool {
        self.phase == Phase::Up && self.transfers.is_empty()
    }

    /// Looks up to `attempts` times for a record, unless credit is what is awaited. If
    /// one is there and answers ours, a reply of its length is likely, and its lines are claimed.
    #[inline(always)]
    pub fn await_record(&self, attempts: u32) {
        if self.incoming.peek().is_none() && !self.outgoing.awaits_credit() {
            self.incoming.watch(attempts);
        }
        if self.outgoing.sent_last()
            && let Some(record) = self.incoming.look(KIND_MESSAGE)
        {
            self.outgoing.expect_reply(record.len);
        }
    }

    /// # Safety
    /// The place must not be used once the link is gone.
    #[inline(always)]
    pub unsafe fn place(&self) -> Place {
        self.incoming.clone()
    }

    /// The record at a place of this link's, if it is there and is a caller's message.
    #[inline(always)]
    pub fn message_at(&self, place: &Place) -> Option<Arrival> {
        let Record { kind, header, payload, len } = place.look(KIND_MESSAGE)?;
        Some(Arrival { peer: self.peer, kind, header, payload, len })
    }

    /// Moves past the messages before a place, which must no longer be in use.
    #[inline(always)]
    pub fn move_to(&mut self, place: &Place) {
        self.incoming.catch_up_with(place);
        self.outgoing.end_run();
        self.active = true;
        if self.incoming.return_credit() {
            self.remote.notify();
        }
    }

    #[inline]
    fn pop(&mut self, cq: &mut CompletionQueue) -> Option<Arrival> {
        loop {
            let Ok(record) = self.incoming.pop() else { return self.stick(MALFORMED, cq) };
            let record = record?;
            self.active = true;
            self.outgoing.end_run();
            if record.kind != KIND_HELP {
                let (kind, header, payload, len) =
                    (record.kind, record.header, record.payload, record.len);
                return Some(Arrival { peer: self.peer, kind, header, payload, len });
            }
            let refused =
                self.phase == Phase::Up && !self.transfers.take_favour(&record, &self.remote);
            if refused || self.incoming.is_overspent() {
                return self.stick(MALFORMED, cq);
            }
        }
    }

    #[cold]
    fn stick(&mut self, why: &str, cq: &mut CompletionQueue) -> Option<Arrival> {
        if self.phase == Phase::Up {
            self.phase = Phase::Stuck;
            cq.push_back(Entry::Broken(self.peer, Failure::new(Cause::Protocol, why)));
        }
        None
    }

    #[cold]
    fn poll_ending(&mut self, control: &ControlArea, cq: &mut CompletionQueue) -> Option<Arrival> {
        if self.phase == Phase::Draining {
            // No credit goes back any more, so even a peer that lives on runs dry.
            if let Some(arrival) = self.pop(cq).filter(|_| !self.incoming.is_overspent()) {
                return Some(arrival);
            }
            self.phase = Phase::Ended;
            cq.push_back(Entry::Ended(self.peer));
        }
        if self.phase == Phase::Ended {
            self.transfers.advance(&self.remote, control, self.id, cq);
        }
        None
    }

    /// Returns whether this call was the one that fenced the peer off.
    pub(super) fn end(
        &mut self,
        how: Ending,
        failure: &Failure,
        control: &ControlArea,
        cq: &mut CompletionQueue,
    ) -> bool {
        let first = matches!(self.phase, Phase::Up | Phase::Stuck);
        if first {
            self.phase = Phase::Draining;
            self.remote.segment.ours().write_guard.0.lock();
            self.transfers.abort(failure, &self.remote);
            self.check_write_guard();
            self.look_for_exit();
            self.transfers.advance(&self.remote, control, self.id, cq);
        }
        if how == Ending::Cut && self.phase == Phase::Draining {
            self.phase = Phase::Ended;
            cq.push_back(Entry::Ended(self.peer));
        }
        first
    }

    /// For a fenced link: notes whether the peer has left our memory.
    pub fn check_write_guard(&mut self) {
        self.shut_out = self.shut_out || self.remote.segment.ours().write_guard.0.is_clear();
    }

    /// For a fenced link: a process that has exited touches nothing any more.
    pub fn look_for_exit(&mut self) -> bool {
        let fenced = matches!(self.phase, Phase::Draining | Phase::Ended);
        // Without a pidfd, the peer was never let into our memory.
        let exited = fenced && self.remote.pidfd.as_deref().is_none_or(has_exited);
        if exited {
            self.shut_out = true;
            self.transfers.forget_claims();
        }
        exited
    }

    /// Whether the peer may be writing with this key right now.
    pub fn is_writing(&self, key: u64) -> bool {
        !self.shut_out && self.remote.segment.ours().write_guard.0.is_writing_with(key)
    }

    /// For a fenced link: whether the peer may still write, or work has yet to be reported.
    pub fn holds_our_memory(&self) -> bool {
        !self.transfers.is_empty() || !self.shut_out
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Ended && !self.holds_our_memory()
    }
}

impl Pollable for Link {
    fn poll_flag(&self) -> &PollFlag {
        &self.remote.segment.ours().poll_flag.0
    }

    fn fencing(&self) -> Fencing {
        self.remote.fencing
    }

    #[inline]
    fn return_credit(&mut self) {
        if self.phase == Phase::Up && self.incoming.return_credit() {
            self.remote.notify();
        }
    }

    fn has_work(&mut self) -> bool {
        match self.phase {
            Phase::Up if self.incoming.peek().is_some() || self.outgoing.has_regained_credit() => {
                true
            }
            Phase::Up | Phase::Ended => self.transfers.can_advance(&self.remote),
            Phase::Stuck => false,
            Phase::Draining => true,
        }
    }

    fn active(&mut self) -> &mut bool {
        &mut self.active
    }
}
