//! Forgets the processes that have ended and been replaced, so that memory does not grow with the
//! number of deaths.
//!
//! Whenever a process of the job arrives or ends, the replaced processes that nothing refers to are
//! *dismissed*. They become external peers, which the connect service then frees. Searching for
//! references at that time spares every message a reference count.
//!
//! The detector keeps only the highest dismissed incarnation of each rank. That is enough to
//! recognise a dismissed process, because a replacement is always named together with its rank.

use tautline_core::ServiceContext;

use super::agreement::Agreements;
use super::repair::Repairs;
use crate::services::revoke::Revokes;

pub(super) fn dismiss_unneeded(
    cx: &mut ServiceContext,
    agreements: &Agreements,
    repairs: &Repairs,
    revokes: &Revokes,
) {
    let mut found = cx.dismissible();
    if found.is_empty() {
        return;
    }
    let comms = cx.comms().ids().into_iter().map(|comm| cx.comms()[comm].members());
    for members in comms.chain(agreements.groups()).chain(repairs.group()).chain(revokes.groups()) {
        // Go through the smaller of the two: a job may be large, or may never free a communicator.
        match found.capacity() < members.len() {
            true => found.retain(|&process| members.rank_of(process).is_none()),
            false => members.iter().for_each(|member| _ = found.remove(member)),
        }
    }
    for process in found {
        if !agreements.has_early_message_from(process) {
            cx.dismiss(process);
        }
    }
}
