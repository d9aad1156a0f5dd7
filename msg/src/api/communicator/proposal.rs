//! A proposal for a context id that closes itself.

use std::sync::Arc;

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::engine::Engine;
use crate::error::Result;
use crate::services::communicator::IdProposal;
use crate::state::Members;

/// This rank's proposal for a context id, which is open until this is dropped.
pub(crate) struct Proposal<'e> {
    endpoint: &'e Endpoint,
    open: IdProposal,
    /// What the other members are told.
    pub offer: u64,
}

impl<'e> Proposal<'e> {
    pub fn new(parent: &Comm<'e>) -> Self {
        let open = IdProposal::open(&mut parent.endpoint.engine().core, parent.id, parent.size());
        Self { endpoint: parent.endpoint, offer: open.offer(), open }
    }

    pub(super) fn id(&self) -> u64 {
        self.open.id()
    }

    /// Makes the communicator, given the `highest` offer of its members.
    pub fn adopt(self, highest: u64, members: Arc<Members>) -> Result<Comm<'e>> {
        let mut engine = self.endpoint.engine();
        let Engine { core, protocols, .. } = &mut *engine;
        let id = self.open.adopt(core, &mut protocols.collectives, highest, members)?;
        Comm::new(self.endpoint, &mut engine, id)
    }
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        let mut engine = self.endpoint.engine();
        self.open.close(&mut engine.core);
        engine.after_call();
    }
}
