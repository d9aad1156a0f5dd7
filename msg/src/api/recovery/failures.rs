//! Reading failure events, listing pending sends, and evicting a rank that hangs.

use tautline_core::{Channel, CommId, Envelope, Error, Result, SendState};
use tautline_driver::Cause;

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::api::values::Deadline;
use crate::services::failures::FailureEvent;

/// A send that has not completed. [`Endpoint::pending_sends`] lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSend {
    /// Its communicator.
    pub comm: CommId,
    /// The receiver's rank there.
    pub to: usize,
    /// The message's tag.
    pub tag: u64,
    /// Its length.
    pub bytes: usize,
    /// What the send waits for.
    pub state: SendState,
}

impl Endpoint {
    /// Makes progress, and takes the oldest failure that has not been reported. Never blocks.
    ///
    /// Every failure in the job is reported once, at every rank. A rank that closes its endpoint
    /// has not failed. The latest failure of each rank, and of each outside peer whose communicator
    /// still exists, is kept until it is taken. Other events are dropped once 1,024 have piled up.
    pub fn poll_failure(&self) -> Option<FailureEvent> {
        let mut engine = self.engine();
        engine.poll_until(|engine| !engine.services().failures.is_empty());
        engine.parts().1.failures.pop()
    }

    /// As [`Endpoint::poll_failure`], but waits for a failure until the deadline.
    pub fn wait_failure(&self, deadline: impl Into<Deadline>) -> Option<FailureEvent> {
        let deadline = self.resolve(deadline);
        let mut engine = self.engine();
        engine.wait_until(deadline, |engine| !engine.services().failures.is_empty());
        engine.parts().1.failures.pop()
    }

    /// Lists the caller's sends that have not completed, in no particular order. Makes no progress.
    pub fn pending_sends(&self) -> Vec<PendingSend> {
        let engine = self.engine();
        let cx = engine.cx();
        let sends = cx.requests().running().filter_map(|(_, request)| cx.describe_send(request));
        let describe = |(Envelope { comm, channel, to, tag, .. }, bytes, state)| {
            (channel == Channel::User).then_some(PendingSend { comm, to, tag, bytes, state })
        };
        sends.filter_map(describe).collect()
    }
}

impl Comm<'_> {
    /// Gives up a rank that hangs. The rank fails with [`Cause::Evicted`], in every communicator and
    /// at every rank, and cannot come back. Its process is not killed.
    pub fn evict(&self, rank: usize) -> Result<()> {
        let mut engine = self.endpoint().engine();
        let cx = engine.parts().0;
        let entry = cx.comms().live(self.id()).map_err(|error| error.during("evict"))?;
        let process = entry.member(rank).map_err(|error| error.during("evict"))?;
        if rank == self.rank() {
            return Err(Error::invalid("a rank cannot evict itself").during("evict"));
        }
        cx.declare_failed(process, Cause::Evicted);
        // In a redirecting communicator, the process may be replaced and forgotten meanwhile.
        engine.wait_until(None, |engine| !engine.cx().peers().is_alive(process));
        Ok(())
    }
}
