//! The communicators of an endpoint, and the context ids that keep their traffic apart.
//!
//! To create one, each member makes a proposal that is above every id it has used and that no
//! other process could make, and the highest becomes the id. So no id is ever used twice, and an
//! unknown one belongs to a freed communicator unless a proposal at or below it is still open.
//!
//! A process's own mark is unique only in its job. Two endpoints that connect therefore agree on
//! a [`Series`] of ids for their communicator and for all that are made from it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use tautline_driver::internal::heap::{self, Exhausted, Table};

use super::{Members, ProcessId, Processes, RequestId};
use crate::Cause;
use crate::error::{Error, ErrorKind, Result};
use crate::matching::Matcher;
use crate::p2p::Unexpected;
use crate::p2p::redirect::Redirect;
use crate::wire::{Channel, Head};

/// Names a communicator without borrowing its endpoint. See [`crate::Endpoint::comm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommId {
    slot: u32,
    /// Tells the ids of different endpoints apart.
    issuer: u32,
    context: u64,
}

impl CommId {
    /// The id on the wire, which is the same for all members.
    #[inline]
    pub(crate) fn context(self) -> u64 {
        self.context
    }

    /// A small number for indexing tables. It is reused once the communicator is destroyed.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.slot as usize
    }
}

pub(crate) struct Context {
    pub id: CommId,
    pub members: Arc<Members>,
    pub rank: u32,
    /// The mark of this process's proposals for communicators that are made from this one.
    pub mark: u64,
    matchers: [Matcher<RequestId, Unexpected>; 2],
    /// Open requests, and whatever else keeps it alive after it has been freed.
    pub holds: usize,
    pub freed: bool,
    pub revoked: bool,
    pub redirect: Option<Box<Redirect>>,
    /// Whether it is revoked or redirects, so that a send has one thing to check.
    pub detours: bool,
    /// Ranks that have failed, in the order in which that became known here.
    pub failed: Vec<u32>,
    /// How many of those the caller has acknowledged.
    pub acknowledged: usize,
    /// How many members are gone, the orderly departed included.
    pub gone: usize,
}

impl Context {
    #[inline]
    pub fn matcher(&mut self, channel: Channel) -> &mut Matcher<RequestId, Unexpected> {
        &mut self.matchers[channel as usize]
    }

    /// Gives up a hold, if that cannot be what destroys it.
    #[inline(always)]
    pub fn release_unless_freed(&mut self) -> bool {
        if !self.freed {
            self.holds -= 1;
        }
        !self.freed
    }

    /// Records a member's end, and says whether that is a failure of the communicator. One that
    /// left in good order fails only what names it.
    pub fn member_ended(&mut self, rank: u32, cause: Cause) -> bool {
        self.gone += 1;
        let failed = !matches!(cause, Cause::Departed | Cause::Vanished);
        self.failed.extend(failed.then_some(rank));
        failed
    }

    /// Why waiting for any source is no longer sure to end, if it is not.
    #[inline]
    pub fn wildcard_trouble(&self, processes: &Processes) -> Option<Error> {
        if self.gone | self.failed.len() == 0 {
            return None;
        }
        let deserted = self.gone + 1 == self.members.len();
        let rank = match self.failed.get(self.acknowledged) {
            Some(&rank) => rank,
            None if deserted => u32::from(self.rank == 0),
            None => return None,
        };
        let error = match &processes[self.members[rank as usize]].failure {
            Some(failure) => Error::of_failure(failure),
            None => Error::new(ErrorKind::RankFailed, "it has failed, and has been replaced since"),
        };
        Some(error.with_rank(rank as usize))
    }

    /// Refuses an operation of all members, which a replacement could not join half-way.
    #[inline]
    pub fn check_fixed_members(&self) -> Result<()> {
        if self.redirect.is_none() {
            return Ok(());
        }
        Err(Error::invalid("a redirecting communicator carries only sends and receives"))
    }
}

/// What a context id on the wire refers to.
pub(crate) enum Lookup {
    Known(CommId),
    /// Perhaps a communicator that is still being created here.
    Early,
    Freed,
}

/// A frame that came before its communicator existed here.
pub(crate) type EarlyFrame = (ProcessId, Head, Vec<u8>);

