//! Pure functions that check a call's arguments and plan this rank's part in it.
//!
//! All ranks must choose the same algorithm. So the choice depends only on the number of ranks, the
//! length of the data, the kind of reduction, and whether all ranks share a host.

mod alltoall;
mod circulant;
mod moving;
mod partial;
mod reducing;
mod scan;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use alltoall::{alltoall, alltoallv};
pub(crate) use moving::{allgather, allgatherv, broadcast, gather, gatherv, scatter, scatterv};
pub(crate) use reducing::{allreduce, reduce, reduce_scatter, reduce_scatterv};
pub(crate) use scan::{exclusive_scan, scan};

/// Up to this length, a message costs far less than a round of waiting.
const TINY_BYTES: usize = 512;
/// How many ranks one rank serves in a round of such messages.
const WIDE_FAN: usize = 8;
/// Above this length, the bytes cost more than the rounds.
const LARGE_BYTES: usize = 32 << 10;

fn fan_for(len: usize) -> usize {
    if len <= TINY_BYTES { WIDE_FAN } else { 2 }
}
