//! The mismatch check, which notices that the ranks do not call the same collectives.
//!
//! A message is matched by the sequence number of its call. The rest of its tag holds a hash of all
//! calls so far and the type of its data, which the receiver compares with its own.
//!
//! Calls that differ may exchange no message at all. So a rank that has waited for a while shows
//! its call to the ranks that it waits for, and each compares that with its own call.

use rustc_hash::FxHashMap;
use tautline_core::{Channel, Error, ErrorKind};

use super::element::ElementType;

/// How many past calls a rank can compare.
const HISTORY: usize = 32;

// A tag has, from the top: one bit for a subset, the sequence number, the hash, and the type.
const SUBSET_BIT: u64 = 1 << 63;
pub(super) const MATCHED_BITS: u64 = Channel::Library.matched_bits();
const SEQUENCE_SHIFT: u32 = MATCHED_BITS.trailing_zeros();
pub(super) const TYPE_BITS: u64 = (1 << ElementType::BITS) - 1;

#[cold]
pub(crate) fn mismatch(what: &str) -> Error {
    let why = format!(
        "{what}; all must call the same collectives in the same order, with the same root and \
         reduction, and types and lengths that agree"
    );
    Error::new(ErrorKind::Mismatch, why)
}

pub(super) fn disagreement() -> Error {
    mismatch("the ranks disagree on this collective or an earlier one")
}

/// Why the collectives fail from some call on, by the numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A rank met its deadline, cancelled the call, or had a fault of its own.
    GaveUp = 0,
    Mismatch = 1,
    /// One rank has refused a call that another has made.
    Refused = 2,
}

/// What identifies a call to the other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Turn {
    pub sequence: u64,
    /// Of this call and all earlier ones.
    pub hash: u32,
    /// The tag of the call's messages, without their type.
    pub tag: u64,
}

impl Turn {
    /// A call among some ranks has only a tag. The tag depends on the ranks, so that messages left
    /// by a failed attempt cannot match a later one among other ranks.
    #[cold]
    pub fn of_subset(tag: u64, ranks: &[u32]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&tag.to_le_bytes()).update(bytemuck::cast_slice(ranks));
        let [hash, ..]: [u64; 4] = bytemuck::cast(*hasher.finalize().as_bytes());
        Self { tag: hash & !TYPE_BITS | SUBSET_BIT, ..Self::default() }
    }
}

/// A call that a member has shown.
#[derive(Clone, Copy)]
pub(super) struct ShownCall {
    pub rank: u32,
    pub sequence: u64,
    pub hash: u32,
    /// Whether the member has refused the call. Otherwise the member is waiting in it.
    pub is_refusal: bool,
}

impl ShownCall {
    /// Why the collectives must fail, if this rank's call has a different hash.
    pub fn conflict_with(self, own_hash: u32) -> Option<Reason> {
        let reason = if self.is_refusal { Reason::Refused } else { Reason::Mismatch };
        (own_hash != self.hash).then_some(reason)
    }
}

/// This rank's calls on one communicator.
#[derive(Default)]
pub(super) struct History {
    next_sequence: u64,
    hash: u64,
    /// The hashes of the latest calls, by sequence number.
    recent: [u32; HISTORY],
    /// Shown calls that this rank has yet to make: each member's first refusal and last stall.
    early: FxHashMap<(u32, bool), ShownCall>,
}

/// Adds a word to a hash.
#[inline(always)]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    let product = hash.wrapping_add(word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl History {
    #[inline(always)]
    pub fn add(&mut self, signature: u64, lengths: u64) -> Turn {
        let sequence = self.next_sequence;
        (self.next_sequence, self.hash) = (sequence + 1, mix(mix(self.hash, signature), lengths));
        let hash = self.hash as u32;
        self.recent[sequence as usize % HISTORY] = hash;
        let checked = self.hash & !(MATCHED_BITS | TYPE_BITS);
        Turn { sequence, hash, tag: sequence << SEQUENCE_SHIFT & !SUBSET_BIT | checked }
    }

    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// The hash of a past call, unless that call is too old.
    pub fn hash_at(&self, sequence: u64) -> Option<u32> {
        let age = self.next_sequence.checked_sub(sequence)?;
        (1..=HISTORY as u64).contains(&age).then(|| self.recent[sequence as usize % HISTORY])
    }

    /// Keeps a shown call until this rank makes the call with that sequence number.
    pub fn keep_early(&mut self, shown: ShownCall) {
        let kept = self.early.entry((shown.rank, shown.is_refusal)).or_insert(shown);
        if !shown.is_refusal {
            *kept = shown;
        }
    }

    #[inline(always)]
    pub fn has_early(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn take_early(&mut self) -> impl Iterator<Item = ShownCall> + use<> {
        std::mem::take(&mut self.early).into_values()
    }

    /// Compares the latest call with the early ones that were kept for it, and drops those.
    #[cold]
    pub fn compare_early(&mut self) -> Option<Reason> {
        let (latest, own) = (self.next_sequence - 1, self.hash as u32);
        let due = self.early.extract_if(|_, shown| shown.sequence == latest);
        due.filter_map(|(_, shown)| shown.conflict_with(own)).max_by_key(|&reason| reason as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_shown_early_is_compared_when_this_rank_makes_it() {
        let call = |history: &mut History, root| history.add(root, 8);
        for (root, is_refusal, reason) in
            [(0, false, None), (1, false, Some(Reason::Mismatch)), (1, true, Some(Reason::Refused))]
        {
            let (mut ahead, mut behind) = (History::default(), History::default());
            let [_, Turn { sequence, hash, .. }] = [0, root].map(|root| call(&mut ahead, root));
            behind.keep_early(ShownCall { rank: 1, sequence, hash, is_refusal });
            let reasons = [(); 2].map(|()| (call(&mut behind, 0), behind.compare_early()).1);
            assert_eq!((reasons, behind.early.len()), ([None, reason], 0));
        }
    }
}
