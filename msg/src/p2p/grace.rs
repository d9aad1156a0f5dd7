//! Cancels that wait for a peer's answer, for a short while.
//!
//! Only the receiver knows whether it has matched an offer, and only the sender can finish a message
//! that has been matched. A peer that is in the library answers at once, and the verdict is exact.
//! One that computes is not waited for: the request is then given up by this rank alone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::give_up;
use crate::state::{Core, RequestId};

/// Far above a round trip and a scheduler's time slice, and small beside a deadline for a hang.
const GRACE: Duration = Duration::from_millis(50);

/// The cancelled requests that may still be open, each with the end of its grace, oldest first.
#[derive(Default)]
pub(crate) struct Grace(VecDeque<(RequestId, Instant)>);

impl Grace {
    /// Starts the grace of a request that its cancel has not ended.
    pub fn start(&mut self, core: &mut Core, id: RequestId, now: Instant) {
        let receiver = core.requests.send(id).map(|send| send.to);
        if receiver.and_then(|to| core.processes.link(to)).is_some_and(|link| link.owes_verdict) {
            // The receiver is still silent, and a grace for each of many sends would add up.
            return give_up(core, id);
        }
        while self.0.front().is_some_and(|&(oldest, _)| core.requests.is_done(oldest)) {
            self.0.pop_front();
        }
        self.0.push_back((id, now + GRACE));
    }

    /// When the next one ends.
    pub fn alarm(&self) -> Option<Instant> {
        self.0.front().map(|&(_, end)| end)
    }

    /// Gives up the requests whose grace has ended.
    pub fn expire(&mut self, core: &mut Core, now: Instant) {
        while let Some(&(id, _)) = self.0.front().filter(|&&(_, end)| end <= now) {
            self.0.pop_front();
            give_up(core, id);
        }
    }
}
