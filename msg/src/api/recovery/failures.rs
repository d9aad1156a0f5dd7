//! Reading failure events, listing pending sends, and evicting a rank that hangs.

use crate::api::{Comm, Deadline, Endpoint};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fault::FailureEvent;
use crate::p2p::send::Phase;
use crate::state::{CommId, State};
use crate::wire::Channel;
use tautline_driver::Cause;

/// A send that has not completed. See [`Endpoint::pending_sends`].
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

/// What a pending send waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendState {
    /// The link, which takes a call by the receiver.
    Connecting,
    /// Room on the link: the receiver has not taken in what was sent before.
    AwaitingCredit,
    /// The receiver's answer. One that fetches the data itself answers only when it has it all.
    AwaitingMatch,
    /// The data is on its way out.
    Transferring,
    /// A replacement for its receiver. See [`Endpoint::redirecting`].
    AwaitingReplacement,
}

impl Endpoint {
    /// Makes progress, and takes the oldest failure that has not been reported. Never blocks.
    ///
    /// Every failure in the job is reported once, at every rank. A rank that closes its endpoint
    /// has not failed. The latest failure of each rank, and of each outside peer whose communicator
    /// still exists, is kept until it is taken. Other events are dropped once 1,024 have piled up.
    pub fn poll_failure(&self) -> Option<FailureEvent> {
        let mut engine = self.engine();
        engine.poll_until(|engine| !engine.protocols.faults.notice.events.is_empty());
        engine.protocols.faults.notice.events.pop()
    }

    /// As [`Endpoint::poll_failure`], but waits for a failure until the deadline.
    pub fn wait_failure(&self, deadline: impl Into<Deadline>) -> Option<FailureEvent> {
        let deadline = deadline.into();
        let mut engine = self.engine();
        let deadline = deadline.resolve(&engine);
        engine.wait_until(deadline, |engine| !engine.protocols.faults.notice.events.is_empty());
        engine.protocols.faults.notice.events.pop()
    }

    /// Lists the caller's sends that have not completed, in no particular order. Makes no progress.
    pub fn pending_sends(&self) -> Vec<PendingSend> {
        let core = &self.engine().core;
        let sends = core.requests.unfinished().filter_map(|(_, request)| {
            let State::Send(send) = &request.state else { return None };
            let is_up = core.processes[send.to].link.as_ref().is_some_and(|link| link.up);
            let state = match send.phase {
                Phase::Queued if is_up => SendState::AwaitingCredit,
                Phase::Queued => SendState::Connecting,
                Phase::Offered(_) => SendState::AwaitingMatch,
                Phase::Streaming(_) | Phase::Flushing => SendState::Transferring,
                Phase::Parked { .. } => SendState::AwaitingReplacement,
            };
            let (to, tag, bytes) = (send.to_rank as usize, send.head.argument, send.data.len());
            let pending = PendingSend { comm: request.comm, to, tag, bytes, state };
            (send.head.channel == Channel::User as u8).then_some(pending)
        });
        sends.collect()
    }
}

/// Puts an event that never reached the program back at the front of the queue.
pub(crate) fn put_back_event(engine: &mut Engine, event: FailureEvent) {
    engine.protocols.faults.notice.events.put_back(event);
    engine.eventful = true;
}

impl Comm<'_> {
    /// Gives up a rank that hangs. The rank fails with [`Cause::Evicted`], in every communicator and
    /// at every rank, and cannot come back. Its process is not killed.
    pub fn evict(&self, rank: usize) -> Result<()> {
        let mut engine = self.endpoint.engine();
        let context = engine.core.contexts.live(self.id).map_err(|error| error.during("evict"))?;
        let rank = self.member(rank).map_err(|error| error.during("evict"))?;
        if rank == context.rank {
            return Err(Error::invalid("a rank cannot evict itself").during("evict"));
        }
        let process = context.members[rank as usize];
        let Engine { core, courier, protocols, .. } = &mut *engine;
        protocols.faults.notice.condemn(core, courier, process, Cause::Evicted);
        // In a redirecting communicator, the process may be replaced and forgotten meanwhile.
        engine.wait_until(None, |engine| {
            engine.core.processes.get(process).is_none_or(|it| it.failure.is_some())
        });
        Ok(())
    }
}
