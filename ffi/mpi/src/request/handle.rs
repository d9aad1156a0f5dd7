//! The request handles that need no slot in the table: [`COMPLETE`], and those of raw requests.
//!
//! The fast path starts a send or a receive as a [`RawRequest`], and hands its number out as the handle.

use std::num::NonZeroU64;

use tautline::raw::RawRequest;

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

/// What a raw request does.
#[derive(Clone, Copy)]
pub enum Direction {
    Receive,
    Send,
}

/// The cookie that a raw request carries: its communicator's handle and its direction.
#[inline(always)]
pub fn cookie_of(comm: MPI_Comm, direction: Direction) -> Option<NonZeroU64> {
    let bit = if matches!(direction, Direction::Send) { RAW_BIT } else { 0 };
    NonZeroU64::new((comm.0 | bit) as u64)
}

/// The inverse of [`cookie_of`].
pub fn parse_cookie(cookie: NonZeroU64) -> (MPI_Comm, Direction) {
    let bits = cookie.get() as usize;
    (
        MPI_Comm(bits & !RAW_BIT),
        if bits & RAW_BIT == 0 { Direction::Receive } else { Direction::Send },
    )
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
