//! Redirecting communicators, whose members are whichever processes hold certain ranks of the job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::courier::Courier;
use crate::error::{Error, Result, out_of_memory};
use crate::fault::notice::Notice;
use crate::fault::{Faults, revoke};
use crate::p2p::{self, redirect::Redirect};
use crate::protocol::News;
use crate::state::{CommId, Context, Core, Members, ProcessId, Processes};

#[derive(Default)]
pub(crate) struct Redirects {
    /// Each communicator, with the job rank of each of its members.
    comms: Vec<(CommId, Vec<u32>)>,
    /// When a parked send next runs out of patience.
    alarm: Option<Instant>,
}

impl Redirects {
    /// Makes a redirecting communicator of the present holders of `job_ranks`.
    pub fn create(
        &mut self,
        core: &mut Core,
        faults: &Faults,
        name: u16,
        job_ranks: Vec<u32>,
        patience: Duration,
    ) -> Result<CommId> {
        if !job_ranks.contains(&faults.notice.roster.rank) {
            return Err(Error::invalid("this rank is not among them"));
        }
        if BTreeSet::from_iter(&job_ranks).len() < job_ranks.len() {
            return Err(Error::invalid("a rank is named twice"));
        }
        let holders = job_ranks.iter().map(|&rank| faults.notice.roster.holder(rank).process);
        let members = Arc::new(Members::new(Vec::from_iter(holders)));
        core.contexts.make_room(members.len()).map_err(out_of_memory)?;
        let context = core.contexts.claim_name(name)?;
        let comm = core.contexts.insert(context, members, &core.processes);
        core.contexts[comm].redirect = Some(Box::new(Redirect::new(patience)));
        core.contexts[comm].detours = true;
        self.comms.push((comm, job_ranks));
        Ok(comm)
    }

    /// Gives ranks to their replacements, and repeats or fails the parked sends that are due.
    pub fn advance(&mut self, core: &mut Core, courier: &Courier, faults: &mut Faults) {
        let notice = &mut faults.notice;
        let replaced = std::mem::take(&mut notice.arrivals);
        self.comms.retain(|&(comm, _)| core.contexts.get_mut(comm).is_some());
        self.alarm = None;
        for (comm, job_ranks) in &self.comms {
            for (rank, &job_rank) in (0..).zip(job_ranks).filter(|(_, it)| replaced.contains(it)) {
                hand_over(core, notice, *comm, rank, notice.roster.holder(job_rank).process);
            }
            let due = p2p::redirect::advance(core, *comm, courier.driver.now());
            self.alarm = self.alarm.into_iter().chain(due).min();
        }
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }
}

/// Gives a rank of a communicator to a replacement.
fn hand_over(core: &mut Core, notice: &Notice, comm: CommId, rank: u32, new: ProcessId) {
    let context = &mut core.contexts[comm];
    let mut members = context.members.to_vec();
    let old = std::mem::replace(&mut members[rank as usize], new);
    if old == new {
        return;
    }
    context.members = Arc::new(Members::new(members));
    if core.processes[old].failure.is_some() {
        context.gone -= 1;
    } else if notice.roster.distrusts(old) {
        // However fast the replacement, its predecessor's death interrupts wildcard receives.
        context.failed.push(rank);
    }
    if let Some(failure) = &core.processes[new].failure {
        context.member_ended(rank, failure.cause());
    }
    forget_replaced(context, &core.processes);
    core.news.push_back(News::MemberFailed(comm));
    if context.revoked {
        revoke::tell(core, new, comm);
    }
    p2p::redirect::hold_if_used(core, comm, rank, old);
}

/// Lists each failed rank once, and drops those that have been both acknowledged and replaced.
pub(crate) fn forget_replaced(context: &mut Context, processes: &Processes) {
    let mut fresh = context.failed.split_off(context.acknowledged);
    let mut seen = rustc_hash::FxHashSet::default();
    fresh.retain(|&rank| seen.insert(rank));
    let is_gone = |rank: u32| processes[context.members[rank as usize]].failure.is_some();
    context.failed.retain(|&rank| is_gone(rank) && seen.insert(rank));
    context.acknowledged = context.failed.len();
    context.failed.append(&mut fresh);
}
