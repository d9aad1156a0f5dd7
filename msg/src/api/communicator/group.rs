//! Ordered sets of processes.

use std::fmt;
use std::sync::Arc;

use tautline_core::{Error, Members, ProcessId, Result};

use crate::api::engine::Engine;

/// An ordered set of the processes that one endpoint knows, from [`Comm::group`](crate::Comm::group).
///
/// A group is cheap to clone and outlives its communicator. None of its methods
/// communicates. Groups of different endpoints cannot be combined.
#[derive(Clone)]
pub struct Group {
    members: Arc<Members>,
    /// `None` for an empty group that belongs to any endpoint.
    owner: Option<Owner>,
}

#[derive(Clone, Copy)]
struct Owner {
    /// Tells endpoints apart.
    issuer: u32,
    me: ProcessId,
}

/// How two groups compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// The same processes in the same order.
    Identical,
    /// The same processes in another order.
    Similar,
    /// Not the same processes.
    Unequal,
}

impl Group {
    pub(crate) fn new(engine: &Engine, members: Arc<Members>) -> Self {
        let (issuer, me) = (engine.cx().comms().issuer(), engine.cx().peers().me());
        Self { members, owner: Some(Owner { issuer, me }) }
    }

    /// The group of no process.
    pub fn empty() -> Self {
        Self { members: Arc::new(Members::new([])), owner: None }
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.members.rank_of(self.owner.as_ref()?.me).map(|rank| rank as usize)
    }

    /// The group of these ranks, in this order. No rank may be named twice.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.select(ranks)?;
        Ok(self.with(ranks.iter().map(|&rank| self.members[rank])))
    }

    /// The group of all other ranks, in their order. No rank may be named twice.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        let members = self.members.iter().zip(self.select(ranks)?);
        Ok(self.with(members.filter_map(|(&member, named)| (!named).then_some(member))))
    }

    /// This group's members, followed by those that only `other` has.
    pub fn union(&self, other: &Self) -> Result<Self> {
        let added = other.difference(self)?;
        let members = self.members.iter().chain(added.members.iter()).copied();
        Ok(if self.owner.is_some() { self } else { other }.with(members))
    }

    /// The members that `other` has too, in their order here.
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        self.filter_by(other, true)
    }

    /// The members that `other` lacks, in their order here.
    pub fn difference(&self, other: &Self) -> Result<Self> {
        self.filter_by(other, false)
    }

    /// The rank in `other` of the process that has `rank` here, if it is a member there.
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        self.check_same_endpoint(other)?;
        let member = self.members.get(rank).ok_or_else(|| self.no_such_rank(rank))?;
        Ok(other.members.rank_of(*member).map(|rank| rank as usize))
    }

    /// Whether both groups have the same processes, and in the same order.
    pub fn compare(&self, other: &Self) -> Result<Likeness> {
        self.check_same_endpoint(other)?;
        Ok(if self.members[..] == other.members[..] {
            Likeness::Identical
        } else if self.size() == other.size() && self.difference(other)?.size() == 0 {
            Likeness::Similar
        } else {
            Likeness::Unequal
        })
    }

    pub(crate) fn members(&self) -> &Arc<Members> {
        &self.members
    }

    /// Each member's rank in `whole`, which must have them all.
    pub(crate) fn ranks_in(&self, whole: &Self) -> Result<Box<[u32]>> {
        self.check_same_endpoint(whole)?;
        let rank_in_whole = |(rank, &member)| {
            whole.members.rank_of(member).ok_or_else(|| {
                Error::invalid(format!("rank {rank} of the group is not in the communicator"))
            })
        };
        self.members.iter().enumerate().map(rank_in_whole).collect()
    }

    fn with(&self, members: impl Iterator<Item = ProcessId>) -> Self {
        let members = Arc::new(Members::new(members.collect::<Box<[_]>>()));
        Self { members, owner: self.owner }
    }

    fn filter_by(&self, other: &Self, shared: bool) -> Result<Self> {
        self.check_same_endpoint(other)?;
        let members = self.members.iter().copied();
        Ok(self.with(members.filter(|&member| other.members.rank_of(member).is_some() == shared)))
    }

    /// For each rank, whether it is among `ranks`.
    fn select(&self, ranks: &[usize]) -> Result<Vec<bool>> {
        let mut named = vec![false; self.size()];
        for &rank in ranks {
            if std::mem::replace(named.get_mut(rank).ok_or_else(|| self.no_such_rank(rank))?, true)
            {
                return Err(Error::invalid(format!("rank {rank} is named twice")));
            }
        }
        Ok(named)
    }

    fn no_such_rank(&self, rank: usize) -> Error {
        Error::invalid(format!("there is no rank {rank} in a group of {}", self.size()))
    }

    fn check_same_endpoint(&self, other: &Self) -> Result<()> {
        match (&self.owner, &other.owner) {
            (Some(ours), Some(theirs)) if ours.issuer != theirs.issuer => {
                Err(Error::invalid("the groups belong to different endpoints"))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("size", &self.size()).field("rank", &self.rank()).finish()
    }
}

static_assertions::assert_impl_all!(Group: Send, Sync);
