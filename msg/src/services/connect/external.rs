//! Decides when to close the link to an external peer, and to forget that peer.
//!
//! An external peer is a process from outside the job, or one that the job has dismissed. A peer
//! whose link has only just come up is not reviewed, because its invitation is on the way. One side
//! may close the link while the other invites it again. The connector then dials again.

use std::time::{Duration, Instant};

use tautline_driver::{Cause, Failure};

use crate::courier::Courier;
use crate::protocol::Family;
use crate::state::{Core, ProcessId};

/// How often a draining link is checked, since the driver may report no event when it is empty.
const DRAIN_CHECK_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct ExternalPeers {
    /// The peers that may no longer be needed, or whose link is still draining.
    to_review: Vec<ProcessId>,
    alarm: Option<Instant>,
}

impl ExternalPeers {
    /// Call this when a process has ended, or when something has stopped needing it.
    pub fn review(&mut self, core: &mut Core, process: ProcessId) {
        if core.processes.get(process).is_some_and(|process| process.is_guest) {
            self.to_review.push(process);
            self.schedule(core);
        }
    }

    pub fn schedule(&self, core: &mut Core) {
        if !self.to_review.is_empty() {
            core.schedule(Family::Pairing);
        }
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    pub fn advance(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        is_paired: impl Fn(ProcessId) -> bool,
    ) {
        // Every service must have seen all events about a process before it is removed.
        if !core.news.is_empty() {
            return self.schedule(core);
        }
        let mut peers = std::mem::take(&mut self.to_review);
        peers.sort_unstable_by_key(|process| process.index());
        peers.dedup();
        for process in peers {
            let Some(entry) = core.processes.get(process).filter(|it| it.is_guest) else {
                continue;
            };
            // A link goes on draining even if a new connect needs the peer: that waits for its end.
            let is_draining = entry.failure.is_some() && entry.peer.is_some();
            if is_draining || !(is_paired(process) || is_member(core, process)) {
                self.part(core, courier, process);
            }
        }
        let next = || courier.driver.now() + DRAIN_CHECK_PERIOD;
        self.alarm = (!self.to_review.is_empty()).then(next);
    }

    fn part(&mut self, core: &mut Core, courier: &mut Courier, process: ProcessId) {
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
            self.to_review.push(process);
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
