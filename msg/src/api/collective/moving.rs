//! The collectives that only move data.

use bytemuck::Pod;
use tautline_core::{Dst, Result};

use super::call::{Call, Started};
use super::input::{HeldInput, InPlace, Input};
use crate::api::comm::Comm;
use crate::buffer::{BufferMut, Seal};
use crate::services::collective::{Blocks, Kind, Memory};

/// # Collectives
///
/// Every rank calls the same collectives in the same order, with the same root, and with types and
/// lengths that agree. Bytes agree with any type. Each rank may choose the blocking or the
/// non-blocking form, and [`InPlace`] or not.
///
/// Once a member has failed, collectives end with [`RankFailed`](crate::ErrorKind::RankFailed),
/// though other ranks may have finished the same call. After an error the output's contents are
/// unspecified.
///
/// A collective cannot be undone. A rank that reaches the deadline of [`Comm::within`], or cancels
/// the request, gives it up: this and all later collectives on the communicator then end with
/// [`Abandoned`](crate::ErrorKind::Abandoned) on every rank, while messages still work. To wait for
/// a while without giving up, use [`Request::wait_until`](crate::Request::wait_until).
impl<'e> Comm<'e> {
    /// Returns once every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        Call::new(self, Kind::Barrier).run_inlined::<u8>(InPlace, &mut [])
    }

    /// Starts a [`Comm::barrier`].
    pub fn ibarrier(&self) -> Started<'e, ()> {
        let memory = |(): &mut ()| Memory::of::<u8>(None, Dst::EMPTY);
        Call::new(self, Kind::Barrier).start_on((), memory)
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        Call::new(self, Kind::Broadcast(root)).run(InPlace, data)
    }

    /// Starts a [`Comm::broadcast`].
    pub fn ibroadcast<B: BufferMut>(&self, root: usize, data: B) -> Started<'e, B> {
        let memory = |data: &mut B| Memory::of::<B::Item>(None, data.dst(Seal));
        Call::new(self, Kind::Broadcast(root)).start_on(data, memory)
    }

    /// Collects every rank's `input` in the root's `output`, in rank order. The other ranks'
    /// `output` is left alone.
    ///
    /// In place, the root's block is already where it belongs, and each other rank sends its
    /// `output`.
    pub fn gather<T: Pod>(
        &self,
        root: usize,
        input: impl Input<T>,
        output: &mut [T],
    ) -> Result<()> {
        Call::new(self, Kind::Gather(root)).run(input, output)
    }

    /// Starts a [`Comm::gather`].
    pub fn igather<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        root: usize,
        input: I,
        output: O,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Gather(root)).start(input, output)
    }

    /// As [`Comm::gather`], into the root's `blocks`. The other ranks' `blocks` are ignored.
    pub fn gatherv<T: Pod>(
        &self,
        root: usize,
        input: impl Input<T>,
        output: &mut [T],
        blocks: Blocks<'_>,
    ) -> Result<()> {
        Call::new(self, Kind::Gatherv(root, &blocks)).run(input, output)
    }

    /// Starts a [`Comm::gatherv`].
    pub fn igatherv<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        root: usize,
        input: I,
        output: O,
        blocks: Blocks<'_>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Gatherv(root, &blocks)).start(input, output)
    }

    /// Sends each rank an equal block of the root's `input`, in rank order. The other ranks'
    /// `input` is ignored.
    ///
    /// In place, the root's `output` holds all blocks and is only read.
    pub fn scatter<T: Pod>(
        &self,
        root: usize,
        input: impl Input<T>,
        output: &mut [T],
    ) -> Result<()> {
        Call::new(self, Kind::Scatter(root)).run(input, output)
    }

    /// Starts a [`Comm::scatter`].
    pub fn iscatter<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        root: usize,
        input: I,
        output: O,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Scatter(root)).start(input, output)
    }

    /// As [`Comm::scatter`], from the root's `blocks`. The other ranks' `blocks` are ignored.
    pub fn scatterv<T: Pod>(
        &self,
        root: usize,
        input: impl Input<T>,
        blocks: Blocks<'_>,
        output: &mut [T],
    ) -> Result<()> {
        Call::new(self, Kind::Scatterv(root, &blocks)).run(input, output)
    }

    /// Starts a [`Comm::scatterv`].
    pub fn iscatterv<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        root: usize,
        input: I,
        blocks: Blocks<'_>,
        output: O,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Scatterv(root, &blocks)).start(input, output)
    }

    /// Collects every rank's `input` in every rank's `output`, in rank order.
    ///
    /// In place, this rank's block is already where it belongs.
    pub fn allgather<T: Pod>(&self, input: impl Input<T>, output: &mut [T]) -> Result<()> {
        Call::new(self, Kind::Allgather).run(input, output)
    }

    /// Starts an [`Comm::allgather`].
    pub fn iallgather<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Allgather).start(input, output)
    }

    /// As [`Comm::allgather`], into `blocks`, whose counts are the same on all ranks.
    pub fn allgatherv<T: Pod>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        blocks: Blocks<'_>,
    ) -> Result<()> {
        Call::new(self, Kind::Allgatherv(&blocks)).run(input, output)
    }

    /// Starts an [`Comm::allgatherv`].
    pub fn iallgatherv<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
        blocks: Blocks<'_>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Allgatherv(&blocks)).start(input, output)
    }

    /// Sends block `r` of `input` to rank `r`, and receives block `r` of `output` from it.
    pub fn alltoall<T: Pod>(&self, input: impl Input<T>, output: &mut [T]) -> Result<()> {
        Call::new(self, Kind::Alltoall).run(input, output)
    }

    /// Starts an [`Comm::alltoall`].
    pub fn ialltoall<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        output: O,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Alltoall).start(input, output)
    }

    /// As [`Comm::alltoall`], with blocks of any length. In place, `sent` is taken to be
    /// `received`.
    pub fn alltoallv<T: Pod>(
        &self,
        input: impl Input<T>,
        sent: Blocks<'_>,
        output: &mut [T],
        received: Blocks<'_>,
    ) -> Result<()> {
        Call::new(self, Kind::Alltoallv { sent: &sent, received: &received }).run(input, output)
    }

    /// Starts an [`Comm::alltoallv`].
    pub fn ialltoallv<I: HeldInput<O::Item>, O: BufferMut>(
        &self,
        input: I,
        sent: Blocks<'_>,
        output: O,
        received: Blocks<'_>,
    ) -> Started<'e, (I, O)> {
        Call::new(self, Kind::Alltoallv { sent: &sent, received: &received }).start(input, output)
    }
}
