//! Replacements: repairing the job, and communicators whose sends follow a rank.

use std::time::{Duration, Instant};

use tautline_core::{Error, Result};

use super::agree::await_decision;
use crate::api::comm::Comm;
use crate::api::communicator::Proposal;
use crate::api::endpoint::Endpoint;
use crate::api::values::Deadline;
use crate::services::Services;
use crate::services::recovery::{Ballot, awaits_replacement};

/// # Replacing a rank
///
/// A *replacement* is a process that has taken a dead one's rank in the job. It is a member of no
/// communicator that existed before it, so its [`Endpoint::world`] gives its rank and the job's
/// size but is revoked. It joins the others through [`Endpoint::repair`] or [`Endpoint::redirecting`].
impl Endpoint {
    /// How many earlier processes held this one's rank. Above zero, this is a replacement.
    pub fn incarnation(&self) -> u32 {
        self.engine().cx().detector().membership().me().incarnation
    }

    /// Waits until a rank of the job is held by a process that is not known to be gone, and returns
    /// that process's incarnation.
    pub fn wait_replacement(&self, rank: usize, deadline: impl Into<Deadline>) -> Result<u32> {
        let during = |error: Error| error.during("waiting for a replacement");
        let rank = self.world().member(rank).map_err(during)?;
        let (deadline, mut outcome) = (self.resolve(deadline), None);
        self.engine().wait_until(deadline, |engine| {
            let detector = engine.cx().detector();
            let holder = detector.membership().holder(rank);
            let live = (!holder.fate.is_gone()).then_some(Ok(holder.incarnation));
            outcome = detector.resignation().map(Err).or(live);
            outcome.is_some()
        });
        outcome.unwrap_or_else(|| Err(Error::timed_out().with_rank(rank as usize))).map_err(during)
    }

    /// Makes a new communicator of the whole job, in which every rank keeps its number and each
    /// dead rank has been replaced. All survivors and all replacements call this, and further deaths
    /// do not stop it. First revoke any communicator on which other ranks may be waiting.
    ///
    /// # Errors
    /// All ranks get the same error, and can then shrink or repair again.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut): some rank's deadline passed before every
    ///   replacement had called this.
    /// - [`RankFailed`](crate::ErrorKind::RankFailed): a rank has left in good order.
    pub fn repair(&self, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = self.resolve(deadline);
        let during = |error: Error| error.during("repair");
        self.join_repair_group(deadline).map_err(during)?;
        loop {
            if let Some(comm) = self.try_repair(deadline).map_err(during)? {
                return Ok(comm);
            }
        }
    }

    fn join_repair_group(&self, deadline: Option<Instant>) -> Result<()> {
        let mut engine = self.engine();
        let (cx, services) = engine.parts();
        services.recovery.repairs.ask_to_join(cx, self.world_id());
        engine.wait_until(deadline, |it| it.services().recovery.repairs.can_join(it.cx()));
        let (cx, services) = engine.parts();
        services.recovery.repairs.join(cx, &mut services.recovery.agreements, self.world_id())
    }

    /// Runs one round of a repair. `None` means that another round must follow.
    fn try_repair(&self, deadline: Option<Instant>) -> Result<Option<Comm<'_>>> {
        let proposal = Proposal::new(&self.world());
        let (mut engine, mut vote) = (self.engine(), Ballot::default());
        engine.wait_until(deadline, |engine| {
            vote = engine.services().recovery.repairs.vote(engine.cx());
            !awaits_replacement(engine.cx(), &vote)
        });
        vote.context = proposal.offer();
        let (cx, Services { recovery, .. }) = engine.parts();
        let group = recovery.repairs.members().clone();
        let id = recovery.agreements.start_repair(cx, self.world_id(), group, vote);
        let decision = await_decision(&mut engine, id)?;

        let (context, (cx, Services { recovery, .. })) = (decision.context, engine.parts());
        let repaired = recovery.repairs.finish_round(cx, &recovery.agreements, decision)?;
        drop(engine);
        repaired.map(|members| proposal.adopt(context, members)).transpose()
    }

    /// Makes a communicator of these ranks of the job, in this order, whose sends follow a rank to
    /// its replacement. Each member, and later each replacement, calls this with the same `name`
    /// and `ranks`. The call waits for no other rank. A process can use each name once.
    ///
    /// Every send stays pending until a receive has matched it. If the receiver dies first, the
    /// send waits up to `patience` for a replacement and is then repeated, in order. The dead
    /// process may have seen the message too. Collectives and agreements are refused.
    pub fn redirecting(
        &self,
        name: u16,
        ranks: impl IntoIterator<Item = usize>,
        patience: Duration,
    ) -> Result<Comm<'_>> {
        let world = self.world();
        let create = || {
            // One rank more than the job has is enough to detect a duplicate.
            let ranks = ranks.into_iter().take(world.size() + 1).map(|rank| world.member(rank));
            let ranks = ranks.collect::<Result<_>>()?;
            let mut engine = self.engine();
            let (cx, services) = engine.parts();
            let id = services.recovery.redirects.create(cx, name, ranks, patience)?;
            engine.after_call();
            Comm::new(self, &engine, id)
        };
        create().map_err(|error| error.during("making a redirecting communicator"))
    }
}
