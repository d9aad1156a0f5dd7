//! Decides which sockets are read, and whose frame is handed up next.
//!
//! A few *hot* sockets are read in every poll and are not watched, so their packets cause no
//! wakeups in the kernel. The other sockets cost nothing until they are ready. Each read ends
//! before the next begins, so bytes cannot overtake each other.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;

use super::engine::{Direction, Transfer};
use super::frame::{Head, KIND_GOODBYE};
use super::inbox::Room;
use super::queue_pair::{Input, Output};
use super::socket::{self, Moved};
use super::table::Table;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Arrival, Nowhere, Placement, QueuePairId};
use crate::types::{Cause, Error, Failure, Peer};

const MAX_HOT: usize = 4;
/// After this many empty reads in a row, a hot socket gives its place to one that has traffic.
const MISSES_TO_YIELD: u32 = 64;
/// After this many empty reads in a row, a socket stops being hot in any case.
const MISSES_TO_COOL: u32 = 2048;
/// After this many good reads without a sleep, the engine stops watching a hot socket.
const HITS_TO_UNWATCH: u32 = 16;
/// The most frames that are handed up from buffers before the sockets are read again.
const FRAMES_PER_READ: u32 = 64;
/// The most polls in a row that leave the sockets alone.
const MAX_SKIPS: u32 = 8;

struct Hot {
    id: QueuePairId,
    hits: u32,
    misses: u32,
}

#[derive(Default)]
pub(super) struct Reader {
    /// The queue pair of the last frame, whose payload may still be in use.
    current: Option<QueuePairId>,
    /// That frame, until it is consumed.
    pub front: Option<Arrival>,
    /// The other queue pairs whose input is `Buffered`.
    turns: VecDeque<QueuePairId>,
    hot: Vec<Hot>,
    next_hot: usize,
    frames_since_read: u32,
    /// How many more polls skip their reads, because the caller has just got an event. A caller
    /// that polls until nothing is left would otherwise pay for an empty read before it can act.
    pub skip_reads: u32,
    /// How many polls in a row have done so.
    skips: u32,
    /// No cold socket is read while this many queue pairs hold frames.
    buffers: usize,
    batch: Vec<Transfer>,
}

impl Reader {
    pub fn new(buffers: usize) -> Self {
        Self { buffers, ..Self::default() }
    }

    /// Whether polls read sockets that nothing has reported ready.
    pub fn has_hot_links(&self) -> bool {
        !self.hot.is_empty()
    }

    /// Whether bytes that have been read wait to be handed up.
    pub fn has_more(&self, table: &Table) -> bool {
        self.front.is_some()
            || !self.turns.is_empty()
            || self.current.is_some_and(|id| table.qps[id].inbox.has_bytes())
    }

    /// Finds the queue pair whose turn it is and that has a whole frame, reading sockets if need
    /// be.
    #[inline]
    pub fn progress(
        &mut self,
        table: &mut Table,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) -> Option<QueuePairId> {
        if self.front.is_some() {
            return self.current;
        }
        self.end_turn(table);
        if self.turns.is_empty() && self.skip_reads > 0 && self.skips < MAX_SKIPS {
            (self.skip_reads, self.skips) = (self.skip_reads - 1, self.skips + 1);
            return None;
        }
        if self.turns.is_empty() || self.frames_since_read >= FRAMES_PER_READ {
            self.read_sockets(table, placement, cq);
        }
        while let Some(id) = self.turns.pop_front() {
            self.current = Some(id);
            self.parse(table, id, placement, cq);
            if self.front.is_some() {
                return Some(id);
            }
            if let Some(id) = self.current.take() {
                await_bytes(table, id);
            }
        }
        None
    }

    /// Moves on to the current queue pair's next frame, if all of that frame has been read.
    #[inline]
    pub fn advance(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        if let (Some(id), None) = (self.current, &self.front) {
            self.parse(table, id, &Nowhere, cq);
        }
    }

    /// Makes the next whole frame of the current queue pair, `id`, the front frame. A goodbye or a
    /// malformed frame ends the input instead.
    #[inline(always)]
    fn parse(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) {
        let qp = &mut table.qps[id];
        let peer = qp.peer;
        // SAFETY: a placement has room for the length that it was asked about.
        let (cause, why) = match unsafe { qp.inbox.parse(place_for(placement, peer)) } {
            Ok(Some((Head { kind: KIND_GOODBYE, .. }, _))) => {
                (Cause::Departed, "it closed the link")
            }
            Ok(Some((Head { kind, header, len }, payload))) => {
                let kind = qp.quick_ack.on_frame(qp.stream.as_ref(), kind);
                self.frames_since_read += 1;
                self.skip_reads = u32::from(!qp.has_more);
                self.front = Some(Arrival { peer, kind, header, payload, len });
                return;
            }
            Ok(None) => return,
            Err(why) => (Cause::Protocol, why),
        };
        self.on_last_frame(table, id, (cause, why), cq);
    }

