//! A queue pair's reads, writes and atomic updates, from posting to completion.
//!
//! The card works on registered memory in place. Other memory is pipelined through the bounce
//! buffer in pieces, so that the copy of one piece overlaps the transfer of the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::frame::MAX_PAYLOAD_BYTES;
use super::post::{Local, MAX_CHAIN, Remote, Verb};
use super::registration::{Registration, Rights};
use super::registry::{MAX_COPIED_BYTES, Registry};
use super::send_queue::SendQueue;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Work};
use crate::types::{Failure, Lane, Peer, Token};

/// A pipelined transfer rings the doorbell after this many bytes, and a read also asks for a
/// completion. Neither the card nor the CPU then waits long for the other.
const BATCH_BYTES: usize = 4 * MAX_PAYLOAD_BYTES;

struct Transfer {
    /// `None` for a pipelined transfer. Declared first, so that it is dropped before the span.
    registration: Option<Arc<Registration>>,
    action: Action,
    remote: Remote,
    token: Token,
    posted_bytes: usize,
    last_request: u64,
}

impl Transfer {
    fn is_posted(&self) -> bool {
        self.posted_bytes == self.action.len()
    }

    /// Finds or claims the local bytes of the next request, if the queue has room for it.
    fn next_piece(&self, queue: &mut SendQueue, piece_bytes: usize) -> Option<Local> {
        let done = self.posted_bytes;
        let len = piece_bytes.min(self.action.len() - done);
        if let (Some(registration), Action::Read(span) | Action::Write(span)) =
            (&self.registration, &self.action)
        {
            let (start, key) = (span.as_ptr().wrapping_add(done), Some(registration.local_key));
            return queue.has_room(Lane::Data, 0).then_some(Local { start, len, key });
        }
        let len = len.min(MAX_PAYLOAD_BYTES);
        queue.has_room(Lane::Data, len).then_some(())?;
        let Action::Write(from) = &self.action else { return Some(queue.claim_registered(len)) };
        let local = queue.claim(len);
        // SAFETY: these bytes have just been claimed, and are initialised.
        from.copy_to(done, unsafe { std::slice::from_raw_parts_mut(local.start, len) });
        Some(local)
    }
}

/// Bytes that a request fetches into the bounce buffer.
struct Fetch {
    request: u64,
    local: Local,
    /// Where the bytes belong in their transfer.
    offset: usize,
}

#[derive(Default)]
pub(super) struct Transfers {
    /// Oldest first. Only the newest can be waiting for room for its next piece.
    open: VecDeque<Transfer>,
    /// What has yet to be copied out of the bounce buffer, oldest first.
    fetches: VecDeque<Fetch>,
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_room(&self, queue: &SendQueue) -> bool {
        self.open.back().is_none_or(Transfer::is_posted)
            && queue.has_room(Lane::Data, MAX_PAYLOAD_BYTES)
    }

    /// Takes work for which there is room. [`Transfers::advance`] must come next.
    pub fn add(&mut self, work: &Work, key: u32, queue: &SendQueue, registry: &Registry) {
        let registration = match &work.action {
            Action::Read(into) => Some((into, Rights::LocalWrite)),
            Action::Write(from) if from.len() > queue.pair.max_inline_bytes => {
                Some((from, Rights::LocalRead))
            }
            Action::Write(_) | Action::Atomic(_) => None,
        }
        .and_then(|(memory, rights)| match registry.find(memory) {
            None if memory.len() > MAX_COPIED_BYTES => registry.try_register(memory, rights),
            found => found,
        });
        self.open.push_back(Transfer {
            registration,
            action: work.action.clone(),
            remote: Remote { address: work.key.address + work.offset, key },
            token: work.token,
            posted_bytes: 0,
            last_request: 0,
        });
    }

    /// Stages as many pieces as fit, each of at most `piece_bytes`.
    pub fn advance(&mut self, queue: &mut SendQueue, piece_bytes: usize) -> io::Result<()> {
        let Some(transfer) = self.open.back_mut() else { return Ok(()) };
        while !transfer.is_posted()
            && let Some(local) = transfer.next_piece(queue, piece_bytes)
        {
            let offset = transfer.posted_bytes;
            let at = Remote { address: transfer.remote.address + offset as u64, ..transfer.remote };
            let verb = match transfer.action {
                Action::Read(_) => Verb::Read(at),
                Action::Write(_) => Verb::Write(at),
                Action::Atomic(update) => Verb::Atomic(at, update),
            };
            transfer.posted_bytes += local.len;
            let is_pipelined = transfer.registration.is_none();
            let fetches = is_pipelined && !matches!(transfer.action, Action::Write(_));
            let ends_batch = is_pipelined && transfer.posted_bytes.is_multiple_of(BATCH_BYTES);
            let signal = transfer.is_posted() || (fetches && ends_batch);
            // SAFETY: pipelined bytes were claimed for this request. For the others, the transfer
            // keeps its span until it has completed or the queue has gone.
            let request = unsafe { queue.stage(verb, local, signal) };
            transfer.last_request = request;
            if fetches {
                self.fetches.push_back(Fetch { request, local, offset });
            }
            if ends_batch || queue.staged() == MAX_CHAIN {
                queue.ring_doorbell()?;
            }
        }
        Ok(())
    }

    /// Copies out what the queue has just retired, and reports the transfers that have ended. Call
    /// this before the next claim.
    pub fn finish(&mut self, queue: &SendQueue, cq: &mut CompletionQueue) {
        while let Some(transfer) = self.open.front() {
            let mut earlier = [0; 8];
            while let Some(&Fetch { request, local, offset }) = self.fetches.front()
                && request <= transfer.last_request
                && queue.is_retired(request)
            {
                // SAFETY: the bytes lie in the bounce buffer. The card has finished with them, and
                // nothing has been claimed since they were retired.
                let bytes = unsafe { std::slice::from_raw_parts(local.start, local.len) };
                match &transfer.action {
                    Action::Read(into) => into.copy_from(offset, bytes),
                    _ => earlier.copy_from_slice(bytes),
                }
                self.fetches.pop_front();
            }
            if !transfer.is_posted() || !queue.is_retired(transfer.last_request) {
                break;
            }
            cq.push_back(Entry::Finished(transfer.token, Ok(u64::from_ne_bytes(earlier))));
            self.open.pop_front();
        }
    }

    /// Fails every transfer. Call this once the queue pair has been destroyed.
    pub fn fail(self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        let lost = |it: Transfer| Entry::lost(peer, it.action.operation(), it.token, failure);
        cq.extend(self.open.into_iter().map(lost));
    }
}
