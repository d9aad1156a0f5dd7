//! Keeps the members of redirecting communicators in step with who holds each rank of the job.

use std::sync::Arc;
use std::time::Instant;

use crate::courier::Courier;
use crate::fault::notice::Notice;
use crate::fault::revoke;
use crate::p2p;
use crate::protocol::News;
use crate::state::{CommId, Context, Core, Members, ProcessId, Processes};

#[derive(Default)]
pub(crate) struct Redirects {
    /// Each with the job's rank for each of its own.
    pub comms: Vec<(CommId, Vec<u32>)>,
    pub alarm: Option<Instant>,
}

impl Redirects {
    pub fn advance(&mut self, core: &mut Core, courier: &Courier, notice: &mut Notice) {
        let arrivals = std::mem::take(&mut notice.arrivals);
        self.comms.retain(|&(comm, _)| core.contexts.get_mut(comm).is_some());
        self.alarm = None;
        for (comm, seats) in &self.comms {
            for (rank, &seat) in (0..).zip(seats).filter(|(_, seat)| arrivals.contains(seat)) {
                hand_over(core, notice, *comm, rank, notice.roster.holder(seat).process);
            }
            let due = p2p::redirect::advance(core, *comm, courier.driver.now());
            self.alarm = self.alarm.into_iter().chain(due).min();
        }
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
