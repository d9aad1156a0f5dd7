//! The table of known peers and the state of the link to each.

use std::hash::BuildHasher;
use std::num::NonZeroU32;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::queue::queue_pair::Route;
use crate::types::{Address, EndpointId, Failure, LinkInfo, Peer};

/// The state of a link, which only ever moves down this list.
#[derive(Clone, Debug)]
pub(crate) enum State {
    Idle,
    Dialing,
    Up(Route),
    /// The link takes no more work, but messages that had arrived are still being handed up.
    Ending(Route, Failure),
    Ended(Failure),
}

/// A peer, and the link to it.
pub(crate) struct Link {
    generation: NonZeroU32,
    pub address: Address,
    pub state: State,
    /// Known from when the link comes up until it has ended.
    pub info: Option<Box<LinkInfo>>,
    /// A copy from `info`, for the send path.
    pub max_payload_bytes: u32,
}

#[derive(Default)]
pub(crate) struct Peers {
    links: Vec<Link>,
    free: Vec<u32>,
    /// Indexes into `links`, hashed by the peer's id. A map would store every id a second time.
    by_id: HashTable<u32>,
    /// Endpoints that get no link, whether or not they are known peers.
    barred: FxHashSet<EndpointId>,
}

fn hash(id: &EndpointId) -> u64 {
    FxBuildHasher.hash_one(id)
}

impl Peers {
    /// The peer at `address`, which is added if it is new.
    pub fn add(&mut self, address: &Address) -> Peer {
        if let Some(known) = self.find(&address.id) {
            return known;
        }
        let mut address = address.clone();
        // The ranks of one host are added in a row, and can share one list of IP addresses.
        if let Some(last) = self.links.last().filter(|last| last.address.ips == address.ips) {
            address.ips = last.address.ips.clone();
        }
        let id = address.id;
        let generation = NonZeroU32::MIN;
        let mut link =
            Link { generation, address, state: State::Idle, info: None, max_payload_bytes: 0 };
        let index = self.free.pop().unwrap_or(self.links.len() as u32);
        match self.links.get_mut(index as usize) {
            Some(vacant) => {
                link.generation = vacant.generation;
                *vacant = link;
            }
            None => self.links.push(link),
        }
        self.by_id.insert_unique(hash(&id), index, |&at| hash(&self.links[at as usize].address.id));
        self.handle(index)
    }

    pub fn reserve(&mut self, more: usize) {
        self.links.reserve_exact(more);
        self.by_id.reserve(more, |&at| hash(&self.links[at as usize].address.id));
    }

    pub fn bar(&mut self, id: EndpointId) {
        self.barred.insert(id);
    }

    pub fn lift_bars(&mut self) {
        self.barred = FxHashSet::default();
    }

    pub fn is_barred(&self, id: &EndpointId) -> bool {
        self.barred.contains(id)
    }

    pub fn find(&self, id: &EndpointId) -> Option<Peer> {
        let index = self.by_id.find(hash(id), |&at| self.links[at as usize].address.id == *id)?;
        Some(self.handle(*index))
    }

    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&Link> {
        self.links.get(peer.index()).filter(|link| link.generation == peer.generation())
    }

    /// The route to a peer whose link is up.
    #[inline(always)]
    pub fn route(&self, peer: Peer) -> Option<Route> {
        self.route_and_limit(peer).map(|(route, _)| route)
    }

    /// As [`Peers::route`], with the largest payload that the link takes.
    #[inline(always)]
    pub fn route_and_limit(&self, peer: Peer) -> Option<(Route, usize)> {
        let link = self.get(peer)?;
        let State::Up(route) = link.state else { return None };
        Some((route, link.max_payload_bytes as usize))
    }

    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut Link> {
        self.links.get_mut(peer.index()).filter(|link| link.generation == peer.generation())
    }

    pub fn remove(&mut self, peer: Peer) {
        let Some(link) = self.get_mut(peer) else { return };
        link.generation = link.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        let id = link.address.id;
        if let Ok(listed) = self.by_id.find_entry(hash(&id), |&at| at == (peer.index() as u32)) {
            listed.remove();
        }
        self.free.push(peer.index() as u32);
    }

    pub fn all(&self) -> Vec<Peer> {
        let mut indexes: Vec<u32> = self.by_id.iter().copied().collect();
        indexes.sort_unstable();
        indexes.into_iter().map(|index| self.handle(index)).collect()
    }

    fn handle(&self, index: u32) -> Peer {
        Peer::new(index, self.links[index as usize].generation)
    }
}
