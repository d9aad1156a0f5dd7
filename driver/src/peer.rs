//! The table of known peers and the state of the link to each.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::address::{Address, EndpointId};
use crate::backend::Route;
use crate::error::Failure;
use crate::event::LinkInfo;

/// One incarnation of another endpoint. A handle is refused once its peer has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    index: u32,
    generation: u32,
}

impl Peer {
    /// A small number for indexing the caller's own tables. It is reused after removal.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    #[cfg(test)]
    pub(crate) fn numbered(index: u32) -> Self {
        Self { index, generation: 0 }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.index)
    }
}

/// A link only ever moves down this list.
#[derive(Clone, Debug)]
pub(crate) enum State {
    Idle,
    Dialing,
    Up(Route),
    /// Takes no more work, but messages that had arrived are still being handed up.
    Ending(Route, Failure),
    Ended(Failure),
}

pub(crate) struct Entry {
    generation: u32,
    pub address: Address,
    pub state: State,
    /// Known from when the link comes up until it has ended.
    pub info: Option<Box<LinkInfo>>,
    /// A copy from `info`, for the send path.
    pub max_payload_bytes: u32,
}

#[derive(Default)]
pub(crate) struct Peers {
    entries: Vec<Entry>,
    free: Vec<u32>,
    by_id: FxHashMap<EndpointId, u32>,
}

impl Peers {
    /// The peer at `address`, which is added if it is new.
    pub fn add(&mut self, address: &Address) -> Peer {
        if let Some(known) = self.find(&address.id) {
            return known;
        }
        let mut address = address.clone();
        // Ranks of one host come in runs, and can share one list.
        if let Some(last) = self.entries.last().filter(|last| last.address.ips == address.ips) {
            address.ips = last.address.ips.clone();
        }
        let id = address.id;
        let mut entry =
            Entry { generation: 0, address, state: State::Idle, info: None, max_payload_bytes: 0 };
        let index = self.free.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(index as usize) {
            Some(vacant) => {
                entry.generation = vacant.generation;
                *vacant = entry;
            }
            None => self.entries.push(entry),
        }
        self.by_id.insert(id, index);
        self.handle(index)
    }

    pub fn reserve(&mut self, more: usize) {
        self.entries.reserve_exact(more);
        self.by_id.reserve(more);
    }

    pub fn find(&self, id: &EndpointId) -> Option<Peer> {
        self.by_id.get(id).map(|&index| self.handle(index))
    }

    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&Entry> {
        self.entries.get(peer.index()).filter(|entry| entry.generation == peer.generation)
    }

    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut Entry> {
        self.entries.get_mut(peer.index()).filter(|entry| entry.generation == peer.generation)
    }

    pub fn remove(&mut self, peer: Peer) {
        let Some(entry) = self.get_mut(peer) else { return };
        entry.generation = entry.generation.wrapping_add(1);
        let id = entry.address.id;
        self.by_id.remove(&id);
        self.free.push(peer.index);
    }

    pub fn all(&self) -> Vec<Peer> {
        let mut indexes: Vec<u32> = self.by_id.values().copied().collect();
        indexes.sort_unstable();
        indexes.into_iter().map(|index| self.handle(index)).collect()
    }

    fn handle(&self, index: u32) -> Peer {
        Peer { index, generation: self.entries[index as usize].generation }
    }
}
