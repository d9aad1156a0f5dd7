//! All TCP queue pairs, the engine that watches them, and the lists of those that have work.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::ops::{Index, IndexMut};
use std::os::fd::AsFd;

use slab::Slab;

use super::buffer::Pool;
use super::engine::Engine;
use super::queue_pair::{Input, Output, QueuePair};
use super::socket;
use crate::os::poller::Readiness;
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Cause, Error, Failure, Peer};

#[derive(Default)]
pub(super) struct QueuePairs(Slab<QueuePair>);

impl QueuePairs {
    pub fn get_mut(&mut self, id: QueuePairId) -> Option<&mut QueuePair> {
        self.0.get_mut(id as usize)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Index<QueuePairId> for QueuePairs {
    type Output = QueuePair;

    #[inline]
    fn index(&self, id: QueuePairId) -> &QueuePair {
        &self.0[id as usize]
    }
}

impl IndexMut<QueuePairId> for QueuePairs {
    #[inline]
    fn index_mut(&mut self, id: QueuePairId) -> &mut QueuePair {
        &mut self.0[id as usize]
    }
}

pub(super) struct Table {
    pub qps: QueuePairs,
    pub engine: Engine,
    pub pool: Pool,
    /// The queue pairs whose input is `Readable`, oldest first.
    pub readable: VecDeque<QueuePairId>,
    /// The queue pairs that have output to flush.
    pub dirty: Vec<QueuePairId>,
    /// Queue pairs whose stream has just ended without a goodbye. The close timer takes them over.
    pub unexplained: Vec<QueuePairId>,
    ready: Vec<(QueuePairId, Readiness)>,
    serial: u32,
}

impl Table {
    pub fn new(engine: Engine, pool: Pool) -> Self {
        let (qps, readable, dirty, unexplained, ready) = Default::default();
        Self { qps, engine, pool, readable, dirty, unexplained, ready, serial: 0 }
    }

    pub fn insert(&mut self, peer: Peer) -> QueuePairId {
        self.serial = self.serial.wrapping_add(1);
        self.qps.0.insert(QueuePair::new(peer, self.serial)) as QueuePairId
    }

    pub fn remove(&mut self, id: QueuePairId) {
        let Some(qp) = self.qps.0.try_remove(id as usize) else { return };
        if let Some(stream) = &qp.stream {
            // Remove the watch by hand, since a forked child's copy would keep the socket in the
            // set. Removing cannot fail.
            let _ = self.engine.watch(stream.as_fd(), id, qp.watched, Readiness::empty());
        }
        qp.shut_down(Shutdown::Both);
        self.readable.retain(|&other| other != id);
        self.dirty.retain(|&other| other != id);
    }

    pub fn mark_readable(&mut self, id: QueuePairId) {
        let qp = &mut self.qps[id];
        if qp.input == Input::Quiet {
            qp.input = Input::Readable;
            self.readable.push_back(id);
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, id: QueuePairId) {
        if !std::mem::replace(&mut self.qps[id].dirty, true) {
            self.dirty.push(id);
        }
    }

    /// Stops writing to a dead stream. The reader reports the failure later, because the bytes that
    /// have arrived may end in a goodbye.
    #[cold]
    pub fn fault(&mut self, id: QueuePairId, failure: Failure) {
        let qp = &mut self.qps[id];
        let parting = qp.has_said_goodbye() && failure.cause() == Cause::Crashed;
        // A peer that has read the goodbye closes its end without one of its own.
        let parted = || Failure::new(Cause::Departed, "this endpoint closed the link");
        qp.fault.get_or_insert_with(|| if parting { parted() } else { failure });
        if qp.output != Output::Parted {
            qp.output = Output::Over;
        }
        self.mark_readable(id);
    }

    #[cold]
    pub fn local_fault(&mut self, id: QueuePairId, error: &Error) {
        self.fault(id, Failure::new(Cause::LocalFault, error.to_string()));
    }

    /// Makes the engine watch a socket for what its queue pair needs.
    pub fn watch(&mut self, id: QueuePairId) {
        let qp = &mut self.qps[id];
        let Some(stream) = &qp.stream else { return };
        let wanted = qp.wanted_readiness();
        match self.engine.watch(stream.as_fd(), id, qp.watched, wanted) {
            Ok(()) => qp.watched = wanted,
            Err(errno) => self.fault(id, socket::failure_of(errno)),
        }
    }

    /// Asks the engine for ready sockets, and marks their queue pairs as readable or dirty.
    pub fn collect(&mut self) {
        self.engine.collect(&mut self.ready);
        for index in 0..self.ready.len() {
            let (id, ready) = self.ready[index];
            if ready.contains(Readiness::OUT) && std::mem::take(&mut self.qps[id].blocked) {
                self.mark_dirty(id);
            }
            if ready.contains(Readiness::IN) {
                self.mark_readable(id);
            }
        }
        self.ready.clear();
    }
}
