//! The collectives that combine data.

use bytemuck::Pod;
use tautline_core::Result;

use super::call::{Call, Started};
use super::input::{HeldInput, Input};
use crate::api::comm::Comm;
use crate::buffer::BufferMut;
use crate::services::collective::{Kind, Reduce};

/// # Reductions
///
/// These are collectives that combine the ranks' inputs element by element. How the operands are
/// grouped depends only on the arguments and the number of ranks, never on timing.
///
/// ```
/// # let endpoint = tautline::init()?;
/// # let world = endpoint.world();
/// use tautline::{InPlace, Op, Reduction};
///
/// let mut total = [0.0];
/// world.allreduce(&[0.5], &mut total, Op::Sum)?;
/// assert_eq!(total, [0.5 * world.size() as f64]);
///
/// // The least value, with the lowest rank that has it.
/// let least = Reduction::new(|a: [u64; 2], b| a.min(b)).commutative();
/// let mut best = [[7, world.rank() as u64]];
/// world.allreduce(InPlace, &mut best, &least)?;
/// assert_eq!(best, [[7, 0]]);
/// # Ok::<(), tautline::Error>(())
/// ```
impl<'e> Comm<'e> {
    /// Leaves the result in the root's `output`. The other ranks' `output` is left alone.
    pub fn reduce<T: Pod>(
        &self,
        root: usize,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::Reduce(root)).reducing(op).run(input, output)
    }

    /// Starts a [`Comm::reduce`].
    pub fn ireduce<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        root: usize,
        input: I,
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Reduce(root)).reducing(op).start(input, output)
    }

    /// Leaves the result, with the very same bits, in every rank's `output`.
    #[inline]
    pub fn allreduce<T: Pod>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::Allreduce).reducing(op).run_inlined(input, output)
    }

    /// Starts an [`Comm::allreduce`].
    pub fn iallreduce<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Allreduce).reducing(op).start(input, output)
    }

    /// Cuts the result into equal blocks, and leaves block `r` in rank `r`'s `output`.
    ///
    /// In place, `output` holds the whole input, and gets the block at its start.
    pub fn reduce_scatter<T: Pod>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::ReduceScatter).reducing(op).run(input, output)
    }

    /// Starts a [`Comm::reduce_scatter`].
    pub fn ireduce_scatter<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::ReduceScatter).reducing(op).start(input, output)
    }

    /// As [`Comm::reduce_scatter`], with blocks of `counts` of the reduction's elements.
    pub fn reduce_scatterv<T: Pod>(
        &self,
        input: impl Input<T>,
        counts: &[usize],
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::ReduceScatterv { counts }).reducing(op).run(input, output)
    }

    /// Starts a [`Comm::reduce_scatterv`].
    pub fn ireduce_scatterv<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        counts: &[usize],
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::ReduceScatterv { counts }).reducing(op).start(input, output)
    }

    /// Leaves the result over this rank and all lower ones in `output`.
    pub fn scan<T: Pod>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::Scan).reducing(op).run(input, output)
    }

    /// Starts a [`Comm::scan`].
    pub fn iscan<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Scan).reducing(op).start(input, output)
    }

    /// Leaves the result over all lower ranks in `output`. Rank 0's `output` is left alone.
    pub fn exclusive_scan<T: Pod>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Reduce<T>,
    ) -> Result<()> {
        Call::new(self, Kind::ExclusiveScan).reducing(op).run(input, output)
    }

    /// Starts an [`Comm::exclusive_scan`].
    pub fn iexclusive_scan<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
        op: impl Reduce<O::Item>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::ExclusiveScan).reducing(op).start(input, output)
    }
}
