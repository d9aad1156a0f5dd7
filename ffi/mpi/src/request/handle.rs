//! The request handles that need no slot in the table: [`COMPLETE`], and those of raw requests.
//!
//! The fast path posts a receive as a [`RawRequest`], and hands its number out as the handle.

use std::num::NonZeroU64;

use tautline::RawRequest;

use crate::prelude::*;

/// The handle of every operation that completed as it was started.
pub const COMPLETE: MPI_Request = MPI_Request(usize::MAX);

/// Set in the handle of a raw request. No table has enough slots to set it.
const RAW_BIT: usize = 1 << 31;

#[inline(always)]
pub fn handle_of(raw: RawRequest) -> MPI_Request {
    MPI_Request(raw.0 as usize | RAW_BIT)
}

#[inline(always)]
pub fn raw_of(request: MPI_Request) -> Option<RawRequest> {
    (request.0 & RAW_BIT != 0).then_some(RawRequest((request.0 ^ RAW_BIT) as u64))
}

/// The mark that a raw request carries, which is the handle of its communicator.
#[inline(always)]
pub fn mark_of(comm: MPI_Comm) -> Option<NonZeroU64> {
    NonZeroU64::new(comm.0 as u64)
}

/// Frees a request and stores its status, if it is [`COMPLETE`] or a raw request for which `reap`
/// returns a status. Returns `None`, and changes nothing, for any other request.
#[inline(always)]
pub fn complete_fast(
    request: &mut MPI_Request,
    status: Out<MPI_Status>,
    reap: impl FnOnce(RawRequest) -> Option<tautline::Status>,
) -> Option<()> {
    match *request {
        COMPLETE => status.report(MPI_Status::EMPTY),
        other => status.report(reap(raw_of(other)?)?.into()),
    }
    *request = MPI_REQUEST_NULL;
    Some(())
}
