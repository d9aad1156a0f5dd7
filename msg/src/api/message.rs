//! A message that a matched probe has taken.

use bytemuck::Pod;

use super::{Endpoint, Request, Status};
use crate::buffer::{BufferMut, Dst, Seal};
use crate::courier::Begun;
use crate::error::{Failed, Result};
use crate::p2p::{receive, unread};
use crate::state::RequestId;

/// A message that no other receive can match meanwhile. Dropping this puts the message back in its
/// place, for the next matching receive or probe.
#[must_use = "dropping it puts the message back"]
pub struct Message<'e> {
    pub(super) endpoint: &'e Endpoint,
    /// Taken as the message is received.
    pub(super) claim: Option<RequestId>,
    pub(super) status: Status,
}

impl<'e> Message<'e> {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    pub fn recv<T: Pod>(mut self, into: &mut [T]) -> Result<Status> {
        let id = self.claim.take().expect("a message is received only once");
        let mut engine = self.endpoint.engine();
        receive::redeem(&mut engine.core, id, Dst::of(into));
        super::block_on(&mut engine, id, None)
    }

    /// Starts to receive it. This is refused only for a buffer from another endpoint's scope.
    pub fn irecv<B: BufferMut>(mut self, into: B) -> Result<Request<'e, B>, Failed<B>> {
        Request::resume(self.endpoint, "receive", into, |engine, into| {
            let id = self.claim.take().expect("a message is received only once");
            receive::redeem(&mut engine.core, id, into.dst(Seal));
            Ok(Begun::Open(id))
        })
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.claim {
            let mut engine = self.endpoint.engine();
            unread::reclaim(&mut engine.core, id);
            engine.orphan(id, None);
            engine.put_back();
            engine.after_call();
        }
    }
}

impl std::fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
