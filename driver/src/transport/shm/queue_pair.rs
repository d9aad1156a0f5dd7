//! A shared-memory queue pair: two rings, and the transfers that are under way.

use super::cross::has_exited;
use super::doorbell::PollFlag;
use super::poll_set::Pollable;
use super::segment::{ControlArea, Lines};
use super::terms::Remote;
use super::transfers::{KIND_HELP, Transfers};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Arrival, Ending, Frame, KIND_MESSAGE, Plan, QueuePairId, Started, Work,
};
use crate::ring::copy_policy::BULK_BYTES;
use crate::ring::spsc::{Consumer, Producer, Record};
use crate::ring::sync::Fencing;
use crate::types::{Cause, Failure, Header, LinkInfo, Peer, Posted, Transport};

/// While messages keep coming, a transfer advances by one chunk after this many.
const MESSAGES_PER_CHUNK: u8 = 64;
/// How many chunks one poll copies where ranks share CPUs.
const CROWDED_CHUNKS: u32 = 4;

/// Below this, streaming beats a slow kernel's read, however far apart the two CPUs are.
const STREAMED_BYTES: usize = 96 << 10;
/// Below this, a read costs so much more than streaming that even a non-blocking send may stream.
const SHORT_BYTES: usize = 192 << 10;
/// Above this, main memory sets the pace, and streaming saves nothing.
const CACHED_BYTES: usize = 2 << 20;

/// How often a burst checks for its first message, which takes a few microseconds.
const BURST_SPINS: u32 = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Up,
    /// The peer broke the protocol, and the endpoint has yet to end the link.
    Rejected,
    /// The peer is fenced off, but records remain to be handed up.
    Draining,
    /// The queue pair is kept only until the peer has stopped using our memory.
    Ended,
}

pub(crate) struct QueuePair {
    pub peer: Peer,
    id: QueuePairId,
    phase: Phase,
    outgoing: Producer<Lines>,
    incoming: Consumer<Lines>,
    messages_since_chunk: u8,
    /// Whether there has been traffic since the poll set's last sweep.
    active: bool,
    /// Whether the write guard has been seen clear after it was locked. The peer cannot write
    /// again, even if it later tries to enter and is stopped or killed in the attempt.
    is_locked_out: bool,
    transfers: Transfers,
    pub(super) remote: Remote,
}

impl QueuePair {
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
            is_locked_out: false,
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
    pub fn try_send(&mut self, header: Header, payload: &[u8]) -> bool {
        let fits = self.outgoing.try_push(KIND_MESSAGE, header, payload);
        if fits {
            self.remote.notify();
        }
        fits
    }

    /// Streams if the copies into and out of the ring, which overlap, beat the kernel's single
    /// copy. That takes a CPU for each end, and depends on how far apart the two CPUs are.
    pub fn plan(&mut self, len: usize, is_blocking: bool, is_crowded: bool) -> Plan {
        if !is_blocking && len >= SHORT_BYTES {
            return Plan::Read;
        }
        let Ok(cross) = &self.remote.cross else { return Plan::Stream };
        if is_crowded || len > CACHED_BYTES {
            return Plan::Read;
        }
        // The kernel's copy wins if it costs under 4/3 of a copy into the ring. Streaming copies
        // twice, and both ranks split the work of a read.
        let beats = |ring_ns: u64| cross.ns_per_kib().is_some_and(|ns| 3 * ns < 4 * ring_ns);
        let kernel_wins = self.outgoing.ns_per_kib().is_some_and(beats);
        let streams = !kernel_wins && len < STREAMED_BYTES || self.outgoing.wants_bulk(kernel_wins);
        if streams { Plan::Stream } else { Plan::Read }
    }

    pub fn start(&mut self, work: &Work) -> Started {
        self.transfers.start(work, &self.remote, &mut self.outgoing)
    }

    /// Returns credit and advances transfers. Returns its own id if it has a frame to peek at.
    #[inline]
    pub(super) fn progress(
        &mut self,
        control: &ControlArea,
        cq: &mut CompletionQueue,
    ) -> Option<QueuePairId> {
        if self.phase != Phase::Up {
            return self.progress_ending(control, cq).then_some(self.id);
        }
        self.return_credit();
        if self.outgoing.take_regained_credit() {
            if self.outgoing.is_over_returned() {
                self.reject("it returned credit that had not been spent", cq);
                return None;
            }
            cq.push_back(Entry::Credit(self.peer));
        }
        let has_frame = self.find_frame(cq).is_some();
        if !self.transfers.is_empty() {
            self.messages_since_chunk += 1;
            if !has_frame || self.messages_since_chunk == MESSAGES_PER_CHUNK {
                (self.messages_since_chunk, self.active) = (0, true);
                // A crowded wait gives its CPU away after each poll, so each poll copies more.
                for _ in 0..if self.remote.crowded { CROWDED_CHUNKS } else { 1 } {
                    self.transfers.advance(&self.remote, control, self.id, cq);
                }
            }
        }
        has_frame.then_some(self.id)
    }

