//! This rank's proposal for the context id of a new communicator.

use std::sync::Arc;

use tautline_core::{Error, ErrorKind, Members, Result};

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;

/// What a rank offers if it has no memory for a communicator. No offer is higher, so all members
/// fail alike.
pub(super) const NO_MEMORY: u64 = u64::MAX;

/// Until a proposal is dropped, the core keeps the frames that may be for the new communicator.
pub(crate) struct Proposal<'e> {
    endpoint: &'e Endpoint,
    id: u64,
    offer: u64,
}

impl<'e> Proposal<'e> {
    pub fn new(parent: &Comm<'e>) -> Self {
        let mut engine = parent.endpoint().engine();
        let id = engine.parts().0.propose(parent.id());
        let offer = if engine.cx().comms().admit(parent.size()).is_ok() { id } else { NO_MEMORY };
        Self { endpoint: parent.endpoint(), id, offer }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// What the other members are told.
    pub fn offer(&self) -> u64 {
        self.offer
    }

    /// Makes the communicator, given the `highest` offer of its members.
    pub fn adopt(self, highest: u64, members: Arc<Members>) -> Result<Comm<'e>> {
        if highest == NO_MEMORY {
            let who = if self.offer == NO_MEMORY { "this process" } else { "another member" };
            return Err(Error::new(ErrorKind::OutOfMemory, format!("{who} is out of memory")));
        }
        let mut engine = self.endpoint.engine();
        let (cx, services) = engine.parts();
        cx.comms().check_choice(self.id, highest)?;
        let comm = cx.add_comm(highest, members);
        services.collectives.on_created(comm);
        Comm::new(self.endpoint, &engine, comm)
    }
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        let mut engine = self.endpoint.engine();
        engine.parts().0.close_proposal(self.id);
        engine.after_call();
    }
}
