//! Replacements: repairing the job, and communicators whose sends follow a rank.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tautline_driver::Failure;

use super::recover::await_decision;
use crate::api::communicator::Proposal;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::fault::Faults;
use crate::p2p::redirect::Redirect;
use crate::services::recovery::agreement::{Ballot, Purpose};
use crate::services::recovery::repair::{IN_TIME, NOBODY_LEFT, REPAIRS};
use crate::state::Members;
use crate::{Comm, Deadline, Endpoint};

/// # Replacing a rank
///
/// A *replacement* is a process that has taken a dead one's rank in the job. It is a member of no
/// communicator that existed before it, so its [`Endpoint::world`] gives its rank and the job's
/// size but is revoked. It gets to work through [`Endpoint::repair`] or [`Endpoint::redirecting`].
impl Endpoint {
    /// How many earlier processes held this one's rank. Above zero, this is a replacement.
    pub fn incarnation(&self) -> u32 {
        self.engine().protocols.faults.notice.me().incarnation
    }

    /// Waits until a rank of the job is held by a process that is not known to be gone, and returns
    /// that process's incarnation.
    pub fn wait_replacement(&self, rank: usize, deadline: impl Into<Deadline>) -> Result<u32> {
        let during = |error: Error| error.during("waiting for a replacement");
        let rank = self.world().member(rank).map_err(during)?;
        let deadline = deadline.into();
        let mut engine = self.engine();
        let deadline = deadline.resolve(&engine);
        let mut verdict = None;
        engine.wait_until(deadline, |engine| {
            let notice = &engine.protocols.faults.notice;
            let holder = notice.roster.holder(rank);
            let live = (!holder.fate.is_gone()).then_some(Ok(holder.incarnation));
            verdict = notice.resignation().map(Err).or(live);
            verdict.is_some()
        });
        verdict.unwrap_or_else(|| Err(Error::timed_out().with_rank(rank as usize))).map_err(during)
    }

    /// A new communicator of the whole job, in which every rank has its number and each dead one
    /// has been replaced. All survivors and all replacements call it, and it outlasts further
    /// deaths. Revoke first whatever other ranks may be waiting on.
    ///
    /// The deadline limits the wait for replacements to call it. If that passes at any rank, all
    /// get [`ErrorKind::TimedOut`]; if a rank has left in good order, all get
    /// [`ErrorKind::RankFailed`]. They can then shrink, or call it again.
    pub fn repair(&self, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = deadline.into();
        let deadline = deadline.resolve(&self.engine());
        let repair = || {
            self.join_crew(deadline)?;
            loop {
                if let Some(comm) = self.try_repair(deadline)? {
                    return Ok(comm);
                }
            }
        };
        repair().map_err(|error: Error| error.during("repair"))
    }

    fn join_crew(&self, deadline: Option<Instant>) -> Result<()> {
        let mut engine = self.engine();
        let Engine { core, protocols, .. } = &mut *engine;
        if protocols.faults.repairs.crew.is_some() {
            return Ok(());
        }
        protocols.faults.notice.declare_ready(core);
        let mut trouble = None;
        engine.wait_until(deadline, |engine| {
            let Faults { notice, repairs, .. } = &engine.protocols.faults;
            let is_alone = notice.roster.neighbours().is_empty();
            let alone = || Error::new(ErrorKind::RankFailed, "no other rank is left");
            trouble = notice.resignation().or_else(|| is_alone.then(alone));
            repairs.received.is_some() || trouble.is_some()
        });
        let Some(invitation) = engine.protocols.faults.repairs.received.take() else {
            return Err(trouble.unwrap_or_else(Error::timed_out));
        };
        *engine.protocols.faults.agreements.next_of(REPAIRS) = invitation.0;
        self.take_on(&mut engine, invitation.1)
    }

    fn take_on(&self, engine: &mut Engine, ballot: Ballot) -> Result<()> {
        let Engine { core, courier, protocols, .. } = engine;
        let Faults { notice, repairs, agreements, .. } = &mut protocols.faults;
        let world = core.contexts[self.world_id()].members.clone();
        repairs.take_on((core, courier, notice), &world, (*agreements.next_of(REPAIRS), ballot));
        notice.resignation().map_or(Ok(()), Err)
    }

