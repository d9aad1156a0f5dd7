//! Which process holds each rank of the job, and what has become of it.

use std::collections::{BTreeMap, BTreeSet};

use super::fate::{Fate, is_orderly};
use super::ring;
use crate::types::ProcessId;

/// One incarnation of a rank of the job.
#[derive(Clone, Copy)]
pub struct Member {
    pub process: ProcessId,
    /// Its rank in the job.
    pub rank: u32,
    /// How many earlier processes held that rank.
    pub incarnation: u32,
    pub fate: Fate,
    /// Whether its failure has been made an event.
    is_reported: bool,
}

struct Holder {
    process: ProcessId,
    /// The version at which the rank last changed, or 0.
    version: u64,
}

/// The processes of the job. External processes are not among them.
#[derive(Default)]
pub struct Membership {
    my_rank: u32,
    /// By [`ProcessId::index`].
    members: Vec<Option<Member>>,
    /// By rank.
    holders: Vec<Holder>,
    /// By rank: the highest incarnation that has been dismissed.
    dismissed: BTreeMap<u32, u32>,
    /// The ranks whose holders are on this host.
    local: BTreeSet<u32>,
    /// Each rank that has ever changed, under the version of its last change.
    changes: BTreeMap<u64, u32>,
    version: u64,
}

impl Membership {
    pub(super) fn new(my_rank: u32, size: usize) -> Self {
        let (members, holders) = (Vec::with_capacity(size), Vec::with_capacity(size));
        Self { my_rank, members, holders, ..Self::default() }
    }

    pub fn size(&self) -> u32 {
        self.holders.len() as u32
    }

    /// The holder of this process's rank.
    pub fn me(&self) -> &Member {
        self.holder(self.my_rank)
    }

    /// The latest incarnation of a rank.
    pub fn holder(&self, rank: u32) -> &Member {
        self.member(self.holders[rank as usize].process).expect("every holder is a member")
    }

    /// What is known of a process, if it belongs to the job.
    pub fn member(&self, process: ProcessId) -> Option<&Member> {
        self.members.get(process.index())?.as_ref().filter(|member| member.process == process)
    }

    /// Whether the job has given a process up, although its last frames may still come in.
    pub fn has_given_up(&self, process: ProcessId) -> bool {
        let fate = self.member(process).map(|member| member.fate);
        matches!(fate, Some(Fate::Failed(cause)) if !is_orderly(cause))
    }

    fn member_mut(&mut self, process: ProcessId) -> Option<&mut Member> {
        self.members.get_mut(process.index())?.as_mut().filter(|member| member.process == process)
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.members.iter().flatten().map(|member| member.process)
    }

    /// The incarnations that no longer hold their rank, except those that the world names for ever.
    pub(super) fn superseded(&self) -> impl Iterator<Item = ProcessId> {
        let later = self.members[self.holders.len()..].iter().flatten();
        later.filter(|it| self.holders[it.rank as usize].process != it.process).map(|it| it.process)
    }

    /// Forgets a superseded incarnation, but for its number.
    pub(crate) fn dismiss(&mut self, process: ProcessId) {
        if let Some(Member { rank, incarnation, .. }) = self.members[process.index()].take() {
            let highest = self.dismissed.entry(rank).or_default();
            *highest = incarnation.max(*highest);
        }
    }

    /// Whether an unknown incarnation may have been a member once. It has then ended for certain.
    pub(super) fn has_dismissed(&self, rank: u32, incarnation: u32) -> bool {
        self.dismissed.get(&rank).is_some_and(|&highest| incarnation <= highest)
    }

    /// Adds a live incarnation, which does not hold its rank yet.
    pub(super) fn add(&mut self, process: ProcessId, rank: u32, incarnation: u32) {
        let is_reported = self.has_dismissed(rank, incarnation);
        self.members.resize(self.members.len().max(process.index() + 1), None);
        self.members[process.index()] =
            Some(Member { process, rank, incarnation, fate: Fate::Alive, is_reported });
    }

