//! Revoke, the failed set, agreement and shrink.

use std::sync::Arc;

use crate::api::block_on;
use crate::buffer::{BufferMut, Dst, Seal};
use crate::communicator::Proposal;
use crate::courier::Begun;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, Failed, Result};
use crate::fault::agreement::{Ballot, Loss, Purpose};
use crate::fault::redirect;
use crate::state::{Members, RequestId};
use crate::{Cause, Comm, Request};

/// # Recovering from failures
///
/// These follow ULFM, the MPI Forum's proposal for fault tolerance.
impl<'e> Comm<'e> {
    /// Ends every open and future operation on it at every rank, with
    /// [`Revoked`](crate::ErrorKind::Revoked), except agreements and [`Comm::shrink`]. Messages
    /// that have not been received are dropped.
    ///
    /// One rank calls it, and it does not wait. The notice spreads as ranks call the library.
    pub fn revoke(&self) -> Result<()> {
        let mut engine = self.endpoint.engine();
        let Engine { core, protocols, .. } = &mut *engine;
        core.contexts.live(self.id).map_err(|error| error.during("revoke"))?;
        protocols.faults.revokes.revoke(core, self.id);
        engine.after_call();
        Ok(())
    }

    /// Makes progress, and says whether this rank knows it to be revoked. Never blocks.
    pub fn is_revoked(&self) -> Result<bool> {
        let mut engine = self.endpoint.engine();
        engine.poll_until(|_| false);
        Ok(engine.core.contexts.live(self.id)?.revoked)
    }

    /// Makes progress, and lists the ranks that this one knows to have failed, in the order in
    /// which it heard of them. Never blocks.
    pub fn failed_ranks(&self) -> Result<Vec<usize>> {
        let mut engine = self.endpoint.engine();
        engine.poll_until(|_| false);
        Ok(engine.core.contexts.live(self.id)?.failed.iter().map(|&rank| rank as usize).collect())
    }

    /// Acknowledges the first `count` of [`Comm::failed_ranks`], so that they no longer interrupt
    /// receives from any source or fail agreements. Returns how many are acknowledged now: zero
    /// only asks, and the size acknowledges all.
    pub fn acknowledge_failed(&self, count: usize) -> Result<usize> {
        let core = &mut self.endpoint.engine().core;
        let context = core.contexts.live(self.id)?;
        let acknowledged = context.acknowledged.max(count.min(context.failed.len()));
        context.acknowledged = acknowledged;
        if context.redirect.is_some() {
            redirect::forget_replaced(context, &core.processes);
        }
        Ok(acknowledged)
    }

    /// Replaces `flag` with the bitwise AND of the flags of all live ranks. Every rank that returns
    /// gets the same flag and the same outcome, whoever dies and whenever.
    ///
    /// The outcome is [`RankFailed`](crate::ErrorKind::RankFailed) if there is a failure that not
    /// every rank had acknowledged. The flag is valid then too, and [`Comm::failed_ranks`] includes
    /// every rank that had no say. Neither a revoke nor a deadline ends it: to give up on a rank
    /// that hangs, use [`Comm::iagree`] and [`Comm::evict`].
    pub fn agree(&self, flag: &mut u64) -> Result<()> {
        let mut engine = self.endpoint.engine();
        let ballot = Ballot { flag: *flag, ..Ballot::default() };
        let purpose = Purpose::Flag(Dst::of(std::slice::from_mut(flag)));
        let id = self.enter(&mut engine, ballot, purpose);
        let outcome = id.and_then(|id| block_on(&mut engine, id, None));
        outcome.map(drop).map_err(|error| error.during("agree"))
    }

    /// Starts a [`Comm::agree`] on the one `u64` in `flag`. It cannot be cancelled. All ranks must
    /// start their agreements and shrinks in the same order, and 1,024 can be open at once.
    pub fn iagree<B: BufferMut>(&self, flag: B) -> Result<Request<'e, B>, Failed<B>> {
        Request::start(self.endpoint, "agree", flag, |engine, flag| {
            let into = flag.dst(Seal);
            let flag = bytemuck::try_pod_read_unaligned(into.as_src().bytes()).map_err(|_| {
                Error::invalid(format!("the flag must have 8 bytes, not {}", into.len()))
            })?;
            let ballot = Ballot { flag, ..Ballot::default() };
            self.enter(engine, ballot, Purpose::Flag(into)).map(Begun::Open)
        })
    }

    /// A communicator of the ranks that are left, in their order. All of them call it, and get the
    /// same one. It leaves out every rank that any of them knew to be gone, and neither a failure
    /// nor a revoke stops it.
    pub fn shrink(&self) -> Result<Self> {
        let shrink = || {
            let old = self.endpoint.engine().core.contexts.live(self.id)?.members.clone();
            let proposal = Proposal::new(self);
            let mut engine = self.endpoint.engine();
            let ballot = Ballot { context: proposal.offer, ..Ballot::default() };
            let id = self.enter(&mut engine, ballot, Purpose::Keep)?;
            let decision = await_decision(engine, id)?;
            let left = (0..).zip(old.iter()).filter(|(rank, _)| !decision.lost.contains_key(rank));
            let members = Members::new(Vec::from_iter(left.map(|(_, &member)| member)));
            proposal.adopt(decision.context, Arc::new(members))
        };
        shrink().map_err(|error| error.during("shrink"))
    }

    fn enter(
        &self,
        engine: &mut Engine,
        mut ballot: Ballot,
        purpose: Purpose,
    ) -> Result<RequestId> {
        let Engine { core, protocols, .. } = engine;
        let context = core.contexts.live(self.id)?;
        context.check_fixed_members()?;
        if protocols.faults.notice.me().incarnation > 0 && self.id == self.endpoint.world_id() {
            return Err(Error::invalid("a replacement is not in the others' world; repair first"));
        }
        for &rank in &context.failed[..context.acknowledged] {
            let failure = core.processes[context.members[rank as usize]].failure.as_ref();
            let cause = failure.map_or(Cause::Crashed, |failure| failure.cause());
            ballot.lost.insert(rank, Loss { cause, acknowledged: true });
        }
        let among = (self.id, self.id.context(), context.members.clone());
        protocols.faults.agreements.start(core, among, ballot, purpose)
    }
}

/// Waits for an agreement with [`Purpose::Keep`].
pub(super) fn await_decision(mut engine: Borrowed<'_>, id: RequestId) -> Result<Ballot> {
    block_on(&mut engine, id, None)?;
    Ok(engine.protocols.faults.agreements.take_decision(id).expect("its decision has been kept"))
}
