//! Receives that the MPI library posts with no object of its own. None of this is covered by the
//! promise of compatibility.

use std::num::NonZeroU64;

use super::{Comm, Endpoint, Request, Status};
use crate::buffer::{BufferMut, Foreign, Seal};
use crate::engine::{Borrowed, Holder};
use crate::matching::Pattern;
use crate::state::RequestId;

/// Names such a receive, until it is reaped or redeemed. Bit 31 is clear.
#[derive(Clone, Copy)]
pub struct RawRequest(pub u64);

impl RawRequest {
    /// Posts a receive, or does nothing. `mark` comes back with [`RawRequest::redeem`].
    #[inline(always)]
    pub fn post(
        comm: &Comm<'_>,
        (from, tag): (u32, u64),
        mut into: Foreign,
        mark: NonZeroU64,
    ) -> Option<Self> {
        let (pattern, into) = (Pattern { source: Some(from), tag: Some(tag) }, into.dst(Seal));
        comm.endpoint
            .engine()
            .post_directly(comm.id, pattern, into, Some(mark))
            .map(|id| Self(id.0))
    }

    /// All that are open with this mark, or with any.
    pub fn all(endpoint: &Endpoint, mark: Option<NonZeroU64>) -> Vec<Self> {
        endpoint.engine().core.requests.marked(mark).map(|id| Self(id.0)).collect()
    }

    /// Whether any request is open on the communicator.
    pub fn may_exist_on(comm: &Comm<'_>) -> bool {
        comm.endpoint.engine().core.contexts.live(comm.id).is_ok_and(|context| context.holds > 0)
    }

    /// Whether the receive has ended. `None` if the chit is stale.
    #[inline]
    pub fn is_done(self, endpoint: &Endpoint) -> Option<bool> {
        let (id, requests) = (RequestId(self.0), &endpoint.engine().core.requests);
        requests.get(id)?.mark.map(|_| requests.is_done(id))
    }

    /// Ends a receive that has succeeded, after a short wait for the message if need be.
    #[inline(always)]
    pub fn reap_soon(self, endpoint: &Endpoint) -> Option<Status> {
        endpoint.engine().complete_quickly(RequestId(self.0), Holder::RawRequest)
    }

    /// Trades it for an ordinary request.
    pub fn redeem(self, endpoint: &Endpoint) -> Option<(Request<'_, Foreign>, NonZeroU64)> {
        let (id, mut engine) = (RequestId(self.0), endpoint.engine());
        let mark = engine.core.requests.get_mut(id)?.mark.take()?;
        Some((Request::open(endpoint, Foreign::NONE, id), mark))
    }
}

/// Ends receives that have succeeded. No other call may be made on the endpoint while it lives.
pub struct Reaper<'e>(Borrowed<'e>);

impl<'e> Reaper<'e> {
    /// Borrows the endpoint.
    #[inline(always)]
    pub fn new(endpoint: &'e Endpoint) -> Self {
        Self(endpoint.engine())
    }

    /// `None` if the receive is open, has failed, or is stale.
    #[inline(always)]
    pub fn reap(&mut self, chit: RawRequest) -> Option<Status> {
        self.0.reap(RequestId(chit.0), Holder::RawRequest)
    }
}
