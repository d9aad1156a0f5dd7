//! Finding out that the ranks of a communicator do not call the same collectives.
//!
//! Messages are matched by the number of their call. The rest of a tag is a digest of all calls so
//! far and the type of the data, which the receiver compares with its own. Calls that differ may
//! also exchange no message at all. So a rank that has waited for a while shows its call to the
//! ranks that it waits for, and each compares that with its own, now or once it gets there.

use rustc_hash::FxHashMap;

use super::ElementType;
use super::reduction::Reducer;
use crate::error::{Error, ErrorKind};

/// How many past calls a rank can compare.
const HISTORY: usize = 32;

/// A tag has, from the top: one bit for a subset, the call's number, its digest, and a type.
const SEQUENCE_SHIFT: u32 = 39;
/// The bits of a tag by which a message finds its receive.
pub(crate) const MATCHED_BITS: u64 = u64::MAX << SEQUENCE_SHIFT;
pub(crate) const SUBSET_BIT: u64 = 1 << 63;
pub(crate) const TYPE_BITS: u64 = (1 << ElementType::BITS) - 1;

/// The collectives, by their numbers on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier = 1,
    Broadcast = 2,
    Gather = 3,
    Gatherv = 4,
    Scatter = 5,
    Scatterv = 6,
    Allgather = 7,
    Allgatherv = 8,
    Alltoall = 9,
    Alltoallv = 10,
    Reduce = 11,
    Allreduce = 12,
    ReduceScatter = 13,
    ReduceScatterv = 14,
    Scan = 15,
    ExclusiveScan = 16,
    Duplicate = 17,
    Split = 18,
    Create = 19,
    /// Stands for a call that its rank has refused.
    Refused = 255,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Gather => "gather",
            Self::Gatherv => "gatherv",
            Self::Scatter => "scatter",
            Self::Scatterv => "scatterv",
            Self::Allgather => "allgather",
            Self::Allgatherv => "allgatherv",
            Self::Alltoall => "alltoall",
            Self::Alltoallv => "alltoallv",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce-scatter",
            Self::ReduceScatterv => "reduce-scatterv",
            Self::Scan => "scan",
            Self::ExclusiveScan => "exclusive scan",
            Self::Duplicate => "duplicate",
            Self::Split => "split",
            Self::Create => "create",
            Self::Refused => "a refused collective",
        }
    }

    /// All but the lengths of a call, as one word.
    #[inline(always)]
    pub(crate) fn signature(self, root: usize, reducer: Option<&Reducer>) -> u64 {
        let (op, datatype) = match reducer {
            None => (0, 0),
            Some(&Reducer::BuiltIn(op, datatype)) => (op as u64 + 1, datatype as u64),
            Some(Reducer::Custom(reduction)) => (255, u64::from(reduction.commutative)),
        };
        (root as u64) << 32 | datatype << 16 | op << 8 | self as u64
    }
}

#[cold]
pub(crate) fn mismatch(what: &str) -> Error {
    let why = format!(
        "{what}; all must call the same collectives in the same order, with the same root and \
         reduction, and types and lengths that agree"
    );
    Error::new(ErrorKind::Mismatch, why)
}

pub(crate) fn disagreement() -> Error {
    mismatch("the ranks disagree on this collective or an earlier one")
}

/// Why a rank's collectives fail from some call on, by the numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// For a deadline, a cancellation, or a fault of its own.
    GaveUp = 0,
    Mismatch = 1,
    /// Another rank has refused a call that this one has made.
    Refused = 2,
}

/// What one member has shown of a call.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub rank: u32,
    pub sequence: u64,
    pub digest: u32,
    /// Whether the member has refused the call. Otherwise it waits in it.
    pub is_refusal: bool,
}

impl Claim {
    /// Why the collectives fail, if this rank's call has another digest.
    pub fn refuted_by(self, digest: u32) -> Option<Reason> {
        let reason = if self.is_refusal { Reason::Refused } else { Reason::Mismatch };
        (digest != self.digest).then_some(reason)
    }
}

/// One rank's calls on one communicator.
#[derive(Default)]
pub(crate) struct Calls {
    next_sequence: u64,
    hash: u64,
    /// Of the latest, by their sequence number.
    digests: [u32; HISTORY],
    /// About calls that this rank has yet to make: each member's first refusal and last stall.
    ahead: FxHashMap<(u32, bool), Claim>,
}

/// Adds a word to a hash.
#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = hash.wrapping_add(word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl Calls {
    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Adds a call, and returns its sequence number, its digest and its tag, which has no type yet.
    #[inline(always)]
    pub fn add(&mut self, signature: u64, lengths: u64) -> (u64, u32, u64) {
        let sequence = self.next_sequence;
        (self.next_sequence, self.hash) = (sequence + 1, mix(mix(self.hash, signature), lengths));
        let digest = self.hash as u32;
        self.digests[sequence as usize % HISTORY] = digest;
        let checked = self.hash & !(MATCHED_BITS | TYPE_BITS);
        (sequence, digest, sequence << SEQUENCE_SHIFT & !SUBSET_BIT | checked)
    }

    /// The digest of a call that has been made, unless it is too long ago.
    pub fn digest(&self, sequence: u64) -> Option<u32> {
        let age = self.next_sequence.checked_sub(sequence)?;
        (1..=HISTORY as u64).contains(&age).then(|| self.digests[sequence as usize % HISTORY])
    }

    /// Keeps a claim that has come ahead of its call.
    pub fn keep(&mut self, claim: Claim) {
        let kept = self.ahead.entry((claim.rank, claim.is_refusal)).or_insert(claim);
        if !claim.is_refusal {
            *kept = claim;
        }
    }

    #[inline(always)]
    pub fn has_claims(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Takes the kept claims about the latest call, and says what follows if one differs.
    #[cold]
    pub fn judge_kept(&mut self) -> Option<Reason> {
        let (latest, own) = (self.next_sequence - 1, self.hash as u32);
        let due = self.ahead.extract_if(|_, claim| claim.sequence == latest);
        due.filter_map(|(_, claim)| claim.refuted_by(own)).max_by_key(|&reason| reason as u8)
    }

    /// Takes all kept claims.
    pub fn take_kept(&mut self) -> impl Iterator<Item = Claim> + use<> {
        std::mem::take(&mut self.ahead).into_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tags_and_digests_keep_their_values() {
        let mut calls = Calls::default();
        let sum = Reducer::BuiltIn(crate::Op::Sum, crate::Datatype::F64);
        let first = calls.add(Kind::Barrier.signature(0, None), 0);
        let second = calls.add(Kind::Reduce.signature(3, Some(&sum)), 800);
        assert_eq!([first, second], [(0, 2930661796, 243448823808), (1, 3969822775, 974632427520)]);
    }

    #[test]
    fn a_claim_that_comes_early_is_judged_at_its_call() {
        let call = |calls: &mut Calls, root| calls.add(Kind::Broadcast.signature(root, None), 8);
        for (root, is_refusal, verdict) in
            [(0, false, None), (1, false, Some(Reason::Mismatch)), (1, true, Some(Reason::Refused))]
        {
            let (mut ahead, mut behind) = (Calls::default(), Calls::default());
            let [_, (sequence, digest, _)] = [0, root].map(|root| call(&mut ahead, root));
            behind.keep(Claim { rank: 1, sequence, digest, is_refusal });
            let verdicts = [(); 2].map(|()| (call(&mut behind, 0), behind.judge_kept()).1);
            assert_eq!((verdicts, behind.has_claims()), ([None, verdict], false));
        }
    }
}
