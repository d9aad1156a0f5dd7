//! Repairs the job: agrees on a new communicator in which each dead rank has been replaced.
//!
//! Repairs are one series of agreements, or *rounds*, among the *repair group*. That group has one
//! process for each rank, and starts as the job's first processes. A round that finds no member
//! lost succeeds. Otherwise every rank puts the replacements that the decision names into the
//! group, and tries again.
//!
//! A replacement learns of the group from an invitation. Each member invites the next live member,
//! so every replacement is invited whoever dies meanwhile.

use std::sync::Arc;

use tautline_core::{
    CommId, Error, ErrorKind, Fate, FrameContext, Members, ProcessId, Result, ServiceContext,
    Violation, ring,
};
use tautline_driver::{Cause, Failure};

use super::agreement::{Agreements, Ballot};
use super::fragments;
use super::frames::{Kind, REPAIRS};

/// Bits of the ballot's flag. A rank clears one to make the repair fail at all ranks.
const IN_TIME: u64 = 1;
const NOBODY_DEPARTED: u64 = 2;

struct Invitation {
    /// The number of the group's next round.
    round: u64,
    /// Lists the replacements in the group.
    ballot: Ballot,
}

#[derive(Default)]
pub(crate) struct Repairs {
    group: Option<Arc<Members>>,
    received: Option<Invitation>,
    /// The invitation that this rank passes on, until the round that it names is over.
    offered: Option<Invitation>,
    /// The last member that `offered` was meant for.
    invitee: Option<ProcessId>,
}

impl Repairs {
    /// A first incarnation joins the group at once. A replacement tells the job that it is ready,
    /// and must then wait until it [can join](Repairs::can_join).
    pub fn ask_to_join(&mut self, cx: &mut FrameContext, world: CommId) {
        if cx.detector().membership().me().incarnation == 0 {
            self.group.get_or_insert_with(|| cx.comms()[world].members().clone());
        } else if self.group.is_none() {
            cx.declare_ready();
        }
    }

    /// Whether this process is in the group, an invitation has come, or none ever will.
    pub fn can_join(&self, cx: &FrameContext) -> bool {
        self.group.is_some() || self.received.is_some() || why_uninvited(cx).is_some()
    }

    /// Joins the group by the invitation that has come. Without one, the wait has timed out.
    pub fn join(
        &mut self,
        cx: &mut ServiceContext,
        agreements: &mut Agreements,
        world: CommId,
    ) -> Result<()> {
        if self.group.is_some() {
            return Ok(());
        }
        let Some(Invitation { round, ballot }) = self.received.take() else {
            return Err(why_uninvited(cx).unwrap_or_else(Error::timed_out));
        };
        agreements.skip_to(REPAIRS, round);
        let first = first_processes(cx, world);
        self.add_replacements(cx, first, round, &ballot)
    }

    pub(super) fn on_invitation(
        &mut self,
        job_size: u32,
        round: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let ballot = Ballot::from_bytes(bytes)?;
        if !ballot.fits(job_size) || round == u64::MAX {
            return Err("it sent an invitation that does not fit the job");
        }
        if self.group.is_none() {
            self.received.get_or_insert(Invitation { round, ballot });
        }
        Ok(())
    }

    /// `None` until this process has joined the group.
    pub(super) fn group(&self) -> Option<&Arc<Members>> {
        self.group.as_ref()
    }

    pub fn members(&self) -> &Arc<Members> {
        self.group.as_ref().expect("this process has joined the group")
    }

    /// How this rank would vote now.
    pub fn vote(&self, cx: &ServiceContext) -> Ballot {
        let mut ballot = Ballot { flag: IN_TIME | NOBODY_DEPARTED, ..Ballot::default() };
        for (rank, &member) in (0..).zip(self.members().iter()) {
            let holder = cx.detector().membership().holder(rank);
            let has_ended = |process| cx.peers().failure(process).is_some();
            match holder.fate {
                Fate::Departed | Fate::Failed(Cause::Departed) => ballot.flag &= !NOBODY_DEPARTED,
                Fate::Alive | Fate::Ready if holder.process == member => {}
                Fate::Ready if has_ended(member) && !has_ended(holder.process) => {
                    let address = cx.address_of(holder.process).cloned();
                    ballot.replacements.extend(Some(rank).zip(address));
                }
                _ => ballot.flag &= !IN_TIME,
            }
        }
        ballot
    }

