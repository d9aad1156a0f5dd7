//! Bytes that were posted and that the kernel has yet to take. The room here is a queue pair's
//! credit.

use std::mem;

use super::buffer::{Buffer, CAPACITY_BYTES, Pool, Tokens};
use super::frame::{HEAD_BYTES, MAX_FRAME_BYTES};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::join_parts;
use crate::types::{CONTROL_PAYLOAD_BYTES, Failure, Lane, Operation, Peer, Result, Token};

/// A data frame is taken while less than this is queued, so one frame can reach past the limit.
const DATA_BYTES: usize = 64 << 10;
/// Control frames are taken while less than this is queued, which leaves room for a goodbye.
const CONTROL_BYTES: usize = CAPACITY_BYTES - (HEAD_BYTES + CONTROL_PAYLOAD_BYTES) - HEAD_BYTES;

// The reserve: what is left for control frames after the most that data can take.
static_assertions::const_assert!(CONTROL_BYTES - (DATA_BYTES + MAX_FRAME_BYTES) >= 32 << 10);

#[derive(Default)]
pub(super) struct Outbox {
    buffer: Option<Buffer>,
    tokens: Tokens,
    /// How many bytes have ever left the buffer.
    position: u64,
}

impl Outbox {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], Buffer::bytes)
    }

    #[inline]
    pub fn has_room(&self, lane: Lane) -> bool {
        self.bytes().len() < if lane == Lane::Control { CONTROL_BYTES } else { DATA_BYTES }
    }

    /// Queues a frame of `len` payload bytes, without the first `skip` bytes, which the kernel has.
    #[inline(always)]
    pub fn push(
        &mut self,
        head: &[u8; HEAD_BYTES],
        (parts, len): (&[&[u8]], usize),
        skip: usize,
        token: Option<Token>,
        pool: &mut Pool,
    ) -> Result<()> {
        let buffer = pool.fill(&mut self.buffer)?;
        if skip == 0 {
            let (head_room, rest) = buffer.room(HEAD_BYTES + len).split_at_mut(HEAD_BYTES);
            head_room.copy_from_slice(head);
            // SAFETY: `rest` has `len` bytes, and is borrowed exclusively.
            let written = unsafe { join_parts(parts, rest.as_mut_ptr(), len) };
            buffer.commit(HEAD_BYTES + written);
        } else {
            push_rest(buffer, head, parts, skip);
        }
        if let Some(token) = token {
            if self.tokens.capacity() == 0 {
                self.tokens = pool.take_tokens();
            }
            self.tokens.push_back((self.position + buffer.len() as u64, token));
        }
        Ok(())
    }

    /// Drops `len` bytes that the kernel has taken, and completes the frames that end in them.
    pub fn advance(&mut self, len: usize, pool: &mut Pool, cq: &mut CompletionQueue) {
        let Some(buffer) = &mut self.buffer else { return };
        buffer.consume(len);
        self.position += len as u64;
        while let Some(&(_, token)) = self.tokens.front().filter(|it| it.0 <= self.position) {
            self.tokens.pop_front();
            cq.push_back(Entry::Finished(token, Ok(0)));
        }
        if buffer.len() == 0 {
            pool.reclaim(&mut self.buffer);
            pool.give_tokens(mem::take(&mut self.tokens));
        }
    }

    /// Drops all that is queued, and fails each frame that has a token.
    pub fn fail(&mut self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        let lost = |(_, token)| Entry::lost(peer, Operation::Send, token, failure);
        cq.extend(mem::take(self).tokens.into_iter().map(lost));
    }
}

/// Queues what is left of a frame after a short write.
#[cold]
fn push_rest(buffer: &mut Buffer, head: &[u8], parts: &[&[u8]], mut skip: usize) {
    for part in std::iter::once(&head).chain(parts) {
        let rest = part.get(skip..).unwrap_or_default();
        skip = skip.saturating_sub(part.len());
        buffer.room(rest.len()).copy_from_slice(rest);
        buffer.commit(rest.len());
    }
}
