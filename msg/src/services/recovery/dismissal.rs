//! Forgets the processes that have ended and been replaced, so that memory does not grow with the
//! number of deaths.
//!
//! Whenever a process of the job arrives or ends, the replaced processes that nothing refers to are
//! *dismissed*. They become external peers, which the connect service then frees. Searching for
//! references at that time spares every message a reference count.
//!
//! The detector keeps only the highest dismissed incarnation of each rank. That is enough to
//! recognise a dismissed process, because a replacement is always named together with its rank.

use rustc_hash::FxHashSet;

use super::agreement::Agreements;
use super::repair::Repairs;
use crate::courier::Courier;
use crate::fault::Faults;
use crate::p2p;
use crate::protocol::{Family, News};
use crate::services::connect;
use crate::state::{Core, Members, ProcessId};

pub(super) fn advance(
    core: &mut Core,
    courier: &mut Courier,
    faults: &mut Faults,
    agreements: &Agreements,
    repairs: &Repairs,
) {
    if !faults.notice.has_turnover {
        return;
    }
    // Pending events may still need the record of a process, to report its failure.
    if !core.news.is_empty() {
        return core.schedule(Family::Fault);
    }
    faults.notice.has_turnover = false;
    for process in unneeded(core, faults, agreements, repairs) {
        faults.notice.roster.dismiss(process);
        core.processes[process].is_guest = true;
        connect::disconnect(core, courier, process);
        core.news.push_back(News::Dismissed(process));
    }
}

fn unneeded(
    core: &mut Core,
    Faults { notice, revokes, .. }: &Faults,
    agreements: &Agreements,
    repairs: &Repairs,
) -> FxHashSet<ProcessId> {
    let has_ended = |&process: &ProcessId| core.processes[process].failure.is_some();
    let mut unneeded = FxHashSet::from_iter(notice.roster.superseded().filter(has_ended));
    if unneeded.is_empty() {
        return unneeded;
    }
    let comms = core.contexts.ids().into_iter().map(|comm| &core.contexts[comm].members);
    for members in comms.chain(repairs.group()).chain(agreements.groups()).chain(revokes.groups()) {
        remove_members(&mut unneeded, members);
    }
    for process in notice.processes().chain(agreements.early_senders()) {
        unneeded.remove(&process);
    }
    p2p::redirect::visit_partners(core, |process| _ = unneeded.remove(&process));
    unneeded
}

/// Iterates over the smaller of the two collections, since either can be large.
fn remove_members(processes: &mut FxHashSet<ProcessId>, members: &Members) {
    if processes.capacity() < members.len() {
        processes.retain(|&process| members.rank_of(process).is_none());
    } else {
        members.iter().for_each(|member| _ = processes.remove(member));
    }
}
