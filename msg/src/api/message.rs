//! A message that a matched probe has taken.

use bytemuck::Pod;

use tautline_core::{Error, Issued, RequestId, Result, Status};

use super::engine::{Borrowed, block_on};
use super::request::orphan;
use super::{Deadline, Endpoint, Failed, Request};
use crate::buffer::{BufferMut, Seal, borrow_mut};

/// A message that no other receive can match any more. Dropping this drops the message.
#[must_use = "dropping it drops the message"]
pub struct Message<'e> {
    endpoint: &'e Endpoint,
    /// `None` once the message is being received.
    claim: Option<RequestId>,
    status: Status,
    /// The deadline of the view that has probed.
    deadline: Deadline,
}

impl<'e> Message<'e> {
    #[inline]
    pub(super) fn new(
        endpoint: &'e Endpoint,
        claim: RequestId,
        status: Status,
        deadline: Deadline,
    ) -> Self {
        Self { endpoint, claim: Some(claim), status, deadline }
    }

    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it, within the deadline of the view that has probed.
    pub fn recv<T: Pod>(mut self, into: &mut [T]) -> Result<Status> {
        let id = self.claim.take().expect("a message is received only once");
        let mut engine = self.endpoint.engine();
        let deadline = self.deadline.resolve(&engine);
        borrow_mut(into, |into| {
            engine.parts().0.receive_claimed(id, into);
            block_on(&mut engine, id, deadline)
        })
    }

    /// Starts to receive it. If that is refused, because another endpoint's scope has lent the
    /// buffer, the message goes to the next matching receive.
    pub fn irecv<B: BufferMut>(mut self, into: B) -> Result<Request<'e, B>, Failed<B>> {
        let id = self.claim.take().expect("a message is received only once");
        let begin = |engine: &mut Borrowed<'_>, into: &mut B| {
            engine.parts().0.receive_claimed(id, into.dst(Seal));
            Ok(Issued::Pending(id))
        };
        let started = Request::start_with(self.endpoint, "receive", into, begin, |engine, _| {
            engine.after_call()
        });
        started.inspect_err(|_| orphan(self.endpoint, id, ()))
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.claim {
            self.endpoint.engine().parts().0.abort(id, &Error::cancelled());
            orphan(self.endpoint, id, ());
        }
    }
}

impl std::fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
