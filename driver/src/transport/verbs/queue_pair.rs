//! A verbs queue pair: frames in and out, the return of credits, and an orderly close.

use std::io;
use std::sync::Arc;

use super::frame::{
    HEADER_BYTES, Immediate, KIND_HELLO, KIND_LAST, KIND_UPDATE, MAX_PAYLOAD_BYTES,
};
use super::qp_info::QpInfo;
use super::registration::Registration;
use super::registry::Registry;
use super::send_queue::SendQueue;
use super::transfers::Transfers;
use super::windows::Windows;
use crate::memory::{KeyId, Span};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::credit::{Credits, Violation};
use crate::queue::queue_pair::{Arrival, Frame, Started, Work};
use crate::types::{Failure, Header, Lane, Operation, Peer, Posted};

/// Well below 2 GiB, where the lengths of some cards and kernels overflow.
const MAX_PIECE_BYTES: u32 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The peer's queue pair may not be ready yet, and a send would use up its retries.
    AwaitingPeer,
    Open,
    Closing,
    /// Nothing more is posted.
    Halted,
}

/// What has been refused, and so is owed an [`Entry::Credit`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Waiting {
    data: bool,
    control: bool,
    transfer: bool,
    drain: bool,
}

/// After any `io::Error` from a method, the caller must halt the queue pair.
pub(super) struct QueuePair {
    pub peer: Peer,
    /// Declared before `queue`, because bound windows must go before their queue pair.
    pub windows: Windows,
    /// Declared before `transfers`, so that the card stops before their memory goes.
    pub queue: SendQueue,
    transfers: Transfers,
    pub own: QpInfo,
    /// The peer's information as agreed, or our own until the peer's is known.
    pub agreed: QpInfo,
    phase: Phase,
    credits: Credits,
    waiting: Waiting,
    /// One more than the id of the last message's request, or 0 before the first message.
    messages_end: u64,
    /// Whether a frame or an acknowledgement has ever come from the peer's card.
    pub has_heard: bool,
    /// The two frames that spend no credit may each come once.
    has_had_hello: bool,
    has_had_last: bool,
}

impl QueuePair {
    pub fn new(peer: Peer, queue: SendQueue, own: QpInfo) -> Self {
        Self {
            peer,
            windows: Windows::default(),
            queue,
            transfers: Transfers::default(),
            own,
            agreed: own,
            phase: Phase::AwaitingPeer,
            credits: Credits::new(own.credit_limit.window()),
            waiting: Waiting::default(),
            messages_end: 0,
            has_heard: false,
            has_had_hello: false,
            has_had_last: false,
        }
    }

    pub fn agree(&mut self, peer: QpInfo) {
        self.agreed = peer.agreed_with(&self.own);
        self.credits = Credits::new(self.agreed.credit_limit.window());
    }

    /// Opens the queue pair at the connector, which knows that the acceptor is ready.
    pub fn send_hello(&mut self) -> io::Result<()> {
        self.phase = Phase::Open;
        self.send_own(KIND_HELLO, 0)
    }

    /// Posts a frame. Each frame rings the doorbell, so that none waits for a later call.
    #[inline(always)]
    pub fn send(&mut self, frame: &Frame<'_>) -> io::Result<Posted> {
        let &Frame { kind, lane, header, parts, len, .. } = frame;
        if self.phase == Phase::Open
            && self.queue.fits_inline(lane, len)
            && let Some(returned) = self.credits.spend(lane)
        {
            self.messages_end = self.queue.next_id() + 1;
            let immediate = Immediate { kind, returned };
            return self.queue.post_inline(immediate, header, (parts, len)).map(|()| Posted::Done);
        }
        // A copy lets the branch above keep the frame in registers.
        self.send_registered(&Frame { ..*frame })
    }