/// The ids that callers choose by name. No proposal is this low.
const NAMED: std::ops::Range<u64> = 1 << 16..1 << 17;
/// An id is a count above a mark of this many bits.
const MARK_BITS: u32 = 24;
/// The counts above this are left for proposals that come to nothing, so that none overflows.
const MAX_COUNT: u64 = (u64::MAX >> MARK_BITS) - (1 << 36);
/// How far the id of a [`Series`] can raise an endpoint's count, so that no outsider can use it up.
/// No process gets this far by itself. Two that connect again still get a new id, since each has
/// counted past its own proposals.
const MAX_BORROWED_COUNT: u64 = MAX_COUNT / 2;
/// The bit that sets the marks of a [`Series`] apart from those of a job's processes.
const IN_SERIES: u64 = 1 << (MARK_BITS - 1);

/// Two marks, one for each of two endpoints, that neither uses with any other meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Series(u64);

impl Series {
    /// Numbers wrap around.
    pub fn numbered(number: u64) -> Self {
        Self(IN_SERIES | ((number << 1) % IN_SERIES))
    }

    pub fn of(context: u64) -> Option<Self> {
        (context & IN_SERIES != 0).then_some(Self::numbered(context >> 1))
    }

    /// The mark of the endpoint that has rank 0 or 1 in the first communicator.
    pub fn mark(self, rank: u32) -> u64 {
        self.0 | u64::from(rank)
    }

    /// Whether that endpoint can have proposed this.
    pub fn admits(self, rank: u32, proposal: u64) -> bool {
        proposal % (1 << MARK_BITS) == self.mark(rank) && proposal >> MARK_BITS <= MAX_COUNT
    }
}

pub(crate) struct Contexts {
    table: Slab<Context>,
    slots: FxHashMap<u64, u32>,
    /// The last one looked up.
    recent: Option<CommId>,
    open_proposals: Vec<u64>,
    /// The ids among [`NAMED`] that have been used.
    claimed: FxHashSet<u64>,
    /// The highest count in any id that has been used or proposed here.
    count: u64,
    /// The low bits of this process's proposals.
    mark: u64,
    pub issuer: u32,
    pub early: Vec<EarlyFrame>,
    pub early_frames_are_due: bool,
}

impl Contexts {
    pub const WORLD: u64 = 1;

    /// `mark` must differ between the processes of a job in the bits below [`IN_SERIES`].
    pub fn new(mark: u64) -> Self {
        let (table, slots, open_proposals, early, early_frames_are_due) = Default::default();
        let mark = mark % IN_SERIES;
        Self {
            table,
            slots,
            recent: None,
            open_proposals,
            claimed: FxHashSet::default(),
            count: 0,
            mark,
            issuer: 0,
            early,
            early_frames_are_due,
        }
    }

    /// Begins a creation. From now on, traffic that may be meant for it is kept.
    pub fn propose(&mut self, parent: CommId) -> u64 {
        self.propose_with(self[parent].mark)
    }

    /// As [`Contexts::propose`], for the first communicator of a [`Series`].
    pub fn propose_with(&mut self, mark: u64) -> u64 {
        self.count += 1;
        let proposal = self.count << MARK_BITS | mark;
        self.open_proposals.push(proposal);
        proposal
    }