    /// Acts on a round's decision, in the same way at every rank. Returns the new communicator's
    /// members, or `None` if replacements have joined the group, so that another round must follow.
    pub fn finish_round(
        &mut self,
        cx: &mut ServiceContext,
        agreements: &Agreements,
        mut decision: Ballot,
    ) -> Result<Option<Arc<Members>>> {
        // Every live member has voted, so all have been invited.
        self.offered = None;
        decision.replacements.retain(|rank, _| decision.lost.contains_key(rank));
        if decision.lost.is_empty() {
            return Ok(self.group.clone());
        }
        if decision.flag & NOBODY_DEPARTED == 0 {
            let why = "a rank has left the job, and will not be replaced";
            return Err(Error::of_failure(&Failure::new(Cause::Departed, why)));
        }
        if decision.flag & IN_TIME == 0 {
            // The error names no rank whose replacement was only too late for some voter.
            let vacant = decision.lost.keys().find(|it| !decision.replacements.contains_key(it));
            let error = Error::new(ErrorKind::TimedOut, "no replacement came by the deadline");
            return Err(vacant.into_iter().fold(error, |error, &it| error.with_rank(it as usize)));
        }
        let (group, round) = (self.members().to_vec(), agreements.entered(REPAIRS));
        self.add_replacements(cx, group, round, &decision)?;
        Ok(None)
    }

    /// Makes `group`, with the ballot's replacements put in, the group of `round`.
    fn add_replacements(
        &mut self,
        cx: &mut ServiceContext,
        mut group: Vec<ProcessId>,
        round: u64,
        ballot: &Ballot,
    ) -> Result<()> {
        for (&rank, address) in &ballot.replacements {
            if let Some(replacement) = cx.admit_replacement(rank, address) {
                group[rank as usize] = replacement;
            }
        }
        if group[cx.detector().membership().me().rank as usize] == cx.peers().me() {
            let replacements = (0..).zip(&group).filter_map(|(rank, &member)| {
                let address = cx.address_of(member)?;
                (address.incarnation() > 0).then(|| (rank, address.clone()))
            });
            let ballot = Ballot { replacements: replacements.collect(), ..Ballot::default() };
            (self.offered, self.invitee) = (Some(Invitation { round, ballot }), None);
            self.group = Some(Arc::new(Members::new(group)));
            self.invite_next(cx);
        } else {
            let why = Failure::new(Cause::Protocol, "the job was repaired without this process");
            cx.resign(why);
        }
        cx.detector().resignation().map_or(Ok(()), Err)
    }

    /// Watches the next live member of the group, and invites it once if it is a replacement.
    pub(super) fn invite_next(&mut self, cx: &mut FrameContext) {
        let (Some(group), Some(Invitation { round, ballot })) = (&self.group, &self.offered) else {
            return;
        };
        let me = cx.detector().membership().me().rank;
        let is_alive = |&rank: &u32| cx.peers().is_alive(group[rank as usize]);
        let Some(next) = (me + 1..group.len() as u32).chain(0..me).find(is_alive) else { return };
        let member = group[next as usize];
        cx.watch(member);
        if self.invitee.replace(member) != Some(member) && ballot.replacements.contains_key(&next) {
            let header = Kind::Invitation.header(REPAIRS, *round);
            fragments::send(cx, member, header, &ballot.to_bytes());
        }
    }
}

/// Whether a rank is still vacant, so that casting this vote now would time the repair out.
pub(crate) fn awaits_replacement(cx: &FrameContext, vote: &Ballot) -> bool {
    vote.flag == NOBODY_DEPARTED && cx.detector().resignation().is_none()
}

/// Why this replacement will never be invited, if that is so.
fn why_uninvited(cx: &FrameContext) -> Option<Error> {
    let alone = || Error::new(ErrorKind::RankFailed, "no other rank is left");
    let membership = cx.detector().membership();
    let mut others = ring::onwards(membership.me().rank, membership.size());
    cx.detector()
        .resignation()
        .or_else(|| others.all(|rank| membership.holder(rank).fate.is_gone()).then(alone))
}

/// The job's first processes, as far as this replacement knows them. One dead placeholder stands
/// for all that had been replaced before it joined.
fn first_processes(cx: &mut FrameContext, world: CommId) -> Vec<ProcessId> {
    let unknown = cx.add_ended_process(Failure::new(Cause::Crashed, "it has been replaced"), false);
    let is_first = |it| cx.detector().membership().member(it).is_some_and(|it| it.incarnation == 0);
    let members = cx.comms()[world].members().iter();
    members.map(|&member| if is_first(member) { member } else { unknown }).collect()
}