    /// Makes a member the holder of its rank. The first holders must come in rank order.
    pub(super) fn set_holder(&mut self, process: ProcessId, is_local: bool) {
        let Some(&Member { rank, incarnation, .. }) = self.member(process) else { return };
        match self.holders.get_mut(rank as usize) {
            Some(holder) => holder.process = process,
            None => self.holders.push(Holder { process, version: 0 }),
        }
        if is_local {
            self.local.insert(rank);
        } else {
            self.local.remove(&rank);
        }
        if incarnation > 0 {
            self.note_change(rank);
        }
    }

    /// Records a member's fate. `false` if the known fate stands.
    pub(super) fn set_fate(&mut self, process: ProcessId, fate: Fate) -> bool {
        let member = self.member_mut(process).filter(|member| fate.overrides(member.fate));
        let Some(Member { fate: known, rank, .. }) = member else { return false };
        *known = fate;
        let rank = *rank;
        if self.holders[rank as usize].process == process {
            self.note_change(rank);
        }
        true
    }

    /// Notes that a member's failure has been made an event. `false` if it had been already.
    pub(super) fn set_reported(&mut self, process: ProcessId) -> bool {
        self.member_mut(process).is_some_and(|it| !std::mem::replace(&mut it.is_reported, true))
    }

    fn note_change(&mut self, rank: u32) {
        self.version += 1;
        let earlier = std::mem::replace(&mut self.holders[rank as usize].version, self.version);
        self.changes.remove(&earlier);
        self.changes.insert(self.version, rank);
    }

    /// A number that grows with every change.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    /// The holders of the ranks that have changed after a version, in rank order.
    pub(super) fn changed_since(&self, version: u64) -> impl Iterator<Item = &Member> {
        let mut ranks = Vec::from_iter(self.changes.range(version + 1..).map(|(_, &rank)| rank));
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| self.holder(rank))
    }

    /// The live processes that this one should watch and gossip with. They are those at a distance
    /// of a power of two, the nearest in each direction, and the nearest on this host. A pidfd shows
    /// the death of the last kind even if a forked child keeps its sockets open.
    pub(super) fn to_watch(&self) -> Vec<ProcessId> {
        let (me, size) = (self.my_rank, self.size());
        let lives = |rank: &u32| !self.holder(*rank).fate.is_gone();
        let on_host = || self.local.range(me + 1..).chain(self.local.range(..me)).copied();
        let nearest = [
            ring::onwards(me, size).find(lives),
            ring::onwards(me, size).rfind(lives),
            on_host().find(lives),
            on_host().rfind(lives),
        ];
        let mut ranks = ring::chords(me, size);
        ranks.retain(lives);
        ranks.extend(nearest.into_iter().flatten());
        ranks.sort_unstable();
        ranks.dedup();
        ranks.into_iter().map(|rank| self.holder(rank).process).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::Peers;

    #[test]
    fn a_rank_watches_the_nearest_on_its_host_and_walks_past_the_gone() {
        let (mut peers, mut membership) = (Peers::new(0, 32), Membership::new(0, 32));
        let all = Vec::from_iter((0..32).map(|_| peers.add(None)));
        for (rank, &process) in (0..).zip(&all) {
            membership.add(process, rank, 0);
            membership.set_holder(process, [0, 11, 13, 21].contains(&rank));
        }
        for rank in [1, 2, 11] {
            membership.set_fate(all[rank], Fate::Departed);
        }
        let watched = Vec::from_iter(membership.to_watch().iter().map(|process| process.index()));
        assert_eq!(watched, [3, 4, 8, 13, 16, 21, 24, 28, 30, 31]);
        assert_eq!(Vec::from_iter(membership.changed_since(1).map(|it| it.rank)), [2, 11]);
    }
}
