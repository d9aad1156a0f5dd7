//! Decides whether a frame is written at once, coalesced with others, or refused.

use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use rustix::io::Errno;

use super::engine::{Direction, Transfer};
use super::frame::{HEAD_BYTES, Head, KIND_GOODBYE};
use super::gathering::POLLS_TO_END;
use super::queue_pair::Output;
use super::socket::{self, Moved};
use super::table::Table;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Frame, QueuePairId};
use crate::types::Posted;

/// Up to this size, copying a payload into the outbox is cheaper than a write of its own.
const SMALL_BYTES: usize = 17 << 10;
/// The most bytes that are coalesced. This is below the kernel's largest segment, so that the peer
/// can start early.
const BATCH_BYTES: usize = 60 << 10;
/// A burst is long if it has this many frames between two polls.
const LONG_BURST: u8 = 32;

pub(super) struct Writer {
    /// Counts polls, from 1.
    poll: u64,
    batch: Vec<Transfer>,
    /// The queue pairs on which the kernel may be holding frames back.
    gathering: Vec<QueuePairId>,
}

impl Writer {
    pub fn new() -> Self {
        Self { poll: 1, batch: Vec::new(), gathering: Vec::new() }
    }

    #[inline]
    pub fn send(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        frame: &Frame<'_>,
        cq: &mut CompletionQueue,
    ) -> Posted {
        let qp = &mut table.qps[id];
        let small = frame.len <= SMALL_BYTES;
        let has_credit = qp.outbox.has_room(frame.lane) && (small || !qp.blocked);
        let (Some(stream), Output::Open, true) = (&qp.stream, qp.output, has_credit) else {
            qp.awaits_credit = true;
            return Posted::NoCredit;
        };
        let queued = qp.outbox.bytes();
        let (queued_len, frame_len) = (queued.len(), HEAD_BYTES + frame.len);
        let idle_polls = self.poll - mem::replace(&mut qp.written_in, self.poll);
        let (in_burst, gathered) = (idle_polls == 0, qp.gathering.is_on);
        let kind = qp.gathering.count(stream, frame, queued_len == 0 && idle_polls < POLLS_TO_END);
        if qp.gathering.is_on && !gathered && !self.gathering.contains(&id) {
            self.gathering.push(id);
        }
        qp.quick_ack.resume();
        let head = Head { kind, header: frame.header, len: frame.len }.encode();
        // After a long burst another is likely, so hold its first frame too.
        let hold = in_burst || qp.burst >= LONG_BURST;
        qp.burst = if in_burst { qp.burst.saturating_add(1) } else { 0 };
        let coalesce = qp.blocked || (small && hold && queued_len + frame_len < BATCH_BYTES);

        let mut taken = 0;
        if !coalesce {
            let (moved, offered) =
                socket::write_frame(stream.as_fd(), queued, &head, frame.parts, frame.len);
            if queued_len == 0 && moved == Ok(frame_len) {
                return Posted::Done;
            }
            taken = wrote(table, id, moved, offered, cq);
            if taken == frame_len {
                return Posted::Done;
            }
            let qp = &mut table.qps[id];
            // Refuse a large frame that has not begun, instead of copying it.
            if qp.output == Output::Over || (taken == 0 && !small) {
                qp.awaits_credit = true;
                return Posted::NoCredit;
            }
        }
        let qp = &mut table.qps[id];
        if let Err(error) =
            qp.outbox.push(&head, (frame.parts, frame.len), taken, frame.token, &mut table.pool)
        {
            table.local_fault(id, &error);
            return Posted::NoCredit;
        }
        if !qp.blocked && !qp.dirty {
            table.mark_dirty(id);
        }
        Posted::InFlight
    }

    /// Ends an open stream with a goodbye. The outbox always has room for that.
    pub fn say_goodbye(&mut self, table: &mut Table, id: QueuePairId, cq: &mut CompletionQueue) {
        let qp = &mut table.qps[id];
        qp.output = Output::Parting;
        let head = Head { kind: KIND_GOODBYE, header: [0; 3], len: 0 }.encode();
        if let Err(error) = qp.outbox.push(&head, (&[], 0), 0, None, &mut table.pool) {
            return table.local_fault(id, &error);
        }
        table.mark_dirty(id);
        self.flush(table, cq);
        self.end_runs(table, 0);
    }

    /// Writes what is queued wherever the kernel has room, and ends every burst.
    #[inline]
    pub fn flush(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        self.poll += 1;
        if !table.dirty.is_empty() {
            self.flush_dirty(table, cq);
        }
        if !self.gathering.is_empty() {
            self.end_runs(table, POLLS_TO_END);
        }
    }

    /// Makes the kernel send what it holds back, on streams that have been idle for `idle_polls`.
    #[inline(never)]
    pub fn end_runs(&mut self, table: &mut Table, idle_polls: u64) {
        self.gathering.retain(|&id| {
            let Some(qp) = table.qps.get_mut(id) else { return false };
            if let (Some(stream), true) = (&qp.stream, self.poll - qp.written_in >= idle_polls) {
                qp.gathering.end(stream);
            }
            qp.gathering.is_on
        });
    }

    #[inline(never)]
    fn flush_dirty(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        while let Some(id) = table.dirty.pop() {
            let qp = &mut table.qps[id];
            qp.dirty = false;
            let bytes = qp.outbox.bytes();
            match &qp.stream {
                _ if qp.output == Output::Over => table.watch(id),
                _ if qp.blocked => {}
                // A lone write needs no batch.
                Some(stream)
                    if !bytes.is_empty() && table.dirty.is_empty() && self.batch.is_empty() =>
                {
                    let (moved, offered) = (socket::write(stream.as_fd(), bytes), bytes.len());
                    wrote(table, id, moved, offered, cq);
                }
                Some(stream) if !bytes.is_empty() => {
                    let (socket, bytes) = (stream.as_raw_fd(), ptr::from_ref(bytes).cast_mut());
                    self.batch.push(Transfer { qp: id, socket, bytes, outcome: None });
                }
                _ => drop(wrote(table, id, Ok(0), 0, cq)),
            }
        }
        if self.batch.is_empty() {
            return;
        }
        // SAFETY: the sockets and the bytes belong to queue pairs, which are untouched meanwhile.
        unsafe { table.engine.transfer(Direction::Out, &mut self.batch) };
        for Transfer { qp: id, bytes, outcome, .. } in self.batch.drain(..) {
            wrote(table, id, outcome.unwrap_or(Err(Errno::AGAIN)), bytes.len(), cq);
        }
    }
}

/// Handles the outcome of a write that began with the outbox, and reports credit if a send was
/// refused. Returns how many bytes the kernel took beyond those of the outbox.
fn wrote(
    table: &mut Table,
    id: QueuePairId,
    moved: Moved,
    offered: usize,
    cq: &mut CompletionQueue,
) -> usize {
    let len = match moved {
        Ok(len) => len,
        Err(Errno::AGAIN) => 0,
        Err(errno) => {
            table.fault(id, socket::failure_of(errno));
            return 0;
        }
    };
    let qp = &mut table.qps[id];
    let queued = len.min(qp.outbox.bytes().len());
    qp.outbox.advance(queued, &mut table.pool, cq);
    qp.blocked = len < offered;
    if !qp.blocked && mem::take(&mut qp.awaits_credit) {
        cq.push_back(Entry::Credit(qp.peer));
    }
    if qp.wanted_readiness() != qp.watched {
        table.watch(id);
    }
    len - queued
}
