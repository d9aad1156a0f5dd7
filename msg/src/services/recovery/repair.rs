//! Who takes part in the repairs of a job, and how a replacement comes to be one of them.
//!
//! Repairs are one series of agreements. Each is among a *crew*, which has one process for every
//! rank and starts as the job's first processes. A decision that finds nobody lost is a success.
//! Any other puts the replacements that it names into the crew, the same way at every rank, and
//! each member invites the next live one, so that all hear of it whoever dies meanwhile.

use std::sync::Arc;

use tautline_driver::Failure;

use super::agreement::Ballot;
use super::letters;
use crate::Cause;
use crate::courier::Courier;
use crate::fault::frames::{Fate, FaultKind};
use crate::fault::notice::Notice;
use crate::fault::ring;
use crate::state::{Core, Members, ProcessId};
use crate::wire::Violation;

/// The series of agreements. No communicator has this context id.
pub(crate) const REPAIRS: u64 = 0;

/// Bits of the flag, which a rank clears to end a repair at all ranks.
pub(crate) const IN_TIME: u64 = 1;
pub(crate) const NOBODY_LEFT: u64 = 2;

/// The number of a crew's first agreement, and its replacements as a ballot's newcomers.
type Invitation = (u64, Ballot);

#[derive(Default)]
pub(crate) struct Repairs {
    /// `None` in a replacement that has yet to join one.
    pub crew: Option<Arc<Members>>,
    pub received: Option<Invitation>,
    /// Kept until the crew's first agreement is over, with the last member that it went to.
    offered: Option<(Invitation, Option<ProcessId>)>,
}

impl Repairs {
    pub fn new(crew: Option<Arc<Members>>) -> Self {
        Self { crew, ..Self::default() }
    }

    pub fn on_invitation(&mut self, size: u32, number: u64, bytes: &[u8]) -> Result<(), Violation> {
        let ballot = Ballot::from_bytes(bytes)?;
        if !ballot.fits(size) || number == u64::MAX {
            return Err("it sent an invitation that does not fit the job");
        }
        if self.crew.is_none() {
            self.received.get_or_insert((number, ballot));
        }
        Ok(())
    }

    /// This rank's vote, and whether it is worth casting: each rank has a live process, or one
    /// that will never have has been found.
    pub fn vote(&self, core: &Core, courier: &Courier, notice: &Notice) -> (Ballot, bool) {
        let mut ballot = Ballot { flag: IN_TIME | NOBODY_LEFT, ..Ballot::default() };
        for (rank, &member) in (0..).zip(self.crew.iter().flat_map(|crew| crew.iter())) {
            let holder = notice.roster.holder(rank);
            let has_ended = |process| core.processes[process].failure.is_some();
            match holder.fate {
                Fate::Departed | Fate::Failed(Cause::Departed) => ballot.flag &= !NOBODY_LEFT,
                Fate::Alive | Fate::Ready if holder.process == member => {}
                Fate::Ready if has_ended(member) && !has_ended(holder.process) => {
                    let address = courier.address_of(core, holder.process).cloned();
                    ballot.newcomers.extend(Some(rank).zip(address));
                }
                _ => ballot.flag &= !IN_TIME,
            }
        }
        let is_ripe = ballot.flag != NOBODY_LEFT || notice.resignation().is_some();
        (ballot, is_ripe)
    }

    /// Puts newcomers into the crew, whose next agreement has this number. A replacement starts
    /// from the job's first processes, which are in `world` unless they have been replaced.
    pub fn take_on(
        &mut self,
        (core, courier, notice): (&mut Core, &mut Courier, &mut Notice),
        world: &Members,
        (number, ballot): Invitation,
    ) {
        let mut crew = match &self.crew {
            Some(crew) => crew.to_vec(),
            None => first_processes(core, notice, world),
        };
        for (&rank, address) in &ballot.newcomers {
            let newcomer = notice.admit(core, courier, rank, address);
            crew[rank as usize] = newcomer.unwrap_or(crew[rank as usize]);
        }
        if crew[notice.roster.rank as usize] != core.processes.me {
            let why = Failure::new(Cause::Protocol, "the job was repaired without this process");
            return notice.resign(core, courier, why);
        }
        let addresses = (0..).zip(&crew).filter_map(|(rank, &member)| {
            Some((
                rank,
                courier.address_of(core, member).filter(|it| it.incarnation() > 0)?.clone(),
            ))
        });
        let invitation = Ballot { newcomers: addresses.collect(), ..Ballot::default() };
        self.offered = Some(((number, invitation), None));
        self.crew = Some(Arc::new(Members::new(crew)));
        self.invite(core, notice.roster.rank);
    }

    /// Invites the next live member of the crew if it is a replacement, unless that has been done.
    pub fn invite(&mut self, core: &mut Core, me: u32) {
        let (Some(crew), Some(((number, ballot), last))) = (&self.crew, &mut self.offered) else {
            return;
        };
        let lives = |&rank: &u32| core.processes[crew[rank as usize]].failure.is_none();
        let Some(next) = ring::onwards(me, crew.len() as u32).find(lives) else { return };
        let member = crew[next as usize];
        core.processes.watch(member);
        if last.replace(member) != Some(member) && ballot.newcomers.contains_key(&next) {
            let head = FaultKind::Invitation.head(REPAIRS, *number);
            letters::send(core, member, head, &ballot.to_bytes());
        }
    }

    /// Every live member has voted, so all have been invited.
    pub fn stop_inviting(&mut self) {
        self.offered = None;
    }
}

/// One dead stand-in serves for all that this replacement never knew.
fn first_processes(core: &mut Core, notice: &Notice, world: &Members) -> Vec<ProcessId> {
    let unknown = core.processes.add(None);
    core.processes[unknown].failure = Some(Failure::new(Cause::Crashed, "it has been replaced"));
    let is_first = |member| notice.roster.record(member).is_some_and(|it| it.incarnation == 0);
    world.iter().map(|&member| if is_first(member) { member } else { unknown }).collect()
}
