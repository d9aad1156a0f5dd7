//! An ordered set of processes.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use crate::types::ProcessId;

/// The processes of a group, by rank. Communicators of the same group share one list.
#[derive(Debug)]
pub struct Members {
    by_rank: Box<[ProcessId]>,
    /// The ranks of the members whose rank is not their index.
    ranks: OnceLock<FxHashMap<ProcessId, u32>>,
}

impl Members {
    /// A group of these processes, in this order.
    pub fn new(by_rank: impl Into<Box<[ProcessId]>>) -> Self {
        Self { by_rank: by_rank.into(), ranks: OnceLock::new() }
    }

    pub fn rank_of(&self, process: ProcessId) -> Option<u32> {
        // The job's processes are numbered by rank, so the world needs no map.
        if self.by_rank.get(process.index()) == Some(&process) {
            return Some(process.index() as u32);
        }
        let is_moved = |&(member, rank): &(ProcessId, u32)| member.index() != rank as usize;
        let map = || self.by_rank.iter().copied().zip(0..).filter(is_moved).collect();
        self.ranks.get_or_init(map).get(&process).copied()
    }
}

impl std::ops::Deref for Members {
    type Target = [ProcessId];

    fn deref(&self) -> &[ProcessId] {
        &self.by_rank
    }
}