    /// Posts a frame from the bounce buffer, or notes that its lane must wait.
    #[inline(never)]
    fn send_registered(&mut self, frame: &Frame<'_>) -> io::Result<Posted> {
        let &Frame { kind, lane, header, parts, len, .. } = frame;
        let Some(returned) = self.fits(lane, len).then(|| self.credits.spend(lane)).flatten()
        else {
            match lane {
                Lane::Data => self.waiting.data = true,
                Lane::Control => self.waiting.control = true,
            }
            return Ok(Posted::NoCredit);
        };
        self.messages_end = self.queue.next_id() + 1;
        let immediate = Immediate { kind, returned };
        self.queue.post_registered(immediate, header, (parts, len)).map(|()| Posted::Done)
    }

    /// Whether a frame with this much payload would be posted now.
    pub fn can_send(&self, lane: Lane, len: usize) -> bool {
        self.fits(lane, len) && self.credits.can_spend(lane)
    }

    #[inline(always)]
    fn fits(&self, lane: Lane, len: usize) -> bool {
        self.phase == Phase::Open
            && (self.queue.fits_inline(lane, len) || self.queue.has_room(lane, HEADER_BYTES + len))
    }

    /// Posts one of the transport's own frames. The send queue must have room for it.
    #[inline(never)]
    fn send_own(&mut self, kind: u8, returned: u32) -> io::Result<()> {
        let immediate = Immediate { kind, returned };
        if kind == KIND_LAST {
            self.queue.signal_next();
        }
        match self.queue.fits_inline(Lane::Control, 0) {
            true => self.queue.post_inline(immediate, [0; 3], (&[], 0)),
            false => self.queue.post_registered(immediate, [0; 3], (&[], 0)),
        }
    }

    /// The id of the last message's request.
    fn last_message(&self) -> Option<u64> {
        self.messages_end.checked_sub(1)
    }

    /// Starts one-sided work. If the work is taken, call [`QueuePair::advance`] next.
    pub fn start(&mut self, work: &Work, registry: &Registry) -> Started {
        let is_atomic = work.action.operation() == Operation::Atomic;
        let Some(key) = work.key.remote_key.filter(|_| self.agreed.atomics || !is_atomic) else {
            return Started::Indirect;
        };
        if self.phase != Phase::Open || !self.transfers.has_room(&self.queue) {
            self.waiting.transfer = true;
            Started::Posted(Posted::NoCredit)
        } else {
            self.transfers.add(work, key, &self.queue, registry);
            Started::Posted(Posted::InFlight)
        }
    }

    /// Binds a window for the peer to read, and returns its key. Call [`QueuePair::advance`] next.
    pub fn lend(&mut self, id: KeyId, memory: &Span, within: Arc<Registration>) -> Option<u32> {
        (self.phase != Phase::Halted)
            .then(|| self.windows.bind(id, memory, within, &mut self.queue))?
    }

    /// Posts all that was waiting for room.
    pub fn advance(&mut self) -> io::Result<()> {
        if self.phase == Phase::Halted {
            return Ok(());
        }
        self.windows.advance(&mut self.queue)?;
        let piece_bytes = self.agreed.max_transfer_bytes.min(MAX_PIECE_BYTES);
        self.transfers.advance(&mut self.queue, piece_bytes as usize)?;
        self.queue.ring_doorbell()?;
        self.send_update()?;
        // Nothing is sent after this frame, so there is never a second.
        if self.phase == Phase::Closing
            && self.last_message().is_some_and(|id| !self.queue.is_covered(id))
            && self.queue.has_room(Lane::Control, HEADER_BYTES)
        {
            self.send_own(KIND_LAST, 0)?;
        }
        Ok(())
    }

    /// Returns credits in a frame of their own, if one is due and fits.
    #[cold]
    #[inline(never)]
    fn send_update(&mut self) -> io::Result<()> {
        let fits = self.credits.is_update_due()
            && self.phase == Phase::Open
            && self.queue.has_room(Lane::Control, HEADER_BYTES);
        let returned = fits.then(|| self.credits.take_update()).flatten();
        returned.map_or(Ok(()), |returned| self.send_own(KIND_UPDATE, returned))
    }

    /// Handles the good completion of a request.
    #[inline(never)]
    pub fn on_sent(&mut self, id: u64, cq: &mut CompletionQueue) -> io::Result<()> {
        self.has_heard = true;
        self.queue.retire(id);
        self.transfers.finish(&self.queue, cq);
        self.windows.finish(&self.queue, cq);
        self.advance()?;
        self.report_credit(cq);
        Ok(())
    }

