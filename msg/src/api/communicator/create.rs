//! Making communicators from others, and freeing them.

use std::sync::Arc;

use tautline_core::{Error, Members, Result};

use super::group::Group;
use super::proposal::{NO_MEMORY, Proposal};
use crate::api::collective::Call;
use crate::api::comm::Comm;
use crate::services::collective::{Kind, Op, Reason, Subset};
use crate::services::communicator::{Contribution, Creation};

/// # Making and freeing communicators
///
/// Making a communicator is a collective of its parent. If a member dies, revokes the parent or
/// gives up meanwhile, the call may fail on some ranks and succeed on others. Those others then
/// find the new communicator revoked, or with a failed member.
///
/// A new communicator lives until [`Comm::free`], and has no deadline.
impl<'e> Comm<'e> {
    /// The communicator's processes, in rank order.
    pub fn group(&self) -> Result<Group> {
        let engine = self.endpoint().engine();
        let members = engine.cx().comms().live(self.id())?.members().clone();
        Ok(Group::new(&engine, members))
    }

    /// A communicator of the same ranks, whose messages and collectives never meet this one's.
    pub fn duplicate(&self) -> Result<Self> {
        let group = self.group().map_err(|error| error.during("duplicate"))?;
        self.create_of(&group, None).map_err(|error| error.during("duplicate"))
    }

    /// A communicator of the ranks that give the same `colour`, ordered by `key` and then by their
    /// rank here. A rank that gives no colour gets no communicator.
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        self.split_by_colour(colour, key).map_err(|error| error.during("split"))
    }

    /// A [`Comm::split`] into the ranks that share a host.
    pub fn split_by_host(&self, key: i64) -> Result<Self> {
        let comm = self.split(Some(self.endpoint().address().host()), key)?;
        Ok(comm.expect("a rank with a colour gets a communicator"))
    }

    /// A communicator of `group`, for its members. Every rank of this communicator makes the call.
    /// The ranks may give disjoint groups, as long as all members of a group give that group.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.split_by_group(group).map_err(|error| error.during("create"))
    }

    /// As [`Comm::create`], but only the members of `group` call it, all with the same `tag`, which
    /// is unrelated to those of messages. It works even if other ranks have failed.
    pub fn create_among(&self, group: &Group, tag: u64) -> Result<Self> {
        let create = || {
            let ranks = group.ranks_in(&self.group()?)?;
            let index =
                group.rank().ok_or_else(|| Error::invalid("this rank is not in the group"))?;
            self.create_of(group, Some(Subset { ranks, index, tag }))
        };
        create().map_err(|error| error.during("create"))
    }

    /// Frees the communicator on this rank, without waiting for any other. Open requests finish as
    /// usual. Messages that no open receive matches are dropped, and a send that waits for such a
    /// match ends with [`Abandoned`](crate::ErrorKind::Abandoned).
    pub fn free(self) -> Result<()> {
        if self.id() == self.endpoint().world().id() {
            return Err(Error::invalid("the world cannot be freed").during("free"));
        }
        let mut engine = self.endpoint().engine();
        let (cx, services) = engine.parts();
        cx.comms().live(self.id()).map_err(|error| error.during("free"))?;
        services.collectives.on_freed(cx, self.id());
        cx.free(self.id());
        engine.after_call();
        Ok(())
    }

    /// Makes a communicator whose members are known, so that only the highest offer must be found.
    fn create_of(&self, group: &Group, subset: Option<Subset>) -> Result<Self> {
        let tag = subset.as_ref().map(|subset| subset.tag);
        self.create_with(Some(group), tag, |offer| {
            let mut highest = [0];
            let mut call = Call::new(self, Kind::Duplicate);
            call.reducing::<u64>(Op::Max).among(subset);
            call.run(&[offer], &mut highest)?;
            Ok((highest[0], group.members().clone()))
        })
    }

    fn split_by_group(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = group.ranks_in(&self.group()?)?;
        if group.rank().is_none() {
            let own = Contribution::to_create(None, &ranks);
            return self.exchange(Kind::Create, own).map(|_| None);
        }
        let negotiate = |offer| {
            let own = Contribution::to_create(Some(offer), &ranks);
            let highest = own.resolve_create(&self.exchange(Kind::Create, own)?, &ranks);
            if highest.is_err() {
                let mut engine = self.endpoint().engine();
                let (cx, services) = engine.parts();
                services.collectives.fail_later_calls(cx, self.id(), Reason::Mismatch);
            }
            Ok((highest?, group.members().clone()))
        };
        self.create_with(Some(group), None, negotiate).map(Some)
    }

    fn split_by_colour(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let parent = self.group()?;
        let Some(colour) = colour else {
            return self.exchange(Kind::Split, Contribution::to_split(None, 0, key)).map(|_| None);
        };
        let negotiate = |offer| {
            let own = Contribution::to_split(Some(offer), colour, key);
            let (highest, ranks) = own.resolve_split(&self.exchange(Kind::Split, own)?);
            Ok((highest, parent.include(&ranks)?.members().clone()))
        };
        self.create_with(None, None, negotiate).map(Some)
    }

    /// Gathers every rank's contribution.
    fn exchange(&self, kind: Kind, own: Contribution) -> Result<Vec<Contribution>> {
        let mut all = vec![own; self.size()];
        Call::new(self, kind).run(&[own], &mut all).map(|()| all)
    }

    /// Makes a communicator. `negotiate` takes this rank's offer, and finds the highest offer and
    /// the members. `group` has the members if they are known beforehand.
    fn create_with(
        &self,
        group: Option<&Group>,
        tag: Option<u64>,
        negotiate: impl FnOnce(u64) -> Result<(u64, Arc<Members>)>,
    ) -> Result<Self> {
        let proposal = Proposal::new(self);
        let creation = {
            let engine = self.endpoint().engine();
            let sequence = engine.services().collectives.next_sequence(self.id());
            Creation::new(engine.cx(), self.id(), (sequence, tag), proposal.id())
        };
        let outcome = match negotiate(proposal.offer()) {
            // No member makes the communicator, so none needs to hear of a dropout.
            Ok((NO_MEMORY, members)) => return proposal.adopt(NO_MEMORY, members),
            agreed => agreed.and_then(|(highest, members)| proposal.adopt(highest, members)),
        };
        let mut engine = self.endpoint().engine();
        let (cx, services) = engine.parts();
        match &outcome {
            Ok(child) => services.dropouts.on_created(cx, creation, child.id()),
            Err(error) => creation.drop_out(cx, group.map(|it| &**it.members()), error),
        }
        engine.after_call();
        outcome
    }
}
