//! Revoke, the failed set, agreement and shrink.

use std::sync::Arc;

use tautline_core::{Error, ErrorKind, Issued, Members, RequestId, Result};

use crate::api::comm::Comm;
use crate::api::communicator::Proposal;
use crate::api::endpoint::Endpoint;
use crate::api::engine::{Borrowed, Engine, block_on};
use crate::api::request::{Failed, Request};
use crate::buffer::{BufferMut, Seal, borrow_mut};
use crate::services::recovery::{Ballot, Call, Output};

/// # Recovering from failures
///
/// These follow ULFM, the MPI Forum's proposal for fault tolerance.
impl<'e> Comm<'e> {
    /// Fails every open and future operation on this communicator, at every rank, with
    /// [`Revoked`](ErrorKind::Revoked). Only agreements and [`Comm::shrink`] still work. Messages
    /// that have not been received are dropped.
    ///
    /// Only one rank needs to call this, and it does not wait. The notice spreads as ranks call the library.
    pub fn revoke(&self) -> Result<()> {
        let mut engine = self.endpoint().engine();
        let (cx, services) = engine.parts();
        cx.comms().live(self.id()).map_err(|error| error.during("revoke"))?;
        services.revokes.revoke(cx, self.id());
        engine.after_call();
        Ok(())
    }

    /// Makes progress, and says whether this rank knows of a revoke. Never blocks.
    pub fn is_revoked(&self) -> Result<bool> {
        self.endpoint().progress();
        Ok(self.endpoint().engine().cx().comms().live(self.id())?.is_revoked())
    }

    /// Makes progress, and lists the ranks that are known here to have failed, in the order in
    /// which their failures became known. Never blocks.
    pub fn failed_ranks(&self) -> Result<Vec<usize>> {
        let mut engine = self.endpoint().engine();
        engine.poll_until(|_| false);
        Ok(engine
            .cx()
            .comms()
            .live(self.id())?
            .failed()
            .iter()
            .map(|&rank| rank as usize)
            .collect())
    }

    /// Acknowledges the first `count` of [`Comm::failed_ranks`], so that they no longer interrupt
    /// receives from any source or fail agreements. Returns how many are acknowledged now. Pass 0
    /// only to ask, or the communicator's size to acknowledge all.
    pub fn acknowledge_failed(&self, count: usize) -> Result<usize> {
        let mut engine = self.endpoint().engine();
        engine.cx().comms().live(self.id())?;
        Ok(engine.parts().0.acknowledge_failed(self.id(), count))
    }

    /// Replaces `flag` with the bitwise AND of the flags of all live ranks. Every rank that returns
    /// gets the same flag and the same outcome, even if ranks die meanwhile.
    ///
    /// Neither a revoke nor a deadline ends an agreement. To give up on a rank that hangs, use
    /// [`Comm::iagree`], [`Comm::absent_ranks`] and [`Comm::evict`].
    ///
    /// # Errors
    /// - [`RankFailed`](ErrorKind::RankFailed): not every rank had acknowledged some failure. The
    ///   flag is still valid, and [`Comm::failed_ranks`] includes every rank that did not vote.
    /// - [`Mismatch`](ErrorKind::Mismatch): another rank is in a shrink instead.
    /// - [`Abandoned`](ErrorKind::Abandoned): another rank's pump has refused that rank's call.
    ///
    /// After the last two, the flag is unchanged and the next agreement works as usual.
    pub fn agree(&self, flag: &mut u64) -> Result<()> {
        self.vote(Call::Agree, flag)
    }

    /// A barrier of the live members, which no death or revoke stops. It takes a turn among the
    /// agreements, so another rank's agreement or shrink in that turn fails.
    #[doc(hidden)]
    pub fn agree_to_leave(&self) -> Result<()> {
        self.vote(Call::Leave, &mut 0)
    }

