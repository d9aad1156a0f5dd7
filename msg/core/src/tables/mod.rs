//! The data that the protocols work on. Nothing here does any I/O.

mod budget;
mod communicators;
mod context_ids;
mod link;
mod members;
mod peers;
mod requests;
mod transfer;

use std::collections::VecDeque;

use tautline_driver::Failure;

pub(crate) use self::{budget::*, link::*};
pub use self::{communicators::*, context_ids::*, members::*, peers::*, requests::*, transfer::*};
use crate::types::*;

/// The three tables, each of which guards its own data, and the queue of events about them.
pub(crate) struct Tables {
    pub peers: Peers,
    pub comms: Communicators,
    pub requests: Requests,
    pub events: VecDeque<ServiceEvent>,
    /// Once this is set, the caller's messages are no longer kept for later receives.
    pub is_closing: bool,
}

impl Tables {
    /// Opens a request, which holds its communicator until it is removed.
    #[inline(always)]
    pub fn open_request(
        &mut self,
        comm: CommId,
        owner: Owner,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        self.comms[comm].hold();
        self.requests.open(comm, owner, state)
    }

    /// Records the end of a process, in its entry and in each of its communicators.
    pub fn record_end(&mut self, process: ProcessId, failure: Failure) {
        self.events.push_back(ServiceEvent::Ended(process));
        self.requests.count_error();
        for id in self.comms.ids() {
            let comm = &mut self.comms[id];
            let rank = comm.members().rank_of(process);
            if rank.is_some_and(|rank| comm.on_member_ended(rank, failure.cause())) {
                self.events.push_back(ServiceEvent::MemberFailed(id));
            }
        }
        self.peers.set_failure(process, failure);
    }
}
