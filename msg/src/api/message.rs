//! A message that a matched probe has taken.

use bytemuck::Pod;

use super::{Deadline, Endpoint, Request, Status};
use crate::buffer::{BufferMut, Dst, Seal};
use crate::courier::Begun;
use crate::error::{Error, Failed, Result};
use crate::p2p::{self, receive};
use crate::state::RequestId;

/// A message that no other receive can match any more. Dropping this drops the message.
#[must_use = "dropping it drops the message"]
pub struct Message<'e> {
    pub(super) endpoint: &'e Endpoint,
    /// Taken as the message is received.
    pub(super) claim: Option<RequestId>,
    pub(super) status: Status,
    /// That of the view which has probed.
    pub(super) deadline: Deadline,
}

impl<'e> Message<'e> {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it, within the deadline of the view that has probed.
    pub fn recv<T: Pod>(mut self, into: &mut [T]) -> Result<Status> {
        let id = self.claim.take().expect("a message is received only once");
        let mut engine = self.endpoint.engine();
        receive::redeem(&mut engine.core, id, Dst::of(into));
        let deadline = self.deadline.resolve(&engine);
        super::block_on(&mut engine, id, deadline)
    }

    /// Starts to receive it. If that is refused, for want of memory or because another endpoint's
    /// scope has lent the buffer, the message goes to the next matching receive.
    pub fn irecv<B: BufferMut>(mut self, into: B) -> Result<Request<'e, B>, Failed<B>> {
        let id = self.claim.take().expect("a message is received only once");
        let started = Request::resume(self.endpoint, "receive", into, |engine, into| {
            receive::redeem(&mut engine.core, id, into.dst(Seal));
            Ok(Begun::Open(id))
        });
        started.inspect_err(|_| self.let_go(id))
    }

    fn let_go(&self, id: RequestId) {
        let mut engine = self.endpoint.engine();
        engine.orphan(id, None);
        engine.put_back();
        engine.after_call();
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.claim {
            p2p::abort(&mut self.endpoint.engine().core, id, &Error::cancelled());
            self.let_go(id);
        }
    }
}

impl std::fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
