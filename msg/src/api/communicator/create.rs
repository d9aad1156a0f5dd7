//! Making communicators from others, and freeing them.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use tautline_driver::assert_layout;

use super::Group;
use crate::api::collective::Subset;
use crate::error::{Error, ErrorKind, Result};
use crate::services::collective::{self, Kind};
use crate::services::communicator::Attempt;
use crate::state::Members;
use crate::wire::{Channel, Refusal};
use crate::{Comm, Endpoint, p2p};

/// This rank's proposal for a context id, which is open for as long as this lives.
pub(crate) struct Proposal<'e> {
    endpoint: &'e Endpoint,
    id: u64,
    /// What the other members are told.
    pub offer: u64,
}

/// Offered by a rank that has no memory for a communicator. It is the highest, so all members fail.
const STARVED: u64 = u64::MAX;

impl<'e> Proposal<'e> {
    pub fn new(parent: &Comm<'e>) -> Self {
        let contexts = &mut parent.endpoint.engine().core.contexts;
        let id = contexts.propose(parent.id);
        let offer = if contexts.make_room(parent.size()).is_ok() { id } else { STARVED };
        Self { endpoint: parent.endpoint, id, offer }
    }

    pub fn adopt(self, highest: u64, members: Arc<Members>) -> Result<Comm<'e>> {
        if highest == STARVED {
            let who = if self.offer == STARVED { "this process" } else { "another member" };
            return Err(Error::new(ErrorKind::OutOfMemory, format!("{who} is out of memory")));
        }
        let mut engine = self.endpoint.engine();
        let core = &mut engine.core;
        core.contexts.check_choice(self.id, highest)?;
        let id = core.contexts.insert(highest, members, &core.processes);
        Comm::new(self.endpoint, &mut engine, id)
    }
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        let mut engine = self.endpoint.engine();
        engine.core.contexts.close_proposal(self.id);
        engine.after_call();
    }
}

/// What each rank brings to a split. In a `create`, the colour is a hash of its group.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    /// Zero from a rank that joins nothing.
    proposal: u64,
    colour: u64,
    key: i64,
}
assert_layout!(Wish, 24, proposal: 0, colour: 8, key: 16);

/// # Making and freeing communicators
///
/// Making one is a collective of its parent, and like any other it may fail on some ranks only if a
/// member dies, revokes the parent or gives up meanwhile. The other ranks then find the new one
/// revoked, or with a failed member. It lives until [`Comm::free`], and has no deadline.
impl<'e> Comm<'e> {
    /// Its processes, in rank order.
    pub fn group(&self) -> Result<Group> {
        let mut engine = self.endpoint.engine();
        let members = engine.core.contexts.live(self.id)?.members.clone();
        Ok(Group::new(&engine, members))
    }

    /// A communicator of the same ranks, whose messages and collectives never meet this one's.
    pub fn duplicate(&self) -> Result<Self> {
        let group = self.group().map_err(|error| error.during("duplicate"))?;
        self.found(&group, None).map_err(|error| error.during("duplicate"))
    }

