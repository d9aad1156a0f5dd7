//! This rank's proposal for the context id of a new communicator.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::services::collective::Collectives;
use crate::state::{CommId, Core, Members};

/// What a rank offers if it has no memory for a communicator. No offer is higher, so all members
/// fail alike.
pub(crate) const NO_MEMORY: u64 = u64::MAX;

/// While a proposal is open, the core keeps the frames that may be for the new communicator.
pub(crate) struct IdProposal {
    id: u64,
    is_admitted: bool,
}

impl IdProposal {
    pub fn open(core: &mut Core, parent: CommId, size: usize) -> Self {
        let id = core.contexts.propose(parent);
        Self { id, is_admitted: core.contexts.make_room(size).is_ok() }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// What the other members are told.
    pub fn offer(&self) -> u64 {
        if self.is_admitted { self.id } else { NO_MEMORY }
    }

    /// Makes the communicator, given the `highest` offer of its members.
    pub fn adopt(
        &self,
        core: &mut Core,
        collectives: &mut Collectives,
        highest: u64,
        members: Arc<Members>,
    ) -> Result<CommId> {
        if highest == NO_MEMORY {
            let who = if self.is_admitted { "another member" } else { "this process" };
            return Err(Error::new(ErrorKind::OutOfMemory, format!("{who} is out of memory")));
        }
        core.contexts.check_choice(self.id, highest)?;
        let comm = core.contexts.insert(highest, members, &core.processes);
        collectives.on_created(comm);
        Ok(comm)
    }

    pub fn close(&self, core: &mut Core) {
        core.contexts.close_proposal(self.id);
    }
}
