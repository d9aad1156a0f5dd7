//! What ranks agree on. Merging is idempotent, so a vote may be counted any number of times.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use tautline_core::{Error, ErrorKind, Fate, Result, Violation, split};
use tautline_driver::{Address, Cause, assert_layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loss {
    pub cause: Cause,
    /// Whether every voter had acknowledged the failure.
    pub acknowledged: bool,
}

/// The calls that vote, as bits of [`Ballot::calls`]. Repairs need none, having their own series.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Agree = 1,
    Shrink = 2,
    Leave = 4,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ballot {
    /// A bit for each [`Call`] that some voter is in.
    pub calls: u32,
    /// The highest rank that only used up its turn, because its call was refused.
    pub refused_by: Option<u32>,
    /// Merged by bitwise AND.
    pub flag: u64,
    /// The highest proposal for a context id.
    pub context: u64,
    /// The ranks that any voter knows to be gone. These include every rank that did not vote.
    pub lost: BTreeMap<u32, Loss>,
    /// For a repair: the latest replacement of each rank that any voter has found ready.
    pub replacements: BTreeMap<u32, Address>,
}

/// The start of a ballot on the wire. An [`Entry`] follows for each loss, and then an entry and an
/// address for each replacement.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prefix {
    flag: u64,
    context: u64,
    losses: u32,
    replacements: u32,
    calls: u32,
    /// The rank plus one, or 0.
    refused_by: u32,
}
assert_layout!(Prefix, 32, flag: 0, context: 8, losses: 16, replacements: 20, calls: 24, refused_by: 28);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    rank: u32,
    fate: u8,
    acknowledged: u8,
    address_bytes: u16,
}
assert_layout!(Entry, 8, rank: 0, fate: 4, acknowledged: 5, address_bytes: 6);

const MAX_ADDRESS_BYTES: usize = 256;

impl Ballot {
    /// The greatest length of a ballot among `size` ranks.
    pub fn limit_bytes(size: u32) -> usize {
        size_of::<Prefix>() + size as usize * (2 * size_of::<Entry>() + MAX_ADDRESS_BYTES)
    }

    pub fn merge(&mut self, other: Self) {
        self.calls |= other.calls;
        self.refused_by = self.refused_by.max(other.refused_by);
        self.flag &= other.flag;
        self.context = self.context.max(other.context);
        for (rank, loss) in &mut self.lost {
            loss.acknowledged &= other.lost.get(rank).is_some_and(|theirs| theirs.acknowledged);
        }
        other.lost.into_iter().for_each(|(rank, loss)| self.note_loss(rank, loss.cause));
        for (rank, address) in other.replacements {
            let known = self.replacements.get(&rank);
            if known.is_none_or(|known| known.incarnation() < address.incarnation()) {
                self.replacements.insert(rank, address);
            }
        }
    }

    pub fn note_loss(&mut self, rank: u32, cause: Cause) {
        self.lost.entry(rank).or_insert(Loss { cause, acknowledged: false });
    }

    /// Checks that all voters were in the same call. Otherwise the decision means nothing.
    pub fn check_calls(&self) -> Result<(), Error> {
        // The error carries no rank: that rank is healthy, and a caller might evict it.
        if let Some(rank) = self.refused_by {
            let why = format!("rank {rank} could not start its part, so nothing was decided");
            return Err(Error::new(ErrorKind::Abandoned, why));
        }
        if self.calls.count_ones() > 1 {
            let why = "the ranks are in different calls, so nothing was decided; all must start \
                       their agreements and shrinks in the same order";
            return Err(Error::new(ErrorKind::Mismatch, why));
        }
        Ok(())
    }

    /// Whether the ballot names only ranks below `size`.
    pub fn fits(&self, size: u32) -> bool {
        self.lost
            .keys()
            .chain(self.replacements.keys())
            .chain(&self.refused_by)
            .all(|&rank| rank < size)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (losses, replacements) = (self.lost.len() as u32, self.replacements.len() as u32);
        let Self { flag, context, calls, .. } = *self;
        let refused_by = self.refused_by.map_or(0, |rank| rank + 1);
        let prefix = Prefix { flag, context, losses, replacements, calls, refused_by };
        let mut bytes = bytemuck::bytes_of(&prefix).to_vec();
        for (&rank, loss) in &self.lost {
            let (fate, acknowledged) = (Fate::Failed(loss.cause).code(), loss.acknowledged.into());
            bytes.extend(bytemuck::bytes_of(&Entry { rank, fate, acknowledged, address_bytes: 0 }));
        }
        for (&rank, address) in &self.replacements {
            let address = address.to_bytes();
            let entry = Entry { rank, address_bytes: address.len() as u16, ..Entry::zeroed() };
            bytes.extend(bytemuck::bytes_of(&entry));
            bytes.extend(address);
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Violation> {
        const DAMAGED: Violation = "it sent a damaged ballot";
        let (Prefix { flag, context, losses, replacements, calls, refused_by }, mut rest) =
            split(bytes)?;
        let refused_by = refused_by.checked_sub(1);
        let mut ballot = Self { flag, context, calls, refused_by, ..Self::default() };
        for _ in 0..losses {
            let entry: Entry;
            (entry, rest) = split(rest)?;
            let Fate::Failed(cause) = Fate::from_code(entry.fate)? else { return Err(DAMAGED) };
            ballot.lost.insert(entry.rank, Loss { cause, acknowledged: entry.acknowledged != 0 });
        }
        for _ in 0..replacements {
            let (entry, address): (Entry, _);
            (entry, rest) = split(rest)?;
            (address, rest) = rest.split_at_checked(entry.address_bytes.into()).ok_or(DAMAGED)?;
            ballot.replacements.insert(entry.rank, Address::from_bytes(address).or(Err(DAMAGED))?);
        }
        rest.is_empty().then_some(ballot).ok_or(DAMAGED)
    }
}
