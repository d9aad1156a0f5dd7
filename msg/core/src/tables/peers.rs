//! Every process that this endpoint knows of: how to reach it, and whether it still lives.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;
use tautline_driver::{Address, Failure, Peer};

use super::link::Link;
use crate::types::*;

struct Process {
    generation: NonZeroU32,
    /// `None` for this endpoint, a rank that ended before it joined, and a detached process.
    peer: Option<Peer>,
    /// Set once the process's last message has been handled.
    failure: Option<Failure>,
    link: Option<Box<Link>>,
    is_external: bool,
}

impl Process {
    fn new(generation: NonZeroU32, peer: Option<Peer>) -> Self {
        Self { generation, peer, failure: None, link: None, is_external: false }
    }
}

/// The table of processes.
///
/// An *external* process is from outside the job or has been dismissed from it, and is forgotten
/// once nothing needs it. Unless a method says otherwise, its id must not have been forgotten: a
/// member of a communicator never is, nor is the source of the frame or event at hand.
pub struct Peers {
    table: Vec<Process>,
    vacant: Vec<u32>,
    /// By the driver's index for a peer.
    by_peer: Vec<Option<ProcessId>>,
    me: ProcessId,
    /// The processes whose links have something to send, or have yet to be made.
    ready: Vec<ProcessId>,
    /// The addresses of detached processes, which the driver has forgotten.
    last_addresses: FxHashMap<ProcessId, Address>,
    /// The counters of processes without a link. Most never have any.
    unlinked_counters: FxHashMap<ProcessId, Counters>,
}

impl Peers {
    pub(crate) fn new(my_rank: u32, size: usize) -> Self {
        let (vacant, ready, last_addresses, unlinked_counters) = Default::default();
        let (table, by_peer) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let me = ProcessId { index: my_rank, generation: NonZeroU32::MIN };
        Self { table, vacant, by_peer, me, ready, last_addresses, unlinked_counters }
    }

    /// This endpoint.
    pub fn me(&self) -> ProcessId {
        self.me
    }

    /// Whether a process is still known. This takes any id.
    #[inline]
    pub fn exists(&self, id: ProcessId) -> bool {
        self.table.get(id.index()).is_some_and(|process| process.generation == id.generation)
    }

    /// Whether a process is known and has not ended. This takes any id.
    #[inline]
    pub fn is_alive(&self, id: ProcessId) -> bool {
        self.exists(id) && self.failure(id).is_none()
    }

    /// Whether a process is known and external. This takes any id.
    pub fn is_external(&self, id: ProcessId) -> bool {
        self.exists(id) && self.entry(id).is_external
    }

    /// How a process has ended, if it has.
    #[inline]
    pub fn failure(&self, id: ProcessId) -> Option<&Failure> {
        self.entry(id).failure.as_ref()
    }

    /// The driver's name for a process. This endpoint has none, nor has a detached process.
    #[inline]
    pub fn driver_peer(&self, id: ProcessId) -> Option<Peer> {
        self.entry(id).peer
    }

    /// Whether the link to a live process is up.
    #[inline]
    pub fn is_linked(&self, id: ProcessId) -> bool {
        self.link(id).is_some_and(|link| link.is_up)
    }

    /// Whether control frames wait for the link to a process, or for credit on it.
    pub fn has_queued_frames(&self, id: ProcessId) -> bool {
        self.link(id).is_some_and(|link| !link.control_frames.is_empty())
    }

    /// The headers of those frames, or `None` if there is no link. This takes any id.
    pub fn queued_frames(&self, id: ProcessId) -> Option<impl Iterator<Item = FrameHeader>> {
        Some(self.exists(id).then(|| self.link(id))??.control_frames.iter().map(|it| it.header))
    }

    /// The longest message that goes to a process eagerly, if it has been talked to.
    pub fn eager_limit_bytes(&self, id: ProcessId) -> Option<usize> {
        self.link(id).map(|link| link.terms.eager_limit_bytes)
    }

    /// What has passed between this endpoint and a process.
    pub fn counters(&self, id: ProcessId) -> Counters {
        match self.link(id) {
            Some(link) => Counters { unexpected_bytes: link.budget.held() as u64, ..link.counters },
            None => self.unlinked_counters.get(&id).copied().unwrap_or_default(),
        }
    }

    /// The id of every entry. A vacant entry looks like a process that has ended.
    pub fn ids(&self) -> impl Iterator<Item = ProcessId> {
        let id = |(index, it): (u32, &Process)| ProcessId { index, generation: it.generation };
        (0..).zip(&self.table).map(id)
    }

    #[inline]
    fn entry(&self, id: ProcessId) -> &Process {
        debug_assert!(self.exists(id), "{id:?} has been forgotten");
        &self.table[id.index()]
    }

    #[inline]
    fn entry_mut(&mut self, id: ProcessId) -> &mut Process {
        debug_assert!(self.exists(id), "{id:?} has been forgotten");
        &mut self.table[id.index()]
    }

