//! Every process that this endpoint knows of: how to reach it, and whether it still lives.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;
use tautline_driver::{Address, Failure, Peer};

use super::{Counters, Link, Note};

/// One incarnation of a process. The job's first incarnations have their rank as index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId {
    index: u32,
    generation: NonZeroU32,
}

impl ProcessId {
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

pub(crate) struct Process {
    generation: NonZeroU32,
    /// `None` for this endpoint itself, a rank that ended before it joined, and a guest that has
    /// ended.
    pub peer: Option<Peer>,
    /// Set once its last message has been handled.
    pub failure: Option<Failure>,
    pub link: Option<Box<Link>>,
    /// Whether it is from outside the job or has been dismissed from it, and so is forgotten once
    /// nothing needs it.
    pub is_guest: bool,
}

impl Process {
    fn new(generation: NonZeroU32, peer: Option<Peer>) -> Self {
        Self { generation, peer, failure: None, link: None, is_guest: false }
    }
}

pub(crate) struct Processes {
    table: Vec<Process>,
    vacant: Vec<u32>,
    /// By the driver's index for a peer.
    by_peer: Vec<Option<ProcessId>>,
    /// This endpoint.
    pub me: ProcessId,
    /// Links that have something to send, or that have yet to be made.
    pub stirred: Vec<ProcessId>,
    /// Where the guests were that the driver has forgotten.
    pub last_addresses: FxHashMap<ProcessId, Address>,
    /// The counters of processes without a link, which most never have.
    loose_counters: FxHashMap<ProcessId, Counters>,
}

impl Processes {
    pub fn new(my_rank: u32, size: usize) -> Self {
        Self {
            table: Vec::with_capacity(size),
            vacant: Vec::new(),
            by_peer: Vec::with_capacity(size),
            me: ProcessId { index: my_rank, generation: NonZeroU32::MIN },
            stirred: Vec::new(),
            last_addresses: FxHashMap::default(),
            loose_counters: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, peer: Option<Peer>) -> ProcessId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(Process::new(NonZeroU32::MIN, None));
            self.table.len() as u32 - 1
        });
        let id = ProcessId { index, generation: self.table[index as usize].generation };
        self[id] = Process::new(id.generation, peer);
        if let Some(peer) = peer {
            self.by_peer.resize(self.by_peer.len().max(peer.index() + 1), None);
            self.by_peer[peer.index()] = Some(id);
        }
        id
    }

    /// The process that is this peer. One that is new here is from outside the job.
    pub fn meet(&mut self, peer: Peer) -> ProcessId {
        self.of_peer(peer).unwrap_or_else(|| self.add_guest(Some(peer)))
    }

    pub fn add_guest(&mut self, peer: Option<Peer>) -> ProcessId {
        let id = self.add(peer);
        self[id].is_guest = true;
        id
    }

    /// Takes a guest's peer from it, for the driver to remove. Should that endpoint connect again,
    /// it is another process here.
    pub fn detach_guest(&mut self, id: ProcessId) -> Option<Peer> {
        let process = &mut self[id];
        let peer = process.peer.take_if(|_| process.is_guest)?;
        self.by_peer[peer.index()] = None;
        Some(peer)
    }

    /// Frees the entry of a detached guest that has ended and is in no communicator. Its id then
    /// equals no other, and nothing can be queued for it.
    pub fn remove(&mut self, id: ProcessId) {
        let failure = self[id].failure.take();
        let generation = id.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        self[id] = Process { failure, ..Process::new(generation, None) };
        self.stirred.retain(|&other| other != id);
        self.last_addresses.remove(&id);
        self.loose_counters.remove(&id);
        self.vacant.push(id.index);
    }

    /// A process, unless it has been removed.
    pub fn get(&self, id: ProcessId) -> Option<&Process> {
        self.table.get(id.index()).filter(|process| process.generation == id.generation)
    }

    #[inline]
    pub fn of_peer(&self, peer: Peer) -> Option<ProcessId> {
        *self.by_peer.get(peer.index())?
    }

    /// The link to a live process, if it has been talked to.
    #[inline]
    pub fn link(&mut self, id: ProcessId) -> Option<&mut Link> {
        self[id].link.as_deref_mut()
    }

    /// As [`Processes::link`], with the driver's name for the process, which is not this one.
    #[inline(always)]
    pub fn neighbour(&mut self, id: ProcessId) -> Option<(Peer, &mut Link)> {
        let process = &mut self[id];
        Some((process.peer?, process.link.as_deref_mut()?))
    }

    /// The link to a process, for queueing something on it; `None` if the process has failed.
    /// This is also what gets a link made, so that the process's death is noticed.
    #[inline(never)]
    pub fn stir(&mut self, id: ProcessId) -> Option<&mut Link> {
        let process = &mut self.table[id.index()];
        if process.failure.is_some() || process.generation != id.generation {
            return None;
        }
        let link = process.link.get_or_insert_default();
        if !std::mem::replace(&mut link.stirred, true) {
            self.stirred.push(id);
        }
        Some(link)
    }

    /// Takes a failed process's link away, keeping its counters.
    pub fn take_link(&mut self, id: ProcessId) -> Option<Box<Link>> {
        let link = self[id].link.take()?;
        self.loose_counters.insert(id, link.counters);
        Some(link)
    }

    pub fn counters(&self, id: ProcessId) -> Counters {
        match &self[id].link {
            Some(link) => Counters { unexpected_bytes: link.budget.held() as u64, ..link.counters },
            None => self.loose_counters.get(&id).copied().unwrap_or_default(),
        }
    }

    pub fn counters_mut(&mut self, id: ProcessId) -> &mut Counters {
        match &mut self.table[id.index()].link {
            Some(link) => &mut link.counters,
            None => self.loose_counters.entry(id).or_default(),
        }
    }

    /// Makes sure that a process's death would be noticed.
    #[inline]
    pub fn watch(&mut self, id: ProcessId) {
        if self[id].link.is_none() {
            self.stir(id);
        }
    }

    /// Queues a note, unless the process has failed.
    pub fn note(&mut self, to: ProcessId, note: Note) {
        if let Some(link) = self.stir(to) {
            link.queue_note(note);
        }
    }

    /// Gives a process its budget back for a message that has been matched or dropped.
    #[inline(always)]
    pub fn release_budget(&mut self, id: ProcessId, len: usize) {
        if self.link(id).is_some_and(|link| link.budget.release(len)) {
            self.stir(id);
        }
    }

    /// Every entry. A vacant one looks like a process that has failed.
    pub fn iter(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        let id = |index, process: &Process| ProcessId { index, generation: process.generation };
        (0..).zip(&self.table).map(move |(index, process)| (id(index, process), process))
    }
}

/// For a process that cannot have been removed: a member of a communicator, or the source of the
/// frame or news at hand.
impl std::ops::Index<ProcessId> for Processes {
    type Output = Process;

    #[inline]
    fn index(&self, id: ProcessId) -> &Process {
        debug_assert!(self.get(id).is_some(), "{id:?} has been removed");
        &self.table[id.index()]
    }
}

impl std::ops::IndexMut<ProcessId> for Processes {
    #[inline]
    fn index_mut(&mut self, id: ProcessId) -> &mut Process {
        debug_assert!(self.get(id).is_some(), "{id:?} has been removed");
        &mut self.table[id.index()]
    }
}
