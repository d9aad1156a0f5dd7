//! All links, the engine that watches them, and the lists of those with something to do.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::ops::{Index, IndexMut};
use std::os::fd::AsFd;

use slab::Slab;

use super::buffer::Pool;
use super::engine::{Engine, WatchKey};
use super::link::{Input, Link, Output};
use super::socket;
use crate::backend::LinkId;
use crate::error::{Cause, Error, Failure};
use crate::os::poller::Readiness;
use crate::peer::Peer;

#[derive(Default)]
pub(super) struct Links(Slab<Link>);

impl Links {
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.0.get_mut(id as usize)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Index<LinkId> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, id: LinkId) -> &Link {
        &self.0[id as usize]
    }
}

impl IndexMut<LinkId> for Links {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.0[id as usize]
    }
}

pub(super) struct Table {
    pub links: Links,
    pub engine: Engine,
    pub pool: Pool,
    /// The links whose input is `Readable`, oldest first.
    pub readable: VecDeque<LinkId>,
    /// The links that are `dirty`.
    pub dirty: Vec<LinkId>,
    /// Links that may need a watch. These are set up together, and after what is more urgent.
    pub unwatched: Vec<LinkId>,
    serial: u32,
}

impl Table {
    pub fn new(engine: Engine, pool: Pool) -> Self {
        let (links, readable, dirty, unwatched) = Default::default();
        Self { links, engine, pool, readable, dirty, unwatched, serial: 0 }
    }

    pub fn insert(&mut self, peer: Peer) -> LinkId {
        self.serial = self.serial.wrapping_add(1);
        self.links.0.insert(Link::new(peer, self.serial)) as LinkId
    }

    pub fn remove(&mut self, id: LinkId) {
        let Some(link) = self.links.0.try_remove(id as usize) else { return };
        if let Some(stream) = &link.stream {
            self.engine.forget(stream.as_fd());
        }
        link.shut_down(Shutdown::Both);
        self.readable.retain(|&other| other != id);
        self.dirty.retain(|&other| other != id);
        self.unwatched.retain(|&other| other != id);
    }

    pub fn mark_readable(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if link.input == Input::Quiet {
            link.input = Input::Readable;
            self.readable.push_back(id);
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, id: LinkId) {
        if !std::mem::replace(&mut self.links[id].dirty, true) {
            self.dirty.push(id);
        }
    }

    /// Stops writing to a link whose stream is dead. What had arrived is still read, and it may
    /// end in a goodbye, so the verdict is left to the reader.
    #[cold]
    pub fn fault(&mut self, id: LinkId, failure: Failure) {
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
    pub fn local_fault(&mut self, id: LinkId, error: &Error) {
        self.fault(id, Failure::new(Cause::LocalFault, error.to_string()));
    }

    /// Sets up the watches that are due, and lists the links whose watches have fired. Before a
    /// sleep, hot links are watched too.
    #[inline]
    pub fn tend(&mut self, occasion: Occasion) {
        loop {
            while let Some(id) = self.unwatched.pop() {
                self.watch(id, occasion);
            }
            self.engine.collect(occasion != Occasion::Poll);
            if !self.engine.fired.is_empty() {
                self.sort_fired();
            }
            if self.engine.close_if_spoilt() {
                self.reopen();
            }
            if self.unwatched.is_empty() {
                return;
            }
        }
    }

    fn watch(&mut self, id: LinkId, occasion: Occasion) {
        let link = &mut self.links[id];
        let Some(stream) = &link.stream else { return };
        let mut wanted = Readiness::empty();
        let polled = link.hot && occasion != Occasion::Sleep;
        wanted.set(Readiness::IN, link.input == Input::Quiet && !polled);
        wanted.set(Readiness::OUT, link.blocked && link.output != Output::Over);
        if link.watched.contains(wanted) {
            return;
        }
        let key = WatchKey::new(id, link.serial);
        match self.engine.watch(stream.as_fd(), key, link.watched, wanted) {
            Ok(()) => link.watched |= wanted,
            Err(errno) => self.fault(id, socket::failure_of(errno)),
        }
    }

    fn sort_fired(&mut self) {
        let mut all = std::mem::take(&mut self.engine.fired);
        for fired in all.drain(..) {
            let id = fired.key.link();
            let current = |link: &&mut Link| WatchKey::new(id, link.serial) == fired.key;
            let Some(link) = self.links.get_mut(id).filter(current) else { continue };
            let unanswered = link.watched & (fired.spent - fired.ready);
            link.watched -= fired.spent;
            if fired.ready.contains(Readiness::OUT) && std::mem::take(&mut link.blocked) {
                self.mark_dirty(id);
            }
            if fired.ready.contains(Readiness::IN) {
                self.mark_readable(id);
            }
            if !unanswered.is_empty() {
                self.unwatched.push(id);
            }
        }
        self.engine.fired = all;
    }

    #[cold]
    fn reopen(&mut self) {
        let opened = self.engine.open();
        let attached = self.links.0.iter().filter(|(_, link)| link.stream.is_some());
        for id in attached.map(|(id, _)| id as LinkId).collect::<Vec<_>>() {
            self.links[id].watched = Readiness::empty();
            match &opened {
                Ok(()) => self.unwatched.push(id),
                Err(error) => self.local_fault(id, error),
            }
        }
    }
}

/// Why the engine is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Poll,
    /// Its descriptor is ready.
    Wakeup,
    Sleep,
}