    /// Handles a received frame. A message keeps its slot until [`QueuePair::return_credit`]. An
    /// error says how the peer broke the protocol.
    #[inline(always)]
    pub fn on_frame(
        &mut self,
        (frame, immediate): (&[u8], Option<Immediate>),
        cq: &mut CompletionQueue,
    ) -> Result<Option<Arrival>, &'static str> {
        self.has_heard = true;
        let (Some((header, payload)), Some(Immediate { kind, returned })) =
            (frame.split_at_checked(HEADER_BYTES), immediate)
        else {
            return Err("it sent a frame with no header");
        };
        let header = bytemuck::pod_read_unaligned::<Header>(header).map(u64::from_le);
        match kind {
            ..KIND_HELLO => self.credits.on_message(returned).map_err(Violation::words)?,
            KIND_UPDATE => self.credits.on_update(returned).map_err(Violation::words)?,
            KIND_HELLO.. => self.on_uncredited(kind)?,
        }
        self.report_credit(cq);
        let (peer, len) = (self.peer, payload.len());
        Ok((kind < KIND_HELLO).then_some(Arrival {
            peer,
            kind,
            header,
            payload: payload.as_ptr(),
            len,
        }))
    }

    #[cold]
    fn on_uncredited(&mut self, kind: u8) -> Result<(), &'static str> {
        let has_come = match kind {
            KIND_HELLO => &mut self.has_had_hello,
            KIND_LAST => &mut self.has_had_last,
            _ => return Err("it sent a frame of an unknown kind"),
        };
        if std::mem::replace(has_come, true) {
            return Err("it repeated its first or its last frame");
        }
        if kind == KIND_HELLO && self.phase == Phase::AwaitingPeer {
            self.phase = Phase::Open;
        }
        Ok(())
    }

    /// Owes the peer the credit of a slot that is free again, and returns a batch if one is due.
    #[inline]
    pub fn return_credit(&mut self) -> io::Result<()> {
        self.credits.drain();
        if self.credits.is_update_due() { self.send_update() } else { Ok(()) }
    }

    #[inline]
    fn report_credit(&mut self, cq: &mut CompletionQueue) {
        let Waiting { data, control, transfer, drain } = self.waiting;
        if data | control | transfer | drain {
            self.retry_waiting(cq);
        }
    }

    #[cold]
    #[inline(never)]
    fn retry_waiting(&mut self, cq: &mut CompletionQueue) {
        let was = self.waiting;
        let open = self.phase == Phase::Open;
        self.waiting = Waiting {
            data: was.data && !self.can_send(Lane::Data, MAX_PAYLOAD_BYTES),
            control: was.control && !self.can_send(Lane::Control, MAX_PAYLOAD_BYTES),
            transfer: was.transfer && !(open && self.transfers.has_room(&self.queue)),
            drain: was.drain && !self.is_drained(),
        };
        if self.waiting != was {
            cq.push_back(Entry::Credit(self.peer));
        }
    }

    /// Stops taking messages. `true` once the peer's card has acknowledged all that was posted.
    pub fn close(&mut self) -> io::Result<bool> {
        if self.phase != Phase::Halted {
            self.phase = Phase::Closing;
        }
        self.advance()?;
        self.waiting.drain = !self.is_drained();
        Ok(!self.waiting.drain)
    }

    fn is_drained(&self) -> bool {
        self.transfers.is_empty() && self.last_message().is_none_or(|id| self.queue.is_retired(id))
    }

    /// Whether any work is still owed a completion.
    pub fn has_work(&self) -> bool {
        !self.transfers.is_empty()
    }

    /// Posts nothing from here on.
    pub fn halt(&mut self) {
        self.phase = Phase::Halted;
        self.queue.discard();
    }

    /// Destroys the queue pair, after which the memory of unfinished work is safe to hand back.
    pub fn destroy(self, failure: &Failure, cq: &mut CompletionQueue) {
        self.windows.destroy(cq);
        drop(self.queue);
        self.transfers.fail(self.peer, failure, cq);
    }
}
