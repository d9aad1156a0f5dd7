//! Context ids, which keep the traffic of communicators apart.
//!
//! To create a communicator, each member proposes an id that is above every id it has used, and
//! that no other process could propose. The highest proposal wins. So no id is used twice, and an
//! unknown id belongs to a freed communicator, unless a proposal at or below it is still open.
//!
//! An id is a count above a *suffix*. A process's own suffix is unique only in its job, so two
//! endpoints that connect agree on a [`Series`] of ids for their communicators.

use rustc_hash::FxHashSet;

use crate::types::{Error, ErrorKind, Result};

/// The context id of the communicator of all ranks.
pub const WORLD: u64 = 1;

/// The ids that callers choose by name. No proposal is this low.
const NAMED: std::ops::Range<u64> = 1 << 16..1 << 17;
const SUFFIX_BITS: u32 = 24;
/// Higher counts are left for proposals that come to nothing, so that no count overflows.
const MAX_COUNT: u64 = (u64::MAX >> SUFFIX_BITS) - (1 << 36);
/// How far an id in a [`Series`] can raise the count, so that no outsider can use the ids up. Two
/// endpoints that connect again still get a new id, since each has counted past its own proposals.
const MAX_BORROWED_COUNT: u64 = MAX_COUNT / 2;
/// The bit that sets the suffixes of a [`Series`] apart from those of a job's processes.
const IN_SERIES: u64 = 1 << (SUFFIX_BITS - 1);

/// Two suffixes, one for each of two endpoints, that neither uses with anyone else meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Series(u64);

impl Series {
    /// The series with this number. Numbers wrap around.
    pub fn numbered(number: u64) -> Self {
        Self(IN_SERIES | ((number << 1) % IN_SERIES))
    }

    pub fn of(context: u64) -> Option<Self> {
        (context & IN_SERIES != 0).then_some(Self::numbered(context >> 1))
    }

    /// The suffix of the endpoint that has rank 0 or 1 in the series' first communicator.
    pub fn suffix(self, rank: u32) -> u64 {
        self.0 | u64::from(rank)
    }

    /// Whether the endpoint with that rank can have made this proposal.
    pub fn admits(self, rank: u32, proposal: u64) -> bool {
        proposal % (1 << SUFFIX_BITS) == self.suffix(rank) && proposal >> SUFFIX_BITS <= MAX_COUNT
    }
}

#[derive(Default)]
pub(crate) struct ContextIds {
    open_proposals: Vec<u64>,
    /// The named ids that have been used.
    claimed: FxHashSet<u64>,
    /// The highest count in any id that has been used or proposed here.
    count: u64,
    suffix: u64,
}

impl ContextIds {
    pub fn new(rank: u32) -> Self {
        Self { suffix: u64::from(rank) % IN_SERIES, ..Self::default() }
    }

    pub fn propose(&mut self, suffix: u64) -> u64 {
        self.count += 1;
        let proposal = self.count << SUFFIX_BITS | suffix;
        self.open_proposals.push(proposal);
        proposal
    }

    pub fn close_proposal(&mut self, proposal: u64) {
        self.open_proposals.retain(|&open| open != proposal);
    }

    pub fn check_choice(proposal: u64, chosen: u64, is_in_use: bool) -> Result<()> {
        if chosen >> SUFFIX_BITS > MAX_COUNT {
            return Err(Error::new(ErrorKind::Limit, "a member has run out of context ids"));
        }
        if chosen < proposal || Series::of(chosen) != Series::of(proposal) || is_in_use {
            let why = "the members chose a context id that is not new; all must call the same \
                       collectives in the same order";
            return Err(Error::new(ErrorKind::Mismatch, why));
        }
        Ok(())
    }

    pub fn claim_name(&mut self, name: u16) -> Result<u64> {
        let context = NAMED.start + u64::from(name);
        let is_new = self.claimed.insert(context);
        let used = || Error::invalid(format!("this process has used the name {name} before"));
        is_new.then_some(context).ok_or_else(used)
    }

    /// Notes that a communicator has this id. Returns the suffix for communicators made from it.
    pub fn adopt(&mut self, context: u64) -> u64 {
        let ceiling = if Series::of(context).is_some() { MAX_BORROWED_COUNT } else { MAX_COUNT };
        self.count = self.count.max(ceiling.min(context >> SUFFIX_BITS));
        self.proposals_like(context).next().map_or(self.suffix, |own| own % (1 << SUFFIX_BITS))
    }

    /// Whether a communicator with this id may yet be created here.
    pub fn is_pending(&self, context: u64) -> bool {
        self.proposals_like(context).any(|open| open <= context)
            || NAMED.contains(&context) && !self.claimed.contains(&context)
    }

    /// The open proposals that are in the same series as `context`, or like it in none.
    fn proposals_like(&self, context: u64) -> impl Iterator<Item = u64> {
        let is_alike = move |&open: &u64| Series::of(open) == Series::of(context);
        self.open_proposals.iter().copied().filter(is_alike)
    }
}