    /// Uses up the turn of an agreement or shrink that a layer above has refused, and that its
    /// caller will not repeat. The other ranks' calls fail.
    #[doc(hidden)]
    pub fn forgo_agreement(&self) {
        let mut engine = self.endpoint().engine();
        let (cx, services) = engine.parts();
        services.recovery.agreements.forgo(cx, &services.collectives, self.id());
        engine.after_call();
    }

    fn vote(&self, call: Call, flag: &mut u64) -> Result<()> {
        let mut engine = self.endpoint().engine();
        let ballot = Ballot { calls: call as u32, flag: *flag, ..Ballot::default() };
        let outcome = borrow_mut(std::slice::from_mut(flag), |flag| {
            let id = self.enter(&mut engine, ballot, Output::Flag(flag))?;
            block_on(&mut engine, id, None)
        });
        outcome.map(drop).map_err(|error| error.during("agree"))
    }

    /// Starts a [`Comm::agree`] on the one `u64` in `flag`. It cannot be cancelled. All ranks must
    /// start their agreements and shrinks in the same order, and 1,024 can be open at once.
    pub fn iagree<B: BufferMut>(&self, flag: B) -> Result<Request<'e, B>, Failed<B>> {
        let started = Request::start(self.endpoint(), "agree", flag, |engine, flag| {
            let into = flag.dst(Seal);
            let flag = bytemuck::try_pod_read_unaligned(into.as_src().bytes()).map_err(|_| {
                Error::invalid(format!("the flag must have 8 bytes, not {}", into.len()))
            })?;
            let ballot = Ballot { calls: Call::Agree as u32, flag, ..Ballot::default() };
            self.enter(engine, ballot, Output::Flag(into)).map(Issued::Pending)
        });
        started.inspect_err(|failed| match failed.error.kind() {
            ErrorKind::Invalid | ErrorKind::Retry => {
                self.endpoint().engine().parts().1.recovery.agreements.note_refused(self.id());
            }
            _ => self.forgo_agreement(),
        })
    }

    /// Makes a communicator of the surviving ranks, in their present order. All survivors must call
    /// this. The result leaves out every rank that any of them knew to be gone. Neither a failure
    /// nor a revoke stops a shrink.
    pub fn shrink(&self) -> Result<Self> {
        let shrink = || {
            let old = self.endpoint().engine().cx().comms().live(self.id())?.members().clone();
            let proposal = Proposal::new(self);
            let ballot = Ballot {
                calls: Call::Shrink as u32,
                context: proposal.offer(),
                ..Ballot::default()
            };
            let id = self.enter(&mut self.endpoint().engine(), ballot, Output::Decision)?;
            let decision = await_decision(&mut self.endpoint().engine(), id)?;
            let left = (0..).zip(old.iter()).filter(|(rank, _)| !decision.lost.contains_key(rank));
            let members = Members::new(Vec::from_iter(left.map(|(_, &member)| member)));
            proposal.adopt(decision.context, Arc::new(members))
        };
        shrink().map_err(|error| error.during("shrink"))
    }

    fn enter(&self, engine: &mut Engine, ballot: Ballot, output: Output) -> Result<RequestId> {
        let (cx, services) = engine.parts();
        services.recovery.agreements.start(cx, &services.collectives, self.id(), ballot, output)
    }
}

impl Endpoint {
    /// Makes a communicator of this rank alone. No other rank takes part, so no failure or revoke
    /// can interfere.
    #[doc(hidden)]
    pub fn solo(&self) -> Result<Comm<'_>> {
        let proposal = Proposal::new(&self.world());
        let (offer, me) = (proposal.offer(), self.engine().cx().peers().me());
        proposal.adopt(offer, Arc::new(Members::new(vec![me])))
    }
}

/// Waits for an agreement with [`Output::Decision`].
pub(super) fn await_decision(engine: &mut Borrowed<'_>, id: RequestId) -> Result<Ballot> {
    block_on(engine, id, None)?;
    Ok(engine.parts().1.recovery.agreements.take_decision(id))
}
