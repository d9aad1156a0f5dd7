//! When frames are written at once, when they are coalesced, and when they are refused.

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
/// Coalescing stops short of the kernel's largest segment, so that the peer can start on it.
const BATCH_BYTES: usize = 60 << 10;
/// Frames between two polls that make a burst long.
const LONG_BURST: u8 = 32;

pub(super) struct Writer {
    /// Counts polls, from 1.
    poll: u64,
    batch: Vec<Transfer>,
    /// The links on which the kernel may be holding frames back.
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
        let link = &mut table.links[id];
        let small = frame.len <= SMALL_BYTES;
        let has_credit = link.outbox.has_room(frame.lane) && (small || !link.blocked);
        let (Some(stream), Output::Open, true) = (&link.stream, link.output, has_credit) else {
            link.starved = true;
            return Posted::NoCredit;
        };
        let queued = link.outbox.bytes();
        let (queued_len, frame_len) = (queued.len(), HEAD_BYTES + frame.len);
        let idle_polls = self.poll - mem::replace(&mut link.written_in, self.poll);
        let (in_burst, gathered) = (idle_polls == 0, link.gathering.is_on());
        let kind =
            link.gathering.count(stream, frame, queued_len == 0 && idle_polls < POLLS_TO_END);
        if link.gathering.is_on() && !gathered && !self.gathering.contains(&id) {
            self.gathering.push(id);
        }
        link.prompting.stop_resting();
        let head = Head { kind, header: frame.header, len: frame.len }.encode();
        // After a long burst another is likely, and its first frame is not worth a segment.
        let hold = in_burst || link.burst >= LONG_BURST;
        link.burst = if in_burst { link.burst.saturating_add(1) } else { 0 };
        let coalesce = link.blocked || (small && hold && queued_len + frame_len < BATCH_BYTES);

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
            let link = &mut table.links[id];
            // A large frame that has not begun can stay in the caller's memory.
            if link.output == Output::Over || (taken == 0 && !small) {
                link.starved = true;
                return Posted::NoCredit;
            }
        }
        let link = &mut table.links[id];
        if let Err(error) =
            link.outbox.push(&head, (frame.parts, frame.len), taken, frame.token, &mut table.pool)
        {
            table.local_fault(id, &error);
            return Posted::NoCredit;
        }
        if !link.blocked && !link.dirty {
            table.mark_dirty(id);
        }
        Posted::InFlight
    }

    /// Ends an open link's stream with a goodbye, for which there is always room.
    pub fn say_goodbye(&mut self, table: &mut Table, id: QueuePairId, cq: &mut CompletionQueue) {
        let link = &mut table.links[id];
        link.output = Output::Parting;
        let head = Head { kind: KIND_GOODBYE, header: [0; 3], len: 0 }.encode();
        if let Err(error) = link.outbox.push(&head, (&[], 0), 0, None, &mut table.pool) {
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

    /// Has the kernel send what it holds back on links that have been idle for so many polls.
    #[inline(never)]
    pub fn end_runs(&mut self, table: &mut Table, idle_polls: u64) {
        self.gathering.retain(|&id| {
            let Some(link) = table.links.get_mut(id) else { return false };
            if let (Some(stream), true) = (&link.stream, self.poll - link.written_in >= idle_polls)
            {
                link.gathering.end(stream);
            }
            link.gathering.is_on()
        });
    }

    #[inline(never)]
    fn flush_dirty(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        while let Some(id) = table.dirty.pop() {
            let link = &mut table.links[id];
            link.dirty = false;
            let bytes = link.outbox.bytes();
            match &link.stream {
                _ if link.output == Output::Over => table.watch(id),
                _ if link.blocked => {}
                // A lone write needs no batch.
                Some(stream) if !bytes.is_empty() && table.dirty.is_empty() && self.batch.is_empty() => {
                    let (moved, offered) = (socket::write(stream.as_fd(), bytes), bytes.len());
                    wrote(table, id, moved, offered, cq);
                }
                Some(stream) if !bytes.is_empty() => {
                    let (socket, bytes) = (stream.as_raw_fd(), ptr::from_ref(bytes).cast_mut());
                    self.batch.push(Transfer { link: id, socket, bytes, outcome: None });
                }
                _ => drop(wrote(table, id, Ok(0), 0, cq)),
            }
        }
        if self.batch.is_empty() {
            return;
        }
        // SAFETY: the sockets and the bytes belong to links, which are untouched meanwhile.
        unsafe { table.engine.transfer(Direction::Out, &mut self.batch) };
        for Transfer { link: id, bytes, outcome, .. } in self.batch.drain(..) {
            wrote(table, id, outcome.unwrap_or(Err(Errno::AGAIN)), bytes.len(), cq);
        }
    }
}

/// Acts on a write that began with the link's outbox. Says how many bytes it took beyond that.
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
    let link = &mut table.links[id];
    let queued = len.min(link.outbox.bytes().len());
    link.outbox.advance(queued, &mut table.pool, cq);
    link.blocked = len < offered;
    if !link.blocked && mem::take(&mut link.starved) {
        cq.push_back(Entry::Credit(link.peer));
    }
    if link.wanted_readiness() != link.watched {
        table.watch(id);
    }
    len - queued
}