    #[cold]
    #[inline(never)]
    fn on_last_frame(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        (cause, why): (Cause, &str),
        cq: &mut CompletionQueue,
    ) {
        self.current = None;
        self.end_input(table, id, Failure::new(cause, why), cq);
    }

    /// Makes the engine watch every socket. `true` if there is nothing to read or hand up.
    pub fn arm(&mut self, table: &mut Table) -> bool {
        if self.front.is_some() {
            return false;
        }
        self.end_turn(table);
        self.skip_reads = 0;
        let is_idle = |table: &Table| table.readable.is_empty() && table.dirty.is_empty();
        if !self.turns.is_empty() || !is_idle(table) {
            return false;
        }
        for hot in &mut self.hot {
            hot.hits = 0;
            set_polled(table, hot.id, false);
        }
        is_idle(table)
    }

    /// Frees a queue pair, and all that refers to it.
    pub fn remove(&mut self, table: &mut Table, id: QueuePairId) {
        if self.current == Some(id) {
            (self.current, self.front) = (None, None);
        }
        self.turns.retain(|&other| other != id);
        self.hot.retain(|hot| hot.id != id);
        table.remove(id);
    }

    /// Sends the current queue pair to the back of the turns, or has its socket read again.
    #[inline]
    fn end_turn(&mut self, table: &mut Table) {
        match self.current.take() {
            Some(id) if table.qps[id].inbox.has_bytes() => self.turns.push_back(id),
            Some(id) => await_bytes(table, id),
            None => {}
        }
    }

    #[inline(never)]
    fn read_sockets(
        &mut self,
        table: &mut Table,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) {
        (self.frames_since_read, self.skip_reads, self.skips) = (0, 0, 0);
        if table.engine.is_due() {
            table.collect();
        }
        if !table.readable.is_empty() {
            self.read_readable(table, placement, cq);
        }
        for _ in 0..self.hot.len() {
            self.next_hot = if self.next_hot + 1 < self.hot.len() { self.next_hot + 1 } else { 0 };
            let Some(&Hot { id, .. }) = self.hot.get(self.next_hot) else { break };
            if table.qps[id].input == Input::Quiet
                && !table.qps[id].quick_ack.is_paused()
                && let Some(room) = self.room(table, id, placement, cq)
                && self.read(table, id, room, cq)
            {
                break;
            }
        }
    }

    #[inline(never)]
    fn read_readable(
        &mut self,
        table: &mut Table,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) {
        for _ in 0..table.readable.len().min(self.buffers.saturating_sub(self.turns.len())) {
            let Some(id) = table.readable.pop_front() else { break };
            let Some(room) = self.room(table, id, placement, cq) else { continue };
            match &table.qps[id].stream {
                Some(stream) if room.placed.is_empty() => {
                    let socket = stream.as_raw_fd();
                    self.batch.push(Transfer { qp: id, socket, bytes: room.spare, outcome: None });
                }
                _ => drop(self.read(table, id, room, cq)),
            }
        }
        let mut batch = std::mem::take(&mut self.batch);
        // SAFETY: each socket and room belongs to a queue pair that has been untouched since.
        unsafe { table.engine.transfer(Direction::In, &mut batch) };
        for Transfer { qp: id, bytes, outcome, .. } in batch.drain(..) {
            let moved = outcome.unwrap_or(Err(Errno::AGAIN));
            self.on_read(table, id, Room::buffered(bytes), moved, cq);
        }
        self.batch = batch;
    }

    #[inline(always)]
    fn room(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        placement: &dyn Placement,
        cq: &mut CompletionQueue,
    ) -> Option<Room> {
        let qp = &mut table.qps[id];
        let room = qp.inbox.room(&mut table.pool, place_for(placement, qp.peer));
        room.map_err(|error| self.on_no_buffer(table, id, error, cq)).ok()
    }

    #[cold]
    #[inline(never)]
    fn on_no_buffer(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        error: Error,
        cq: &mut CompletionQueue,
    ) {
        self.end_input(table, id, Failure::new(Cause::LocalFault, error.to_string()), cq);
    }