    /// A communicator of the ranks that give the same `colour`, ordered by `key` and then by their
    /// rank here. A rank that gives none gets none.
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        self.sort_by(colour, key).map_err(|error| error.during("split"))
    }

    /// A [`Comm::split`] into the ranks that share a host.
    pub fn split_by_host(&self, key: i64) -> Result<Self> {
        let comm = self.split(Some(self.endpoint.address().host()), key)?;
        Ok(comm.expect("a rank with a colour gets a communicator"))
    }

    /// A communicator of `group`, for its members. Every rank of this one calls it; they may give
    /// different groups if those are disjoint, as long as all members of a group give that group.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.found_each(group).map_err(|error| error.during("create"))
    }

    /// As [`Comm::create`], but only the members of `group` call it, all with the same `tag`, which
    /// is unrelated to those of messages. It works even if other ranks have failed.
    pub fn create_among(&self, group: &Group, tag: u64) -> Result<Self> {
        let create = || {
            let ranks = group.ranks_in(&self.group()?)?;
            let index =
                group.rank().ok_or_else(|| Error::invalid("this rank is not in the group"))?;
            self.found(group, Some(Subset { ranks, index, tag }))
        };
        create().map_err(|error| error.during("create"))
    }

    /// Frees it on this rank, without waiting for any other. Requests that are open finish as
    /// usual. Messages that none of them matches are dropped, and a send that waits for its receive
    /// ends with [`Abandoned`](crate::ErrorKind::Abandoned).
    pub fn free(self) -> Result<()> {
        if self.id == self.endpoint.world().id {
            return Err(Error::invalid("the world cannot be freed").during("free"));
        }
        let mut engine = self.endpoint.engine();
        let context = engine.core.contexts.live(self.id).map_err(|error| error.during("free"))?;
        context.freed = true;
        context.holds += 1;
        p2p::purge(&mut engine.core, self.id, &[Channel::User], Refusal::Freed);
        collective::on_freed(&mut engine.core, self.id);
        engine.core.release(self.id);
        engine.after_call();
        Ok(())
    }

    fn found(&self, group: &Group, subset: Option<Subset>) -> Result<Self> {
        let tag = subset.as_ref().map(|subset| subset.tag);
        self.attempt(Some(group), tag, |proposal| {
            Ok((self.highest(proposal, subset)?, group.members().clone()))
        })
    }

    fn found_each(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = group.ranks_in(&self.group()?)?;
        let [colour, ..]: [u64; 4] =
            bytemuck::cast(*blake3::hash(bytemuck::cast_slice(&ranks)).as_bytes());
        let exchange = |proposal| self.collect(Kind::Create, Wish { proposal, colour, key: 0 });
        if group.rank().is_none() {
            return exchange(0).map(|_| None);
        }
        let settle = |proposal| {
            let all = exchange(proposal)?;
            let wishes = || ranks.iter().map(|&rank| all[rank as usize]);
            if wishes().any(|wish| wish.colour != colour) {
                collective::disagree(&mut self.endpoint.engine().core, self.id);
                return Err(collective::mismatch("a member of the group has given another group"));
            }
            let highest = wishes().map(|wish| wish.proposal).fold(proposal, u64::max);
            Ok((highest, group.members().clone()))
        };
        self.attempt(Some(group), None, settle).map(Some)
    }

    fn sort_by(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let parent = self.group()?;
        let exchange = |proposal| {
            self.collect(Kind::Split, Wish { proposal, colour: colour.unwrap_or(0), key })
        };
        let Some(colour) = colour else { return exchange(0).map(|_| None) };
        let sort = |proposal| {
            let wishes = exchange(proposal)?;
            let joins = |&rank: &usize| wishes[rank].proposal != 0 && wishes[rank].colour == colour;
            let mut ranks: Vec<_> = (0..self.size()).filter(joins).collect();
            ranks.sort_by_key(|&rank| wishes[rank].key);
            let highest = ranks.iter().map(|&rank| wishes[rank].proposal).fold(proposal, u64::max);
            Ok((highest, parent.include(&ranks)?.members().clone()))
        };
        self.attempt(None, None, sort).map(Some)
    }

    /// Makes a communicator. From this rank's proposal, `settle` finds its id and its members.
    fn attempt(
        &self,
        group: Option<&Group>,
        tag: Option<u64>,
        settle: impl FnOnce(u64) -> Result<(u64, Arc<Members>)>,
    ) -> Result<Self> {
        let proposal = Proposal::new(self);
        let attempt = Attempt::new(&self.endpoint.engine().core, self.id, tag, proposal.id);
        let outcome = match settle(proposal.offer) {
            // No member makes it, so none needs to hear of a dropout.
            Ok((STARVED, members)) => return proposal.adopt(STARVED, members),
            settled => settled.and_then(|(id, members)| proposal.adopt(id, members)),
        };
        let mut engine = self.endpoint.engine();
        match &outcome {
            Ok(child) => attempt.succeeded(&mut engine.core, child.id),
            Err(error) => attempt.failed(&mut engine.core, group.map(|it| &**it.members()), error),
        }
        engine.after_call();
        outcome
    }
}
