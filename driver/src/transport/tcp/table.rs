//! All links, the engine that watches them, and the lists of those with something to do.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::ops::{Index, IndexMut};
use std::os::fd::AsFd;

use slab::Slab;

use super::buffer::Pool;
use super::engine::Engine;
use super::queue_pair::{Input, Link, Output};
use super::socket;
use crate::os::poller::Readiness;
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Cause, Error, Failure, Peer};

#[derive(Default)]
pub(super) struct Links(Slab<Link>);

impl Links {
    pub fn get_mut(&mut self, id: QueuePairId) -> Option<&mut Link> {
        self.0.get_mut(id as usize)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Index<QueuePairId> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, id: QueuePairId) -> &Link {
        &self.0[id as usize]
    }
}

impl IndexMut<QueuePairId> for Links {
    #[inline]
    fn index_mut(&mut self, id: QueuePairId) -> &mut Link {
        &mut self.0[id as usize]
    }
}

pub(super) struct Table {
    pub links: Links,
    pub engine: Engine,
    pub pool: Pool,
    /// The links whose input is `Readable`, oldest first.
    pub readable: VecDeque<QueuePairId>,
    /// The links that are `dirty`.
    pub dirty: Vec<QueuePairId>,
    /// Links whose stream has just ended without a goodbye, for the vigil to take over.
    pub doubted: Vec<QueuePairId>,
    ready: Vec<(QueuePairId, Readiness)>,
    serial: u32,
}

impl Table {
    pub fn new(engine: Engine, pool: Pool) -> Self {
        let (links, readable, dirty, doubted, ready) = Default::default();
        Self { links, engine, pool, readable, dirty, doubted, ready, serial: 0 }
    }

    pub fn insert(&mut self, peer: Peer) -> QueuePairId {
        self.serial = self.serial.wrapping_add(1);
        self.links.0.insert(Link::new(peer, self.serial)) as QueuePairId
    }

    pub fn remove(&mut self, id: QueuePairId) {
        let Some(link) = self.links.0.try_remove(id as usize) else { return };
        if let Some(stream) = &link.stream {
            // A copy in a forked child would keep the socket in the set. Leaving it cannot fail.
            let _ = self.engine.watch(stream.as_fd(), id, link.watched, Readiness::empty());
        }
        link.shut_down(Shutdown::Both);
        self.readable.retain(|&other| other != id);
        self.dirty.retain(|&other| other != id);
    }

    pub fn mark_readable(&mut self, id: QueuePairId) {
        let link = &mut self.links[id];
        if link.input == Input::Quiet {
            link.input = Input::Readable;
            self.readable.push_back(id);
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, id: QueuePairId) {
        if !std::mem::replace(&mut self.links[id].dirty, true) {
            self.dirty.push(id);
        }
    }

    /// Stops writing to a link whose stream is dead. What had arrived is still read, and it may
    /// end in a goodbye, so the verdict is left to the reader.
    #[cold]
    pub fn fault(&mut self, id: QueuePairId, failure: Failure) {
        let link = &mut self.links[id];
        let parting = link.has_said_goodbye() && failure.cause() == Cause::Crashed;
        // A peer that has read the goodbye closes its end without one of its own.
        let parted = || Failure::new(Cause::Departed, "this endpoint closed the link");
        link.fault.get_or_insert_with(|| if parting { parted() } else { failure });
        if link.output != Output::Parted {
            link.output = Output::Over;
        }
        self.mark_readable(id);
    }

    #[cold]
    pub fn local_fault(&mut self, id: QueuePairId, error: &Error) {
        self.fault(id, Failure::new(Cause::LocalFault, error.to_string()));
    }

    /// Brings a link's watch into line with its state.
    pub fn watch(&mut self, id: QueuePairId) {
        let link = &mut self.links[id];
        let Some(stream) = &link.stream else { return };
        let wanted = link.wanted_readiness();
        match self.engine.watch(stream.as_fd(), id, link.watched, wanted) {
            Ok(()) => link.watched = wanted,
            Err(errno) => self.fault(id, socket::failure_of(errno)),
        }
    }

    /// Lists the links whose sockets are ready.
    pub fn collect(&mut self) {
        self.engine.collect(&mut self.ready);
        for index in 0..self.ready.len() {
            let (id, ready) = self.ready[index];
            if ready.contains(Readiness::OUT) && std::mem::take(&mut self.links[id].blocked) {
                self.mark_dirty(id);
            }
            if ready.contains(Readiness::IN) {
                self.mark_readable(id);
            }
        }
        self.ready.clear();
    }
}