    /// Reads one socket outside a batch. `true` if that brought bytes.
    #[inline(always)]
    fn read(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        room: Room,
        cq: &mut CompletionQueue,
    ) -> bool {
        let Some(stream) = &table.qps[id].stream else { return false };
        // SAFETY: the queue pair's inbox has just given this room out.
        let moved = unsafe { socket::read(stream.as_fd(), room) };
        self.on_read(table, id, room, moved, cq);
        moved.is_ok_and(|len| len > 0)
    }

    #[inline(always)]
    fn on_read(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        room: Room,
        moved: Moved,
        cq: &mut CompletionQueue,
    ) {
        let qp = &mut table.qps[id];
        match moved {
            Ok(len @ 1..) => {
                qp.has_more = qp.inbox.filled(room, len);
                qp.heard = true;
                qp.quick_ack.note_read();
                qp.gathering.interrupt();
                qp.input = Input::Buffered;
                self.turns.push_back(id);
                self.hit(table, id);
            }
            Err(Errno::AGAIN) if qp.fault.is_none() => {
                qp.has_more = false;
                await_bytes(table, id);
                self.miss(table, id);
            }
            _ => self.on_stream_end(table, id, moved.err(), cq),
        }
    }

    /// Turns the end of a stream, or a socket's error, into the failure of its link.
    #[cold]
    #[inline(never)]
    fn on_stream_end(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        errno: Option<Errno>,
        cq: &mut CompletionQueue,
    ) {
        let ended = || Failure::new(Cause::Crashed, "its TCP stream ended without a goodbye");
        let failure = errno.map_or_else(ended, socket::failure_of);
        table.qps[id].input = Input::Over;
        table.fault(id, failure.clone());
        let first = table.qps[id].fault.clone().unwrap_or(failure);
        self.end_input(table, id, first, cq);
    }

    #[inline]
    fn hit(&mut self, table: &mut Table, id: QueuePairId) {
        let Some(hot) = self.hot.iter_mut().find(|hot| hot.id == id) else {
            return self.promote(table, id);
        };
        (hot.hits, hot.misses) = (hot.hits.saturating_add(1), 0);
        if hot.hits == HITS_TO_UNWATCH {
            set_polled(table, id, true);
        }
    }

    #[inline]
    fn miss(&mut self, table: &mut Table, id: QueuePairId) {
        let Some(index) = self.hot.iter().position(|hot| hot.id == id) else { return };
        self.hot[index].misses += 1;
        if self.hot[index].misses >= MISSES_TO_COOL {
            self.demote(table, index);
        }
    }

    #[cold]
    fn promote(&mut self, table: &mut Table, id: QueuePairId) {
        if self.hot.len() == MAX_HOT {
            match self.hot.iter().position(|hot| hot.misses >= MISSES_TO_YIELD) {
                Some(index) => self.demote(table, index),
                None => return,
            }
        }
        self.hot.push(Hot { id, hits: 0, misses: 0 });
    }

    #[cold]
    fn demote(&mut self, table: &mut Table, index: usize) {
        set_polled(table, self.hot.swap_remove(index).id, false);
    }

    /// Reports why a stream has ended, now that its last frame has been handed up.
    #[cold]
    fn end_input(
        &mut self,
        table: &mut Table,
        id: QueuePairId,
        failure: Failure,
        cq: &mut CompletionQueue,
    ) {
        let qp = &mut table.qps[id];
        if qp.ending {
            cq.push_back(Entry::Ended(qp.peer));
            return self.remove(table, id);
        }
        qp.input = Input::Over;
        if qp.output != Output::Parted {
            qp.output = Output::Over;
        }
        if failure.cause() == Cause::Crashed {
            // Wait for the lifeline. An eviction looks like a crash here, and is announced there.
            table.unexplained.push(id);
            self.hot.retain(|hot| hot.id != id);
            qp.blocked = false;
            return set_polled(table, id, true);
        }
        cq.push_back(Entry::Broken(qp.peer, failure));
    }
}

#[inline]
fn place_for(placement: &dyn Placement, peer: Peer) -> impl Fn(&Head) -> Option<*mut u8> {
    move |head| placement.place(peer, head.kind, &head.header, head.len)
}

/// Queues the socket for another read, if more bytes or the end of the stream are expected.
#[inline]
fn await_bytes(table: &mut Table, id: QueuePairId) {
    let qp = &mut table.qps[id];
    qp.inbox.release(&mut table.pool);
    qp.input = Input::Quiet;
    if qp.has_more || qp.fault.is_some() {
        table.mark_readable(id);
    }
}

fn set_polled(table: &mut Table, id: QueuePairId, polled: bool) {
    table.qps[id].polled = polled;
    table.watch(id);
}
