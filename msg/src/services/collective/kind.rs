//! The collectives, each with its number on the wire, its name and its algorithm.

use tautline_core::Result;

use super::algorithms;
use super::blocks::Blocks;
use super::plan::Plan;
use super::reduction::Reducer;

/// The signature of a call that its rank has refused.
pub(super) const REFUSED: u64 = 255;

type Root = usize;

/// A collective, with the arguments that are peculiar to it.
#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Barrier,
    Broadcast(Root),
    Gather(Root),
    Gatherv(Root, &'a Blocks<'a>),
    Scatter(Root),
    Scatterv(Root, &'a Blocks<'a>),
    Allgather,
    Allgatherv(&'a Blocks<'a>),
    Alltoall,
    Alltoallv { sent: &'a Blocks<'a>, received: &'a Blocks<'a> },
    Reduce(Root),
    Allreduce,
    ReduceScatter,
    ReduceScatterv { counts: &'a [usize] },
    Scan,
    ExclusiveScan,
    Duplicate,
    Split,
    Create,
}

impl Kind<'_> {
    /// The number on the wire, the name, and the root. That is 0 for a collective that has none.
    #[inline]
    pub(super) fn describe(self) -> (u64, &'static str, Root) {
        match self {
            Self::Barrier => (1, "barrier", 0),
            Self::Broadcast(root) => (2, "broadcast", root),
            Self::Gather(root) => (3, "gather", root),
            Self::Gatherv(root, _) => (4, "gatherv", root),
            Self::Scatter(root) => (5, "scatter", root),
            Self::Scatterv(root, _) => (6, "scatterv", root),
            Self::Allgather => (7, "allgather", 0),
            Self::Allgatherv(_) => (8, "allgatherv", 0),
            Self::Alltoall => (9, "alltoall", 0),
            Self::Alltoallv { .. } => (10, "alltoallv", 0),
            Self::Reduce(root) => (11, "reduce", root),
            Self::Allreduce => (12, "allreduce", 0),
            Self::ReduceScatter => (13, "reduce-scatter", 0),
            Self::ReduceScatterv { .. } => (14, "reduce-scatterv", 0),
            Self::Scan => (15, "scan", 0),
            Self::ExclusiveScan => (16, "exclusive scan", 0),
            Self::Duplicate => (17, "duplicate", 0),
            Self::Split => (18, "split", 0),
            Self::Create => (19, "create", 0),
        }
    }

    #[inline]
    pub fn name(self) -> &'static str {
        self.describe().1
    }

    /// Checks the arguments against the plan's shape, and fills in its steps.
    pub(super) fn plan(self, plan: &mut Plan) -> Result<()> {
        match self {
            Self::Broadcast(root) => algorithms::broadcast(plan, root),
            Self::Gather(root) => algorithms::gather(plan, root),
            Self::Gatherv(root, blocks) => algorithms::gatherv(plan, root, *blocks),
            Self::Scatter(root) => algorithms::scatter(plan, root),
            Self::Scatterv(root, blocks) => algorithms::scatterv(plan, root, *blocks),
            Self::Allgather | Self::Split | Self::Create => algorithms::allgather(plan),
            Self::Allgatherv(blocks) => algorithms::allgatherv(plan, *blocks),
            Self::Alltoall => algorithms::alltoall(plan),
            Self::Alltoallv { sent, received } => algorithms::alltoallv(plan, *sent, *received),
            Self::Reduce(root) => algorithms::reduce(plan, root),
            Self::Allreduce | Self::Barrier | Self::Duplicate => algorithms::allreduce(plan),
            Self::ReduceScatter => algorithms::reduce_scatter(plan),
            Self::ReduceScatterv { counts } => algorithms::reduce_scatterv(plan, counts),
            Self::Scan => algorithms::scan(plan),
            Self::ExclusiveScan => algorithms::exclusive_scan(plan),
        }
    }

    /// Packs a call's kind, root and reduction into one word.
    #[inline]
    pub(super) fn signature(self, reducer: Option<&Reducer>) -> u64 {
        let (number, _, root) = self.describe();
        let (op, datatype) = match reducer {
            None => (0, 0),
            Some(&Reducer::BuiltIn(op, datatype)) => (op as u64 + 1, datatype as u64),
            Some(Reducer::Custom(reduction)) => (255, u64::from(reduction.commutative)),
        };
        (root as u64) << 32 | datatype << 16 | op << 8 | number
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::collective::mismatch::{History, Turn};
    use crate::services::collective::op::{Datatype, Op};

    #[test]
    fn the_tags_and_hashes_keep_their_values() {
        let mut history = History::default();
        let sum = Reducer::BuiltIn(Op::Sum, Datatype::F64);
        let first = history.add(Kind::Barrier.signature(None), 0);
        let second = history.add(Kind::Reduce(3).signature(Some(&sum)), 800);
        assert_eq!(first, Turn { sequence: 0, hash: 2930661796, tag: 243448823808 });
        assert_eq!(second, Turn { sequence: 1, hash: 3969822775, tag: 974632427520 });
    }
}
