//! Forgets the processes that have ended and been replaced, so that memory does not grow with the
//! number of deaths.
//!
//! Whenever a process of the job arrives or ends, the replaced processes that nothing refers to are
//! *dismissed*. They become external peers, which the connect service then frees. Searching for
//! references at that time spares every message a reference count.
//!
//! The detector keeps only the highest dismissed incarnation of each rank. That is enough to
//! recognise a dismissed process, because a replacement is always named together with its rank.

use tautline_core::{FrameContext, ServiceContext};

use super::agreement::Agreements;
use super::frames::SERVICE;
use super::repair::Repairs;
use crate::services::revoke::Revokes;

#[derive(Default)]
pub(super) struct Dismissals {
    is_due: bool,
}

impl Dismissals {
    pub fn on_membership_changed(&mut self, cx: &mut FrameContext) {
        self.is_due = true;
        cx.schedule(SERVICE);
    }

    pub fn advance(
        &mut self,
        cx: &mut ServiceContext,
        agreements: &Agreements,
        repairs: &Repairs,
        revokes: &Revokes,
    ) {
        if !self.is_due {
            return;
        }
        // Pending events may still need the record of a process, to report its failure.
        if cx.has_events() {
            return cx.schedule(SERVICE);
        }
        self.is_due = false;
        let mut found = cx.dismissible();
        if found.is_empty() {
            return;
        }
        let comms = cx.comms().ids().into_iter().map(|comm| cx.comms()[comm].members());
        for members in
            comms.chain(agreements.groups()).chain(repairs.group()).chain(revokes.groups())
        {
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
}
