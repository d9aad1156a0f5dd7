//! A proposal for a context id that closes itself.

use std::sync::Arc;

use tautline_core::{Members, Result};

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::services::communicator::IdProposal;

/// This rank's proposal for a context id, which is open until this is dropped.
pub(crate) struct Proposal<'e> {
    endpoint: &'e Endpoint,
    open: IdProposal,
    /// What the other members are told.
    pub offer: u64,
}

impl<'e> Proposal<'e> {
    pub fn new(parent: &Comm<'e>) -> Self {
        let open = IdProposal::open(parent.endpoint.engine().parts().0, parent.id, parent.size());
        Self { endpoint: parent.endpoint, offer: open.offer(), open }
    }

    pub(super) fn id(&self) -> u64 {
        self.open.id()
    }

    /// Makes the communicator, given the `highest` offer of its members.
    pub fn adopt(self, highest: u64, members: Arc<Members>) -> Result<Comm<'e>> {
        let mut engine = self.endpoint.engine();
        let (cx, services) = engine.parts();
        let id = self.open.adopt(cx, &mut services.collectives, highest, members)?;
        Comm::new(self.endpoint, &engine, id)
    }
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        let mut engine = self.endpoint.engine();
        self.open.close(engine.parts().0);
        engine.after_call();
    }
}