    /// One agreement of the crew. `None` if it found a rank lost, and there is hope for the next.
    fn try_repair(&self, deadline: Option<Instant>) -> Result<Option<Comm<'_>>> {
        let proposal = Proposal::new(&self.world());
        let mut engine = self.engine();
        let mut vote = (Ballot::default(), false);
        engine.wait_until(deadline, |Engine { core, courier, protocols, .. }| {
            vote = protocols.faults.repairs.vote(core, courier, &protocols.faults.notice);
            vote.1
        });
        let ballot = Ballot { context: proposal.offer, ..vote.0 };
        let Engine { core, protocols, .. } = &mut *engine;
        let crew = protocols.faults.repairs.crew.clone().expect("it has joined the crew");
        let among = (self.world_id(), REPAIRS, crew.clone());
        let id = protocols.faults.agreements.start(core, among, ballot, Purpose::Keep)?;
        let mut decision = await_decision(engine, id)?;
        self.engine().protocols.faults.repairs.stop_inviting();

        decision.newcomers.retain(|rank, _| decision.lost.contains_key(rank));
        if decision.lost.is_empty() {
            return proposal.adopt(decision.context, crew).map(Some);
        }
        if decision.flag & NOBODY_LEFT == 0 {
            let why = "a rank has left the job, and will not be replaced";
            return Err(Error::of_failure(&Failure::new(crate::Cause::Departed, why)));
        }
        if decision.flag & IN_TIME == 0 {
            let vacant = decision.lost.keys().find(|rank| !decision.newcomers.contains_key(rank));
            let error = Error::new(ErrorKind::TimedOut, "no replacement came by the deadline");
            // A rank whose replacement came just too late for some voter is not to blame.
            return Err(vacant.into_iter().fold(error, |error, &it| error.with_rank(it as usize)));
        }
        self.take_on(&mut self.engine(), decision).map(|()| None)
    }

    /// A communicator of these ranks of the job, in this order, whose sends follow a rank to its
    /// replacement. Each member, and later each replacement, calls this with the same `name` and
    /// `ranks`; it waits for no other. A process can use each name once.
    ///
    /// Every send on it stays pending until a receive has matched it. If the receiver dies first,
    /// it waits up to `patience` for a replacement and is repeated there, in order; the dead
    /// process may have seen it. Collectives and agreements are refused.
    pub fn redirecting(
        &self,
        name: u16,
        ranks: impl IntoIterator<Item = usize>,
        patience: Duration,
    ) -> Result<Comm<'_>> {
        let world = self.world();
        let create = || {
            // One more than the job has is enough to show a repeat.
            let seats = ranks.into_iter().take(world.size() + 1).map(|rank| world.member(rank));
            let seats = seats.collect::<Result<Vec<u32>>>()?;
            if !seats.contains(&(world.rank() as u32)) {
                return Err(Error::invalid("this rank is not among them"));
            }
            if std::collections::BTreeSet::from_iter(&seats).len() < seats.len() {
                return Err(Error::invalid("a rank is named twice"));
            }
            let mut engine = self.engine();
            let Engine { core, protocols, .. } = &mut *engine;
            let Faults { notice, redirects, .. } = &mut protocols.faults;
            let holders = seats.iter().map(|&seat| notice.roster.holder(seat).process);
            let members = Arc::new(Members::new(Vec::from_iter(holders)));
            core.contexts.make_room(seats.len()).map_err(out_of_memory)?;
            let context = core.contexts.claim_name(name)?;
            let id = core.contexts.insert(context, members, &core.processes);
            core.contexts[id].redirect = Some(Box::new(Redirect::new(patience)));
            core.contexts[id].detours = true;
            redirects.comms.push((id, seats));
            engine.after_call();
            Comm::new(self, &mut engine, id)
        };
        create().map_err(|error| error.during("making a redirecting communicator"))
    }
}