    /// Checks the id that the members have settled on, given this process's own proposal.
    pub fn check_choice(&self, proposal: u64, chosen: u64) -> Result<()> {
        if chosen >> MARK_BITS > MAX_COUNT {
            return Err(Error::new(ErrorKind::Limit, "a member has run out of context ids"));
        }
        if chosen < proposal
            || Series::of(chosen) != Series::of(proposal)
            || self.slots.contains_key(&chosen)
        {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "the members chose a context id that is not new; all must call the same \
                 collectives in the same order",
            ));
        }
        Ok(())
    }

    /// The id for a name, which each process can claim once. Until then, its traffic is kept.
    pub fn claim_name(&mut self, name: u16) -> Result<u64> {
        let context = NAMED.start + u64::from(name);
        if !self.claimed.insert(context) {
            return Err(Error::invalid(format!("this process has used the name {name} before")));
        }
        self.early_frames_are_due = !self.early.is_empty();
        Ok(context)
    }

    /// Ends a creation, after its [`Contexts::insert`] if it succeeded.
    pub fn close_proposal(&mut self, proposal: u64) {
        self.open_proposals.retain(|&open| open != proposal);
        self.early_frames_are_due = !self.early.is_empty();
    }

    /// Makes sure that there is memory for a communicator of so many ranks, and for the news that a
    /// death brings for each communicator.
    pub fn make_room(&mut self, size: usize) -> Result<(), Exhausted> {
        self.table.make_room(1)?;
        self.slots.make_room(1)?;
        heap::check_new((size + self.table.len()) * 128)
    }

    /// Adds a communicator of which this process is a member.
    pub fn insert(&mut self, context: u64, members: Arc<Members>, processes: &Processes) -> CommId {
        let id = CommId { slot: self.table.vacant_key() as u32, issuer: self.issuer, context };
        let mark = self.rivals(context).next().map_or(self.mark, |own| own % (1 << MARK_BITS));
        let mut entry = Context {
            id,
            mark,
            rank: members.rank_of(processes.me).expect("only members create a communicator"),
            members: members.clone(),
            matchers: [Channel::User, Channel::Library]
                .map(|it| Matcher::masked(it.matched_bits())),
            holds: 0,
            freed: false,
            revoked: false,
            redirect: None,
            detours: false,
            failed: Vec::new(),
            acknowledged: 0,
            gone: 0,
        };
        for (rank, &member) in (0..).zip(members.iter()) {
            if let Some(failure) = &processes[member].failure {
                entry.member_ended(rank, failure.cause());
            }
        }
        let ceiling = if Series::of(context).is_some() { MAX_BORROWED_COUNT } else { MAX_COUNT };
        self.count = self.count.max(ceiling.min(context >> MARK_BITS));
        self.slots.insert(context, id.slot);
        self.table.insert(entry);
        id
    }

    pub fn remove(&mut self, id: CommId) -> Context {
        self.recent = None;
        self.slots.remove(&id.context);
        self.table.remove(id.slot as usize)
    }

    /// A communicator that has not been destroyed, although it may have been freed.
    pub fn get_mut(&mut self, id: CommId) -> Option<&mut Context> {
        self.table.get_mut(id.slot as usize).filter(|context| context.id == id)
    }

    /// A communicator that the caller may still use.
    #[inline(always)]
    pub fn live(&mut self, id: CommId) -> Result<&mut Context> {
        let context = self.table.get_mut(id.slot as usize);
        context.filter(|context| context.id == id && !context.freed).ok_or_else(|| {
            Error::invalid("the communicator has been freed, or is another endpoint's")
        })
    }

    /// A live communicator on which nothing but plain matching happens. The id is this endpoint's.
    #[inline(always)]
    pub fn sound(&mut self, id: CommId) -> Option<&mut Context> {
        let context = self.table.get_mut(id.slot as usize)?;
        (context.id.context == id.context && !context.freed && !context.detours).then_some(context)
    }

    #[inline(always)]
    pub fn look_up(&mut self, context: u64) -> Lookup {
        if self.recent.is_none_or(|recent| recent.context != context) {
            self.recent = self.search(context);
        }
        match self.recent {
            Some(id) => Lookup::Known(id),
            None if self.rivals(context).any(|open| open <= context) => Lookup::Early,
            None if NAMED.contains(&context) && !self.claimed.contains(&context) => Lookup::Early,
            None => Lookup::Freed,
        }
    }

    /// The open proposals whose creation can end with an id of the same kind.
    fn rivals(&self, context: u64) -> impl Iterator<Item = u64> {
        let alike = move |&open: &u64| Series::of(open) == Series::of(context);
        self.open_proposals.iter().copied().filter(alike)
    }

    #[inline(never)]
    fn search(&self, context: u64) -> Option<CommId> {
        self.slots.get(&context).map(|&slot| self.table[slot as usize].id)
    }

    pub fn ids(&self) -> Vec<CommId> {
        self.table.iter().map(|(_, context)| context.id).collect()
    }
}

/// For ids that something holds, which keeps them in the table.
impl std::ops::Index<CommId> for Contexts {
    type Output = Context;

    #[inline]
    fn index(&self, id: CommId) -> &Context {
        &self.table[id.slot as usize]
    }
}

impl std::ops::IndexMut<CommId> for Contexts {
    #[inline]
    fn index_mut(&mut self, id: CommId) -> &mut Context {
        &mut self.table[id.slot as usize]
    }
}