    /// Prepares for a burst. Returns `false` if the queue pair has other work, which needs a poll.
    ///
    /// It spins for the first message if `may_spin` allows, unless a post is waiting for credit.
    #[inline(always)]
    pub fn begin_burst(&self, may_spin: impl FnOnce() -> bool) -> bool {
        if self.phase != Phase::Up || !self.transfers.is_empty() {
            return false;
        }
        let mut len = self.incoming.next_len();
        if len.is_none() && !self.outgoing.awaits_credit() && may_spin() {
            self.incoming.watch(BURST_SPINS);
            len = self.incoming.next_len();
        }
        // A message that answers ours is likely to get a reply of the same length.
        if let Some(len) = len.filter(|_| self.outgoing.sent_last()) {
            self.outgoing.expect_reply(len);
        }
        true
    }

    /// The next frame, if it has arrived.
    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        self.incoming.front().ok()?.map(|record| self.arrival(record))
    }

    /// The next frame, if it has arrived and is a caller's message.
    #[inline(always)]
    pub fn peek_message(&self) -> Option<Arrival> {
        self.incoming.look(KIND_MESSAGE).map(|record| self.arrival(record))
    }

    #[inline(always)]
    fn arrival(&self, Record { kind, header, payload, len }: Record) -> Arrival {
        Arrival { peer: self.peer, kind, header, payload, len }
    }

    /// Moves past the next frame, whose payload has this length.
    #[inline(always)]
    pub fn consume(&mut self, len: usize) {
        self.incoming.skip(len);
    }

    /// As [`QueuePair::consume`], before the payload is read. The cache miss on the next record
    /// then overlaps with the copy of a long payload.
    #[inline(always)]
    pub fn consume_and_prefetch(&mut self, len: usize) {
        self.consume(len);
        if len >= BULK_BYTES {
            self.incoming.prefetch();
        }
    }

    /// Returns the credit for the consumed frames, whose payloads must no longer be in use.
    #[inline(always)]
    pub fn release(&mut self) {
        self.outgoing.end_run();
        self.active = true;
        if self.incoming.return_credit() {
            self.remote.notify();
        }
    }

    /// Handles the peer's requests for help, and returns the length of the first other frame.
    #[inline]
    fn find_frame(&mut self, cq: &mut CompletionQueue) -> Option<usize> {
        while let Ok(record) = self.incoming.front() {
            let record = record?;
            self.active = true;
            self.outgoing.end_run();
            if record.kind != KIND_HELP {
                return Some(record.len);
            }
            let is_refused = self.phase == Phase::Up
                && !self.transfers.accept_help_request(&record, &self.remote);
            if is_refused || self.incoming.is_overspent(record.len) {
                break;
            }
            self.consume(record.len);
        }
        self.reject("it wrote a malformed record to the ring", cq);
        None
    }

    /// Stops the queue pair, because the peer has broken the protocol.
    #[cold]
    fn reject(&mut self, why: &str, cq: &mut CompletionQueue) {
        if self.phase == Phase::Up {
            self.phase = Phase::Rejected;
            cq.push_back(Entry::Broken(self.peer, Failure::new(Cause::Protocol, why)));
        }
    }

    /// Takes a queue pair that is not up towards its end. Returns whether it still has a frame.
    #[cold]
    fn progress_ending(&mut self, control: &ControlArea, cq: &mut CompletionQueue) -> bool {
        if self.phase == Phase::Draining {
            // No credit is returned any more, so even a peer that lives on runs out of frames.
            if self.find_frame(cq).is_some_and(|len| !self.incoming.is_overspent(len)) {
                return true;
            }
            self.phase = Phase::Ended;
            cq.push_back(Entry::Ended(self.peer));
        }
        if self.phase == Phase::Ended {
            self.transfers.advance(&self.remote, control, self.id, cq);
        }
        false
    }

    /// See `Backend::end`. Returns whether this call was the one that fenced the peer off.
    pub(super) fn end(
        &mut self,
        how: Ending,
        failure: &Failure,
        control: &ControlArea,
        cq: &mut CompletionQueue,
    ) -> bool {
        let first = matches!(self.phase, Phase::Up | Phase::Rejected);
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

    /// Notes whether a fenced peer has stopped writing to our memory.
    pub fn check_write_guard(&mut self) {
        self.is_locked_out =
            self.is_locked_out || self.remote.segment.ours().write_guard.0.is_clear();
    }

    /// Returns whether a fenced peer has exited, in which case it can no longer touch our memory.
    pub fn look_for_exit(&mut self) -> bool {
        let fenced = matches!(self.phase, Phase::Draining | Phase::Ended);
        // Without a pidfd, the peer was never let into our memory.
        let exited = fenced && self.remote.pidfd.as_deref().is_none_or(has_exited);
        if exited {
            self.is_locked_out = true;
            self.transfers.forget_claims();
        }
        exited
    }

    /// Whether the peer may be writing with this key right now.
    pub fn is_writing(&self, key: u64) -> bool {
        !self.is_locked_out && self.remote.segment.ours().write_guard.0.is_writing_with(key)
    }

    /// Whether a fenced peer may still write to our memory, or work has yet to be reported.
    pub fn holds_our_memory(&self) -> bool {
        !self.transfers.is_empty() || !self.is_locked_out
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Ended && !self.holds_our_memory()
    }
}

impl Pollable for QueuePair {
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
            Phase::Rejected => false,
            Phase::Draining => true,
        }
    }

    fn active(&mut self) -> &mut bool {
        &mut self.active
    }
}
