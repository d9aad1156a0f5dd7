//! Finds a new communicator's context id and ranks in what the parent's ranks have contributed.

use bytemuck::{Pod, Zeroable};
use tautline_core::Result;
use tautline_driver::assert_layout;

use crate::services::collective::mismatch;

/// What each rank of the parent contributes to a split or a create.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Contribution {
    /// Zero from a rank that joins no communicator.
    offer: u64,
    colour: u64,
    key: i64,
}
assert_layout!(Contribution, 24, offer: 0, colour: 8, key: 16);

impl Contribution {
    pub fn to_split(offer: Option<u64>, colour: u64, key: i64) -> Self {
        Self { offer: offer.unwrap_or(0), colour, key }
    }

    /// The colour is a hash of the group's `ranks`, so that its members can compare their groups.
    pub fn to_create(offer: Option<u64>, ranks: &[u32]) -> Self {
        let hash = blake3::hash(bytemuck::cast_slice(ranks));
        let [colour, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
        Self::to_split(offer, colour, 0)
    }

    /// The highest offer with this colour, and the parent's ranks that have it, in their new order.
    pub fn resolve_split(self, all: &[Self]) -> (u64, Vec<usize>) {
        let joins = |&rank: &usize| all[rank].offer != 0 && all[rank].colour == self.colour;
        let mut ranks: Vec<_> = (0..all.len()).filter(joins).collect();
        ranks.sort_by_key(|&rank| all[rank].key);
        (ranks.iter().map(|&rank| all[rank].offer).fold(self.offer, u64::max), ranks)
    }

    /// The highest offer of the group's `ranks`, which must all have given the same group.
    pub fn resolve_create(self, all: &[Self], ranks: &[u32]) -> Result<u64> {
        let members = || ranks.iter().map(|&rank| all[rank as usize]);
        if members().any(|member| member.colour != self.colour) {
            return Err(mismatch("a member of the group has given another group"));
        }
        Ok(members().map(|member| member.offer).fold(self.offer, u64::max))
    }
}
