//! The terms of the link to one process, and what waits to be sent on it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tautline_driver::Peer;

use super::budget::{Budget, Tally};
use crate::matching::Place;
use crate::types::*;

/// What the two ends have settled. All are zero until the link is up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub eager_limit_bytes: usize,
    pub max_payload_bytes: usize,
    /// The most RTSs that the peer can have open, by its own limit on requests.
    pub max_unmatched_rts: usize,
    /// More control frames than the requests of both ends could call for.
    pub max_control_frames: usize,
}

/// Sends whose first frame has yet to leave, in matching order.
pub(crate) const SENDS: usize = 0;
/// Receives whose read has yet to be posted.
pub(crate) const READS: usize = 1;
/// Sends whose CTS has come.
pub(crate) const STREAMS: usize = 2;

/// Where an unexpected message is.
pub(crate) type Location = (CommId, Channel, Place);

/// Made when a process is first talked to. Its queues may name requests that have ended since.
#[derive(Default)]
// The order keeps the fields that every message touches on few cache lines.
#[repr(C)]
pub(crate) struct Link {
    /// The requests that wait for credit, by [`SENDS`], [`READS`] and [`STREAMS`].
    pub queues: [VecDeque<RequestId>; 3],
    pub budget: Budget,
    pub counters: Counters,
    /// The driver's name for the process, once the link is up. The loopback has none.
    pub peer: Option<Peer>,
    pub terms: Terms,
    pub is_up: bool,
    /// Whether the link is on the list of those with something to send.
    pub(super) is_ready: bool,

    /// Whether a cancelled send was given up for want of an answer, and none has come since.
    pub is_silent: bool,
    /// Why the link must be cut. The first reason stands.
    pub fatal_error: Option<Rejection>,
    pub control_frames: VecDeque<ControlFrame>,
    /// Where the peer's unmatched RTSs are, by its id for the send.
    pub unmatched_rts: FxHashMap<u64, Location>,
}

impl Link {
    /// Queues a control frame. `false` if the link is to be cut, and the frame has been dropped.
    #[inline(always)]
    pub fn queue(&mut self, frame: ControlFrame) -> bool {
        if self.is_up && self.control_frames.len() >= self.terms.max_control_frames {
            self.fatal_error.get_or_insert("it asks for answers and does not read them".into());
        }
        let is_usable = self.fatal_error.is_none();
        if is_usable {
            self.control_frames.push_back(frame);
        }
        is_usable
    }

    /// Whether a new send has nothing to wait for but credit.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.is_up
            && !self.is_ready
            && self.queues[SENDS].is_empty()
            && self.control_frames.is_empty()
    }

    /// Whether a message of this length may be sent ahead of its receive.
    #[inline(always)]
    pub fn is_eager(&self, len: usize) -> bool {
        len <= self.terms.eager_limit_bytes && self.budget.affords(len)
    }

    /// Accounts for a burst of eager messages that has arrived.
    #[inline(always)]
    pub fn count_burst(&mut self, tally: Tally) {
        self.counters.count_received(tally.messages, tally.bytes);
        self.budget.charge_burst(tally);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_leaves_more_answers_unread_than_it_could_need_is_rejected() {
        let terms = Terms { max_control_frames: 3, ..Terms::default() };
        let mut link = Link { is_up: true, terms, ..Link::default() };
        let queued = [(); 5].map(|()| link.queue(ControlFrame::new(FrameHeader::new(0, 0, 0))));
        assert_eq!((queued, link.control_frames.len()), ([true, true, true, false, false], 3));
        assert!(matches!(link.fatal_error, Some(Rejection::Violation(_))));
    }
}
