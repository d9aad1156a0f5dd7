//! The communicators of an endpoint.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use tautline_driver::Cause;

use super::context_ids::ContextIds;
use super::members::Members;
use super::peers::Peers;
use super::requests::Owner;
use super::transfer::Unexpected;
use crate::matching::Matcher;
use crate::types::*;

/// What this rank knows of one communicator.
pub struct Communicator {
    id: CommId,
    members: Arc<Members>,
    rank: u32,
    /// The suffix of this process's proposals for communicators that are made from this one.
    pub(crate) suffix: u64,
    matchers: [Matcher<RequestId, Unexpected>; 2],
    /// Open requests, and whatever else keeps the communicator alive after it has been freed.
    holds: usize,
    /// A set of the three flags below, so that a message has one byte to check.
    flags: u8,
    failed: Vec<u32>,
    acknowledged: usize,
    /// How many members have ended, counting those that left in good order.
    ended: usize,
}

const FREED: u8 = 1;
const REVOKED: u8 = 2;
const REDIRECTING: u8 = 4;

impl Communicator {
    /// Its processes, by rank.
    pub fn members(&self) -> &Arc<Members> {
        &self.members
    }

    /// The process with a rank that the caller has named.
    #[inline]
    pub fn member(&self, rank: usize) -> Result<ProcessId> {
        let size = self.members.len();
        let missing = || format!("there is no rank {rank} in a communicator of {size}");
        self.members.get(rank).copied().ok_or_else(|| Error::invalid(missing()))
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn is_freed(&self) -> bool {
        self.flags & FREED != 0
    }

    /// Whether this rank knows it to be revoked.
    pub fn is_revoked(&self) -> bool {
        self.flags & REVOKED != 0
    }

    /// Whether its sends follow a rank to its replacement.
    pub fn is_redirecting(&self) -> bool {
        self.flags & REDIRECTING != 0
    }

    /// Whether a request or a service holds it.
    pub fn is_held(&self) -> bool {
        self.holds > 0
    }

    /// The ranks that have failed, in the order in which that became known here.
    pub fn failed(&self) -> &[u32] {
        &self.failed
    }

    /// The first of the failed ranks, which the caller has acknowledged.
    pub fn acknowledged(&self) -> &[u32] {
        &self.failed[..self.acknowledged]
    }

    #[inline]
    pub(crate) fn matcher(&mut self, channel: Channel) -> &mut Matcher<RequestId, Unexpected> {
        &mut self.matchers[channel as usize]
    }

    #[inline]
    pub(crate) fn hold(&mut self) {
        self.holds += 1;
    }

    /// Gives up a hold. `true` if the communicator has been freed and must now be destroyed.
    #[inline(always)]
    pub(crate) fn release(&mut self) -> bool {
        self.holds -= 1;
        self.is_freed() && self.holds == 0
    }

    pub(crate) fn set_freed(&mut self) {
        self.flags |= FREED;
    }

    pub(crate) fn set_revoked(&mut self) {
        self.flags |= REVOKED;
    }

    pub(crate) fn set_redirecting(&mut self) {
        self.flags |= REDIRECTING;
    }

    /// Records a member's end. `true` if that is a failure; a member that left in good order fails
    /// only the operations that name it.
    pub(crate) fn on_member_ended(&mut self, rank: u32, cause: Cause) -> bool {
        self.ended += 1;
        let has_failed = !matches!(cause, Cause::Departed | Cause::Vanished);
        self.failed.extend(has_failed.then_some(rank));
        has_failed
    }

    pub(crate) fn add_failed(&mut self, rank: u32) {
        self.failed.push(rank);
    }

    /// Gives a rank to another process.
    pub(crate) fn replace_member(&mut self, rank: u32, new: ProcessId, peers: &Peers) {
        let mut members = self.members.to_vec();
        let old = std::mem::replace(&mut members[rank as usize], new);
        self.members = Arc::new(Members::new(members));
        self.ended -= usize::from(peers.failure(old).is_some());
        if let Some(failure) = peers.failure(new) {
            self.on_member_ended(rank, failure.cause());
        }
    }

    /// Acknowledges the first `count` failed ranks, and returns how many are acknowledged now.
    pub(crate) fn acknowledge(&mut self, count: usize, peers: &Peers) -> usize {
        let acknowledged = self.acknowledged.max(count.min(self.failed.len()));
        self.acknowledged = acknowledged;
        if self.is_redirecting() {
            self.forget_replaced(peers);
        }
        acknowledged
    }

    /// Lists each failed rank once, and drops those that have been acknowledged and replaced.
    pub(crate) fn forget_replaced(&mut self, peers: &Peers) {
        let mut fresh = self.failed.split_off(self.acknowledged);
        let mut seen = FxHashSet::default();
        fresh.retain(|&rank| seen.insert(rank));
        let has_ended = |rank: u32| peers.failure(self.members[rank as usize]).is_some();
        self.failed.retain(|&rank| has_ended(rank) && seen.insert(rank));
        self.acknowledged = self.failed.len();
        self.failed.append(&mut fresh);
    }

    /// Why a wait for any source may never end: a failure has not been acknowledged, or no other
    /// member is left.
    #[inline]
    pub(crate) fn wildcard_error(&self, peers: &Peers) -> Option<Error> {
        if self.ended | self.failed.len() == 0 {
            return None;
        }
        let rank = match self.failed.get(self.acknowledged) {
            Some(&rank) => rank,
            None if self.ended + 1 == self.members.len() => u32::from(self.rank == 0),
            None => return None,
        };
        let error = match peers.failure(self.members[rank as usize]) {
            Some(failure) => Error::of_failure(failure),
            None => Error::new(ErrorKind::RankFailed, "it has failed, and has been replaced since"),
        };
        Some(error.with_rank(rank as usize))
    }
}

/// What a context id on the wire refers to.
pub enum Lookup {
    Known(CommId),
    /// Perhaps a communicator that is still being created here.
    Early,
    /// A communicator that has been destroyed here, or never existed.
    Freed,
}

/// The table of communicators. Indexing it takes an id that something holds.
pub struct Communicators {
    table: Slab<Communicator>,
    /// By context id.
    slots: FxHashMap<u64, u32>,
    /// The last result of [`Communicators::look_up`].
    recent: std::cell::Cell<Option<CommId>>,
    pub(crate) context_ids: ContextIds,
    issuer: u32,
}

impl Communicators {
    pub(crate) fn new(rank: u32, issuer: u32) -> Self {
        let (table, slots, recent) = Default::default();
        Self { table, slots, recent, context_ids: ContextIds::new(rank), issuer }
    }

