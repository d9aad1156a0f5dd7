//! Every process that this endpoint knows of: how to reach it, and whether it still lives.

use tautline_driver::{Failure, Peer};

use super::{Link, Note};

/// One incarnation of a process. The job's first incarnations have their rank as index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProcessId {
    index: u32,
    generation: u32,
}

impl ProcessId {
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

pub(crate) struct Process {
    generation: u32,
    /// `None` for this endpoint itself, and for a rank that ended before it joined.
    pub peer: Option<Peer>,
    /// Set once its last message has been handled.
    pub failure: Option<Failure>,
    pub link: Option<Box<Link>>,
}

pub(crate) struct Processes {
    table: Vec<Process>,
    /// By the driver's index for a peer.
    by_peer: Vec<Option<ProcessId>>,
    /// This endpoint.
    pub me: ProcessId,
    /// Links that have something to send, or that have yet to be made.
    pub stirred: Vec<ProcessId>,
}

impl Processes {
    pub fn new(my_rank: u32, size: usize) -> Self {
        Self {
            table: Vec::with_capacity(size),
            by_peer: Vec::with_capacity(size),
            me: ProcessId { index: my_rank, generation: 0 },
            stirred: Vec::new(),
        }
    }

    pub fn add(&mut self, peer: Option<Peer>) -> ProcessId {
        let id = ProcessId { index: self.table.len() as u32, generation: 0 };
        self.table.push(Process { generation: 0, peer, failure: None, link: None });
        if let Some(peer) = peer {
            self.by_peer.resize(self.by_peer.len().max(peer.index() + 1), None);
            self.by_peer[peer.index()] = Some(id);
        }
        id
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

    /// The link to a process, for queueing something on it; `None` if the process has failed.
    /// This is also what gets a link made, so that the process's death is noticed.
    #[inline]
    pub fn stir(&mut self, id: ProcessId) -> Option<&mut Link> {
        let process = &mut self.table[id.index()];
        if process.failure.is_some() {
            return None;
        }
        let link = process.link.get_or_insert_default();
        if !std::mem::replace(&mut link.stirred, true) {
            self.stirred.push(id);
        }
        Some(link)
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
            link.notes.push_back(note);
        }
    }

    /// Gives a process its budget back for a message that has been matched or dropped.
    #[inline]
    pub fn release_budget(&mut self, id: ProcessId, len: usize) {
        if self.link(id).is_some_and(|link| link.budget.release(len)) {
            self.stir(id);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        let id = |index, process: &Process| ProcessId { index, generation: process.generation };
        (0..).zip(&self.table).map(move |(index, process)| (id(index, process), process))
    }
}

impl std::ops::Index<ProcessId> for Processes {
    type Output = Process;

    #[inline]
    fn index(&self, id: ProcessId) -> &Process {
        &self.table[id.index()]
    }
}

impl std::ops::IndexMut<ProcessId> for Processes {
    #[inline]
    fn index_mut(&mut self, id: ProcessId) -> &mut Process {
        &mut self.table[id.index()]
    }
}
