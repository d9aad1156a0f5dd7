//! Parting from processes outside the job once nothing needs them, and freeing what they held. The
//! job's own dead go the same way, once it has dismissed them.
//!
//! A guest whose link has just come up is left alone, since its invitation is on the way. Either
//! side may part while the other invites it anew; the connector then dials again.

use std::time::{Duration, Instant};

use tautline_driver::Failure;

use crate::Cause;
use crate::courier::Courier;
use crate::protocol::Family;
use crate::state::{Core, ProcessId};

/// How often a parting link is looked at, since one can drain without an event.
const PARTING_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Guests {
    /// Those that may no longer be needed, or whose link is still draining.
    in_doubt: Vec<ProcessId>,
    pub alarm: Option<Instant>,
}

impl Guests {
    /// Notes that a process has ended, or that something has stopped needing it.
    pub fn review(&mut self, core: &mut Core, process: ProcessId) {
        if core.processes.get(process).is_some_and(|process| process.is_guest) {
            self.in_doubt.push(process);
            self.nudge(core);
        }
    }

    pub fn nudge(&self, core: &mut Core) {
        if !self.in_doubt.is_empty() {
            core.schedule(Family::Pairing);
        }
    }

    pub fn advance(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        is_paired: impl Fn(ProcessId) -> bool,
    ) {
        // Every protocol must have heard all news of a process before it is removed.
        if !core.news.is_empty() {
            return self.nudge(core);
        }
        let mut doubtful = std::mem::take(&mut self.in_doubt);
        doubtful.sort_unstable_by_key(|process| process.index());
        doubtful.dedup();
        for process in doubtful {
            let Some(entry) = core.processes.get(process).filter(|it| it.is_guest) else {
                continue;
            };
            // A parting goes on even if a new connect is waiting for its end.
            let is_parting = entry.failure.is_some() && entry.peer.is_some();
            if is_parting || !(is_paired(process) || is_member(core, process)) {
                self.see_off(core, courier, process);
            }
        }
        let next = || courier.driver.now() + PARTING_PERIOD;
        self.alarm = (!self.in_doubt.is_empty()).then(next);
    }

    fn see_off(&mut self, core: &mut Core, courier: &mut Courier, process: ProcessId) {
        let entry = &mut core.processes[process];
        let Some(peer) = entry.peer else {
            core.contexts.early.retain(|(from, ..)| *from != process);
            return core.processes.remove(process);
        };
        // From here on nothing is queued for it. Completed sends are with the driver already.
        let parted = || Failure::new(Cause::Departed, "this endpoint closed the link");
        let failure = entry.failure.get_or_insert_with(parted).clone();
        entry.link = None;
        if courier.driver.part(peer) {
            core.end_process(process, failure);
            disconnect(core, courier, process);
        } else {
            self.in_doubt.push(process);
        }
    }
}

fn is_member(core: &Core, process: ProcessId) -> bool {
    core.contexts.ids().into_iter().any(|comm| core.contexts[comm].members.contains(&process))
}

/// Has the driver forget a process that has ended, if it is a guest.
pub(crate) fn disconnect(core: &mut Core, courier: &mut Courier, process: ProcessId) {
    if let Some(peer) = core.processes.detach_guest(process) {
        let address = courier.driver.peer_address(peer).cloned();
        core.processes.last_addresses.extend(address.map(|address| (process, address)));
        courier.driver.remove_peer(peer);
    }
}
