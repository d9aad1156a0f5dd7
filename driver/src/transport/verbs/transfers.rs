//! A queue pair's reads, writes and atomic updates, from posting to completion.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::frame::MAX_PAYLOAD_BYTES;
use super::post::{Local, MAX_CHAIN, Remote, Verb};
use super::registration::{Registration, Rights};
use super::registry::Registry;
use super::send_queue::SendQueue;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Work};
use crate::types::{Failure, Lane, Peer, Token};

/// How the card reaches the local side of a transfer.
enum Memory {
    Registered(Arc<Registration>),
    /// Through the bounce buffer. For few bytes, a copy is cheaper than a registration.
    Bounced(Local),
}

struct Transfer {
    /// Declared first, so that the registration is dropped before the span.
    memory: Memory,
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
}

/// Oldest first. Only the newest can be waiting for room for its next piece.
#[derive(Default)]
pub(super) struct Transfers(VecDeque<Transfer>);

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_room(&self, queue: &SendQueue) -> bool {
        self.0.back().is_none_or(Transfer::is_posted)
            && queue.has_room(Lane::Data, MAX_PAYLOAD_BYTES)
    }

    /// Takes work for which there is room; [`Transfers::advance`] must come next. `false` if its
    /// memory cannot be registered.
    pub fn add(
        &mut self,
        work: &Work,
        key: u32,
        queue: &mut SendQueue,
        registry: &mut Registry,
    ) -> bool {
        let len = work.action.len();
        let memory = match &work.action {
            Action::Atomic(_) => Some(Memory::Bounced(queue.claim_registered(len))),
            Action::Read(into) => match registry.find(into) {
                Some(region) => Some(Memory::Registered(region)),
                None if len <= MAX_PAYLOAD_BYTES => {
                    Some(Memory::Bounced(queue.claim_registered(len)))
                }
                None => registry.try_register(into, Rights::LocalWrite).map(Memory::Registered),
            },
            Action::Write(from) => {
                match (len > queue.pair.max_inline_bytes).then(|| registry.find(from)).flatten() {
                    Some(region) => Some(Memory::Registered(region)),
                    None if len <= MAX_PAYLOAD_BYTES => {
                        let local = queue.claim(len);
                        // SAFETY: these bytes have just been claimed, and are initialised.
                        from.copy_to(0, unsafe {
                            std::slice::from_raw_parts_mut(local.start, len)
                        });
                        Some(Memory::Bounced(local))
                    }
                    None => registry.try_register(from, Rights::LocalRead).map(Memory::Registered),
                }
            }
        };
        let Some(memory) = memory else { return false };
        let remote = Remote { address: work.key.address + work.offset, key };
        let (action, token) = (work.action.clone(), work.token);
        self.0.push_back(Transfer {
            memory,
            action,
            remote,
            token,
            posted_bytes: 0,
            last_request: 0,
        });
        true
    }

    /// Stages as many pieces as fit, each of at most `piece_bytes`.
    pub fn advance(&mut self, queue: &mut SendQueue, piece_bytes: usize) -> io::Result<()> {
        let Some(transfer) = self.0.back_mut() else { return Ok(()) };
        while !transfer.is_posted() {
            let done = transfer.posted_bytes;
            let local = match (&transfer.memory, &transfer.action) {
                (Memory::Bounced(local), _) => *local,
                (Memory::Registered(region), Action::Read(span) | Action::Write(span))
                    if queue.has_room(Lane::Data, 0) =>
                {
                    let (start, len) = (span.as_ptr().wrapping_add(done), span.len() - done);
                    Local { start, len: len.min(piece_bytes), key: Some(region.local_key) }
                }
                (Memory::Registered(_), _) => break,
            };
            let at = Remote { address: transfer.remote.address + done as u64, ..transfer.remote };
            let verb = match transfer.action {
                Action::Read(_) => Verb::Read(at),
                Action::Write(_) => Verb::Write(at),
                Action::Atomic(update) => Verb::Atomic(at, update),
            };
            transfer.posted_bytes += local.len;
            // SAFETY: bounced bytes were claimed for this request. For the others, the transfer
            // keeps its span until it has completed or the queue has gone.
            transfer.last_request = unsafe { queue.stage(verb, local, transfer.is_posted()) };
            if queue.staged() == MAX_CHAIN {
                queue.ring_doorbell()?;
            }
        }
        Ok(())
    }

    /// Reports the transfers that the queue has just retired. Call this before the next claim.
    pub fn finish(&mut self, queue: &SendQueue, cq: &mut CompletionQueue) {
        let is_over = |next: &Transfer| next.is_posted() && queue.is_retired(next.last_request);
        while self.0.front().is_some_and(is_over) {
            let Some(Transfer { memory, action, token, .. }) = self.0.pop_front() else { break };
            let mut earlier = [0; 8];
            if let Memory::Bounced(local) = memory {
                // SAFETY: a read's or an update's bytes lie in the bounce buffer. The card has
                // finished with them, and nothing has been claimed since they were retired.
                let bytes = || unsafe { std::slice::from_raw_parts(local.start, local.len) };
                match &action {
                    Action::Read(into) => into.copy_from(0, bytes()),
                    Action::Atomic(_) => earlier.copy_from_slice(bytes()),
                    Action::Write(_) => {}
                }
            }
            drop(memory);
            cq.push_back(Entry::Finished(token, Ok(u64::from_ne_bytes(earlier))));
        }
    }

    /// Fails every transfer. Call this once the queue pair has been destroyed.
    pub fn fail(self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        let lost = |it: Transfer| Entry::lost(peer, it.action.operation(), it.token, failure);
        cq.extend(self.0.into_iter().map(lost));
    }
}
