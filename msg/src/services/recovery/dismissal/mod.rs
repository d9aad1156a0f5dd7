//! Forgetting the processes that have ended and been replaced.
//!
//! Whenever a process of the job comes or ends, those that nothing names any more are dismissed:
//! they become guests that have ended, which [`crate::services::connect`] frees. So nothing is counted on the
//! way of a message, and what waits to be dismissed does not grow with the number of deaths.
//!
//! All that stays is the highest dismissed incarnation of each rank. That is enough to know one
//! again, since a replacement is never mentioned without its rank, and names itself in its first
//! frame on a link. An id may outlive its process wherever it is only compared, as in a `Group`.

#[cfg(test)]
mod tests;

use rustc_hash::FxHashSet;

use crate::courier::Courier;
use crate::fault::Faults;
use crate::p2p;
use crate::protocol::{Family, News};
use crate::services::connect;
use crate::state::{Core, Members, ProcessId};

pub(crate) fn advance(faults: &mut Faults, core: &mut Core, courier: &mut Courier) {
    if !faults.notice.has_turnover {
        return;
    }
    // A failure is reported from its record, so all news of it must have been heard.
    if !core.news.is_empty() {
        return core.schedule(Family::Fault);
    }
    faults.notice.has_turnover = false;
    for process in unneeded(faults, core) {
        faults.notice.roster.dismiss(process);
        faults.letters.forget(process);
        core.processes[process].is_guest = true;
        connect::disconnect(core, courier, process);
        core.news.push_back(News::Dismissed(process));
    }
}

fn unneeded(faults: &Faults, core: &mut Core) -> FxHashSet<ProcessId> {
    let Faults { notice, revokes, agreements, repairs, .. } = faults;
    let has_ended = |&process: &ProcessId| core.processes[process].failure.is_some();
    let mut left = FxHashSet::from_iter(notice.roster.superseded().filter(has_ended));
    if left.is_empty() {
        return left;
    }
    let comms = core.contexts.ids().into_iter().map(|comm| &core.contexts[comm].members);
    for members in comms.chain(&repairs.crew).chain(agreements.groups()).chain(revokes.groups()) {
        spare(&mut left, members);
    }
    for process in notice.processes().chain(agreements.early_speakers()) {
        left.remove(&process);
    }
    p2p::redirect::visit_partners(core, |process| _ = left.remove(&process));
    left
}

/// Goes through the smaller of the two: a job may be large, or may never free a communicator.
fn spare(left: &mut FxHashSet<ProcessId>, members: &Members) {
    if left.capacity() < members.len() {
        left.retain(|&process| members.rank_of(process).is_none());
    } else {
        members.iter().for_each(|member| _ = left.remove(member));
    }
}