    /// A number that tells this endpoint's ids from another endpoint's.
    pub fn issuer(&self) -> u32 {
        self.issuer
    }

    /// A communicator that has not been destroyed, although it may have been freed.
    #[inline]
    pub fn get(&self, id: CommId) -> Option<&Communicator> {
        self.table.get(id.index()).filter(|comm| comm.id == id)
    }

    /// A communicator that the caller may still use.
    #[inline(always)]
    pub fn live(&self, id: CommId) -> Result<&Communicator> {
        let freed = || Error::invalid("the communicator has been freed, or is another endpoint's");
        self.get(id).filter(|comm| !comm.is_freed()).ok_or_else(freed)
    }

    /// A communicator in which `owner` may start a transfer. A service's task holds its
    /// communicator, and goes on after the caller has freed it.
    #[inline(always)]
    pub(crate) fn usable_by(&self, id: CommId, owner: Owner) -> Result<&Communicator> {
        if matches!(owner, Owner::Service(_)) { Ok(&self[id]) } else { self.live(id) }
    }

    /// Whether a communicator of this endpoint is live, and neither revoked nor redirecting.
    #[inline(always)]
    pub fn is_plain(&self, id: CommId) -> bool {
        let is_plain = |comm: &Communicator| comm.id.context == id.context && comm.flags == 0;
        self.table.get(id.index()).is_some_and(is_plain)
    }

    /// The communicator, if it [is plain](Communicators::is_plain).
    #[inline(always)]
    pub(crate) fn plain(&mut self, id: CommId) -> Option<&mut Communicator> {
        let comm = self.table.get_mut(id.index())?;
        (comm.id.context == id.context && comm.flags == 0).then_some(comm)
    }

    /// Finds the communicator that a frame names.
    #[inline(always)]
    pub fn look_up(&self, context: u64) -> Lookup {
        match self.recent.get() {
            Some(recent) if recent.context == context => Lookup::Known(recent),
            _ => self.search(context),
        }
    }

    #[inline(never)]
    fn search(&self, context: u64) -> Lookup {
        self.recent.set(self.slots.get(&context).map(|&slot| self.table[slot as usize].id));
        match self.recent.get() {
            Some(id) => Lookup::Known(id),
            None if self.context_ids.is_pending(context) => Lookup::Early,
            None => Lookup::Freed,
        }
    }

    /// Every communicator that has not been destroyed.
    pub fn ids(&self) -> Vec<CommId> {
        self.table.iter().map(|(_, comm)| comm.id).collect()
    }

    /// Checks that there is memory for a communicator of `size` ranks. That includes the growth of
    /// every table that has an entry for each communicator.
    pub fn admit(&self, size: usize) -> Result<()> {
        let is_full = self.table.len() == self.table.capacity();
        let entry_bytes = if is_full { 4 * size_of::<Communicator>() } else { 128 };
        admit(size * 128 + self.table.len() * entry_bytes)
    }

    /// Checks the context id that the members have chosen, given this process's own proposal.
    pub fn check_choice(&self, proposal: u64, chosen: u64) -> Result<()> {
        ContextIds::check_choice(proposal, chosen, self.slots.contains_key(&chosen))
    }

    pub(crate) fn insert(&mut self, context: u64, members: Arc<Members>, peers: &Peers) -> CommId {
        let id = CommId { slot: self.table.vacant_key() as u32, issuer: self.issuer, context };
        let (holds, flags, failed, acknowledged, ended) = Default::default();
        let mut comm = Communicator {
            id,
            rank: members.rank_of(peers.me()).expect("only members create a communicator"),
            members: members.clone(),
            suffix: self.context_ids.adopt(context),
            matchers: [Channel::User, Channel::Library]
                .map(|it| Matcher::masked(it.matched_bits())),
            holds,
            flags,
            failed,
            acknowledged,
            ended,
        };
        for (rank, &member) in (0..).zip(members.iter()) {
            if let Some(failure) = peers.failure(member) {
                comm.on_member_ended(rank, failure.cause());
            }
        }
        self.slots.insert(context, id.slot);
        self.table.insert(comm);
        id
    }

    pub(crate) fn remove(&mut self, id: CommId) {
        self.recent.set(None);
        self.slots.remove(&id.context);
        self.table.remove(id.index());
    }
}

impl std::ops::Index<CommId> for Communicators {
    type Output = Communicator;

    #[inline]
    fn index(&self, id: CommId) -> &Communicator {
        &self.table[id.index()]
    }
}

impl std::ops::IndexMut<CommId> for Communicators {
    #[inline]
    fn index_mut(&mut self, id: CommId) -> &mut Communicator {
        &mut self.table[id.index()]
    }
}
