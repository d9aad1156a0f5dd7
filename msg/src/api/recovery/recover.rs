//! Revoke, the failed set, agreement and shrink.

use std::sync::Arc;

use crate::api::block_on;
use crate::api::communicator::Proposal;
use crate::buffer::{BufferMut, Dst, Seal};
use crate::courier::Begun;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Failed, Result};
use crate::services::recovery::agreement::{Ballot, Call, Loss, Purpose};
use crate::services::recovery::redirect;
use crate::state::{Contexts, Members, RequestId};
use crate::{Cause, Comm, CommId, Endpoint, Request};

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
    /// that hangs, use [`Comm::iagree`], [`Comm::absent_ranks`] and [`Comm::evict`].
    ///
    /// Nothing is decided, and the flag stays as it was, if another rank is in a shrink instead
    /// ([`Mismatch`](crate::ErrorKind::Mismatch)) or its pump has refused its call
    /// ([`Abandoned`](crate::ErrorKind::Abandoned)). The next agreement works as usual.
    pub fn agree(&self, flag: &mut u64) -> Result<()> {
        self.vote(Call::Agree, flag)
    }

    /// Returns once every live member has called it, whoever dies and whatever is revoked. It takes
    /// a turn among the agreements, and any other that it meets fails.
    #[doc(hidden)]
    pub fn agree_to_leave(&self) -> Result<()> {
        self.vote(Call::Leave, &mut 0)
    }

    /// Uses up the turn of an agreement or shrink that a layer above has refused, and that its
    /// caller will not repeat. The other ranks' calls fail.
    #[doc(hidden)]
    pub fn forgo_agreement(&self) {
        forgo_agreement(&mut self.endpoint.engine(), self.id);
    }

    fn vote(&self, call: Call, flag: &mut u64) -> Result<()> {
        let mut engine = self.endpoint.engine();
        let ballot = Ballot { calls: call as u32, flag: *flag, ..Ballot::default() };
        let purpose = Purpose::Flag(Dst::of(std::slice::from_mut(flag)));
        let id = self.enter(&mut engine, ballot, purpose);
        let outcome = id.and_then(|id| block_on(&mut engine, id, None));
        outcome.map(drop).map_err(|error| error.during("agree"))
    }

    /// Starts a [`Comm::agree`] on the one `u64` in `flag`. It cannot be cancelled. All ranks must
    /// start their agreements and shrinks in the same order, and 1,024 can be open at once.
    pub fn iagree<B: BufferMut>(&self, flag: B) -> Result<Request<'e, B>, Failed<B>> {
        let started = Request::start(self.endpoint, "agree", flag, |engine, flag| {
            let into = flag.dst(Seal);
            let flag = bytemuck::try_pod_read_unaligned(into.as_src().bytes()).map_err(|_| {
                Error::invalid(format!("the flag must have 8 bytes, not {}", into.len()))
            })?;
            let ballot = Ballot { calls: Call::Agree as u32, flag, ..Ballot::default() };
            self.enter(engine, ballot, Purpose::Flag(into)).map(Begun::Open)
        });
        started.inspect_err(|failed| match failed.error.kind() {
            ErrorKind::Invalid | ErrorKind::Retry => {
                self.endpoint.engine().protocols.faults.agreements.refused = Some(self.id);
            }
            _ => self.forgo_agreement(),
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
            let ballot =
                Ballot { calls: Call::Shrink as u32, context: proposal.offer, ..Ballot::default() };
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
        check_can_agree(engine, self.id)?;
        let Engine { core, protocols, .. } = engine;
        let context = &core.contexts[self.id];
        for &rank in &context.failed[..context.acknowledged] {
            let failure = core.processes[context.members[rank as usize]].failure.as_ref();
            let cause = failure.map_or(Cause::Crashed, |failure| failure.cause());
            ballot.lost.insert(rank, Loss { cause, acknowledged: true });
        }
        let among = (self.id, self.id.context(), context.members.clone());
        protocols.faults.agreements.start(core, among, ballot, purpose)
    }
}

impl Endpoint {
    /// A communicator of this rank alone. No other rank takes part in making it, so no failure or
    /// revoke can stop that.
    #[doc(hidden)]
    pub fn solo(&self) -> Result<Comm<'_>> {
        let proposal = Proposal::new(&self.world());
        let (offer, me) = (proposal.offer, self.engine().core.processes.me);
        proposal.adopt(offer, Arc::new(Members::new(vec![me])))
    }
}

fn check_can_agree(engine: &mut Engine, comm: CommId) -> Result<()> {
    engine.core.contexts.live(comm)?.check_fixed_members()?;
    if engine.protocols.faults.notice.me().incarnation > 0 && comm.context() == Contexts::WORLD {
        return Err(Error::invalid("a replacement is not in the others' world; repair first"));
    }
    Ok(())
}

/// The communicator of a [`Comm::iagree`] that was refused without using up its turn.
pub(crate) fn take_refused_agreement(engine: &mut Engine) -> Option<CommId> {
    engine.protocols.faults.agreements.refused.take()
}

/// Uses up the turn of a refused agreement, so that this rank's next one cannot take its place.
#[cold]
pub(crate) fn forgo_agreement(engine: &mut Engine, comm: CommId) {
    if check_can_agree(engine, comm).is_ok() {
        engine.protocols.faults.agreements.forgo(&mut engine.core, comm);
        engine.after_call();
    }
}

/// Waits for an agreement with [`Purpose::Keep`].
pub(super) fn await_decision(mut engine: Borrowed<'_>, id: RequestId) -> Result<Ballot> {
    block_on(&mut engine, id, None)?;
    Ok(engine.protocols.faults.agreements.take_decision(id).expect("its decision has been kept"))
}
