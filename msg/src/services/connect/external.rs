//! Decides when to close the link to an external peer, and to forget that peer.
//!
//! An external peer is a process from outside the job, or one that the job has dismissed. A peer
//! whose link has only just come up is not reviewed, because its invitation is on the way. One side
//! may close the link while the other invites it again. The connector then dials again.

use std::time::{Duration, Instant};

use tautline_core::{FrameContext, Parting, ProcessId, ServiceContext};

use super::frames::SERVICE;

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
    pub fn review(&mut self, cx: &mut FrameContext, process: ProcessId) {
        if cx.peers().is_external(process) {
            self.to_review.push(process);
            self.schedule(cx);
        }
    }

    pub fn schedule(&self, cx: &mut FrameContext) {
        if !self.to_review.is_empty() {
            cx.schedule(SERVICE);
        }
    }

    pub fn advance(&mut self, cx: &mut ServiceContext, is_paired: impl Fn(ProcessId) -> bool) {
        // Every service must have seen all events about a process before it is removed.
        if cx.has_events() {
            return self.schedule(cx);
        }
        let mut processes = std::mem::take(&mut self.to_review);
        processes.sort_unstable_by_key(|process| process.index());
        processes.dedup();
        for process in processes {
            let peers = cx.peers();
            if !peers.is_external(process) {
                continue;
            }
            // A link goes on draining even if a new connect needs the peer: that waits for its end.
            let is_draining = !peers.is_alive(process) && peers.driver_peer(process).is_some();
            let must_part = is_draining || !(is_paired(process) || is_member(cx, process));
            if must_part && cx.part(process) == Parting::Draining {
                self.to_review.push(process);
            }
        }
        let next = || cx.now() + DRAIN_CHECK_PERIOD;
        self.alarm = (!self.to_review.is_empty()).then(next);
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }
}

fn is_member(cx: &FrameContext, process: ProcessId) -> bool {
    cx.comms().ids().into_iter().any(|comm| cx.comms()[comm].members().contains(&process))
}
