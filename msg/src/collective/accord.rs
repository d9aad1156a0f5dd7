//! Finding out that the ranks of a communicator do not call the same collectives.
//!
//! A collective's tag is a hash of all calls so far, so messages of different calls never match.
//! That turns a wrong result into a wait. A rank that has waited for a while shows its call to the
//! ranks that it waits for, and each compares that with its own, now or once it gets there.

use rustc_hash::FxHashMap;

use super::reduction::Reducer;
use crate::error::{Error, ErrorKind};

/// How many past calls a rank can compare.
const HISTORY: usize = 32;

/// The collectives, by their numbers on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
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
        }
    }

    /// All but the lengths of a call, as one word.
    #[inline(always)]
    pub fn signature(self, root: usize, reducer: Option<&Reducer>) -> u64 {
        let (op, datatype) = match reducer {
            None => (0, 0),
            Some(&Reducer::BuiltIn(op, datatype)) => (op as u64 + 1, datatype as u64),
            Some(Reducer::Custom(reduction)) => (255, u64::from(reduction.commutative)),
        };
        (root as u64) << 32 | datatype << 16 | op << 8 | self as u64
    }
}

#[cold]
pub(super) fn mismatch(what: &str) -> Error {
    let why = format!(
        "{what}; all must call the same collectives in the same order, with the same root and \
         reduction, and lengths that agree"
    );
    Error::new(ErrorKind::Mismatch, why)
}

pub(super) fn disagreement() -> Error {
    mismatch("the ranks disagree on this collective or an earlier one")
}

/// What one member has shown of a call.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub rank: u32,
    pub sequence: u64,
    pub digest: u32,
}

/// One rank's calls on one communicator.
#[derive(Default)]
pub(super) struct Calls {
    next_sequence: u64,
    hash: u64,
    /// Of the latest, by their sequence number.
    digests: [u32; HISTORY],
    /// About calls that this rank has yet to make, by the member.
    ahead: FxHashMap<u32, Claim>,
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let product = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

impl Calls {
    #[inline]
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Adds a call, and returns its sequence number, its digest and its tag, whose highest bit is clear.
    /// Lengths stay out of the tag, since a message of the wrong length shows that sooner.
    #[inline(always)]
    pub fn add(&mut self, signature: u64, common_bytes: usize) -> (u64, u32, u64) {
        let sequence = self.next_sequence;
        (self.next_sequence, self.hash) = (sequence + 1, mix(self.hash.wrapping_add(signature)));
        let digest = mix(self.hash ^ common_bytes as u64) as u32;
        self.digests[sequence as usize % HISTORY] = digest;
        (sequence, digest, self.hash >> 1)
    }

    /// The digest of a call that has been made, unless it is too long ago.
    fn digest(&self, sequence: u64) -> Option<u32> {
        let age = self.next_sequence.checked_sub(sequence)?;
        (1..=HISTORY as u64).contains(&age).then(|| self.digests[sequence as usize % HISTORY])
    }

    /// Whether a claim is known to differ. One that comes ahead of its call is kept.
    pub fn refutes(&mut self, claim: Claim) -> bool {
        if claim.sequence >= self.next_sequence {
            self.ahead.insert(claim.rank, claim);
        }
        self.digest(claim.sequence).is_some_and(|own| own != claim.digest)
    }

    #[inline(always)]
    pub fn has_claims(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Takes the kept claims about the latest call, and says whether one differs.
    #[cold]
    pub fn refutes_kept(&mut self) -> bool {
        let latest = self.next_sequence - 1;
        let own = self.digest(latest);
        let due = self.ahead.extract_if(|_, claim| claim.sequence == latest);
        due.fold(false, |differs, (_, claim)| differs || Some(claim.digest) != own)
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
        assert_eq!(
            [first, second],
            [(0, 2930661796, 5700357410485338838), (1, 370757394, 4191655562787248135)]
        );
    }

    #[test]
    fn a_claim_is_compared_whether_it_is_past_present_or_future() {
        let calls_with = |count: usize, root| {
            let mut calls = Calls::default();
            (0..count).for_each(|_| _ = calls.add(Kind::Broadcast.signature(root, None), 8));
            calls
        };
        for root in [0, 1] {
            let claim = Claim { rank: 1, sequence: 2, digest: calls_with(3, root).digests[2] };
            for (made, differs) in [(3, root == 1), (2 + HISTORY, root == 1), (3 + HISTORY, false)]
            {
                assert_eq!(calls_with(made, 0).refutes(claim), differs, "after {made}");
            }
            let mut behind = calls_with(1, 0);
            assert!(!behind.refutes(claim) && !behind.refutes(claim));
            let verdicts = [(); 2].map(|()| {
                behind.add(Kind::Broadcast.signature(0, None), 8);
                behind.refutes_kept()
            });
            assert_eq!((verdicts, behind.has_claims()), ([false, root == 1], false));
        }
    }
}