    pub(crate) fn add(&mut self, peer: Option<Peer>) -> ProcessId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(Process::new(NonZeroU32::MIN, None));
            self.table.len() as u32 - 1
        });
        let id = ProcessId { index, generation: self.table[index as usize].generation };
        *self.entry_mut(id) = Process::new(id.generation, peer);
        if let Some(peer) = peer {
            self.by_peer.resize(self.by_peer.len().max(peer.index() + 1), None);
            self.by_peer[peer.index()] = Some(id);
        }
        id
    }

    /// Adds a process that has ended already, and that no link leads to.
    pub(crate) fn add_ended(&mut self, failure: Failure) -> ProcessId {
        let id = self.add(None);
        self.set_failure(id, failure);
        id
    }

    /// The process that is this peer. A peer that is new here is external.
    pub(crate) fn meet(&mut self, peer: Peer) -> ProcessId {
        self.of_peer(peer).unwrap_or_else(|| {
            let id = self.add(Some(peer));
            self.set_external(id, true);
            id
        })
    }

    /// The process that the driver knows by this name.
    #[inline]
    pub fn of_peer(&self, peer: Peer) -> Option<ProcessId> {
        *self.by_peer.get(peer.index())?
    }

    pub(crate) fn set_external(&mut self, id: ProcessId, is_external: bool) {
        self.entry_mut(id).is_external = is_external;
    }

    pub(crate) fn set_failure(&mut self, id: ProcessId, failure: Failure) {
        self.entry_mut(id).failure = Some(failure);
    }

    /// Takes the driver's name from a process. If that endpoint connects again, it is a new process.
    pub(crate) fn detach(&mut self, id: ProcessId, address: Option<Address>) {
        if let Some(peer) = self.entry_mut(id).peer.take() {
            self.by_peer[peer.index()] = None;
            self.last_addresses.extend(Some(id).zip(address));
        }
    }

    pub(crate) fn last_address(&self, id: ProcessId) -> Option<&Address> {
        self.last_addresses.get(&id)
    }

    /// Frees the entry of a detached process that has ended and is in no communicator.
    pub(crate) fn forget(&mut self, id: ProcessId) {
        let generation = id.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        let entry = self.entry_mut(id);
        *entry = Process { failure: entry.failure.take(), ..Process::new(generation, None) };
        self.ready.retain(|&other| other != id);
        self.last_addresses.remove(&id);
        self.unlinked_counters.remove(&id);
        self.vacant.push(id.index);
    }

    /// The link to a live process, if it has been talked to.
    #[inline]
    pub(crate) fn link(&self, id: ProcessId) -> Option<&Link> {
        self.entry(id).link.as_deref()
    }

    #[inline]
    pub(crate) fn link_mut(&mut self, id: ProcessId) -> Option<&mut Link> {
        self.entry_mut(id).link.as_deref_mut()
    }

    /// Has progress serve the link to a process, and make the link if there is none. Returns the
    /// link for queueing on, unless the process has ended. This takes any id.
    #[inline(never)]
    pub(crate) fn mark_ready(&mut self, id: ProcessId) -> Option<&mut Link> {
        self.is_alive(id).then_some(())?;
        let link = self.table[id.index()].link.get_or_insert_default();
        if !std::mem::replace(&mut link.is_ready, true) {
            self.ready.push(id);
        }
        Some(link)
    }

    /// Whether any link has something to send, or has yet to be made.
    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(crate) fn pop_ready(&mut self) -> Option<ProcessId> {
        let id = self.ready.pop()?;
        self.link_mut(id).into_iter().for_each(|link| link.is_ready = false);
        Some(id)
    }

    /// Has a link made to a process, so that its death would be noticed.
    #[inline]
    pub(crate) fn watch(&mut self, id: ProcessId) {
        if self.link(id).is_none() {
            self.mark_ready(id);
        }
    }

    /// Queues a control frame. `false` if the process has ended or its link is to be cut.
    #[inline(always)]
    pub(crate) fn queue(&mut self, to: ProcessId, frame: ControlFrame) -> bool {
        self.mark_ready(to).is_some_and(|link| link.queue(frame))
    }

    /// Gives a process its eager budget back for a message that has been matched or dropped.
    #[inline(always)]
    pub(crate) fn release_budget(&mut self, id: ProcessId, len: usize) {
        let Some(link) = self.link_mut(id) else { return };
        link.budget.release(len);
        if link.budget.due().is_some() {
            self.mark_ready(id);
        }
    }

    /// Takes the link from a process that has ended, and keeps its counters.
    pub(crate) fn take_link(&mut self, id: ProcessId) -> Option<Box<Link>> {
        let link = self.entry_mut(id).link.take()?;
        self.unlinked_counters.insert(id, link.counters);
        Some(link)
    }

    pub(crate) fn counters_mut(&mut self, id: ProcessId) -> &mut Counters {
        match &mut self.table[id.index()].link {
            Some(link) => &mut link.counters,
            None => self.unlinked_counters.entry(id).or_default(),
        }
    }
}
