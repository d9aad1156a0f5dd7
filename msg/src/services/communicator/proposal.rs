//! This rank's proposal for the context id of a new communicator.

use std::sync::Arc;

use tautline_core::{CommId, Error, ErrorKind, FrameContext, Members, Result};

use crate::services::collective::Collectives;

/// What a rank offers if it has no memory for a communicator. No offer is higher, so all members
/// fail alike.
pub(crate) const NO_MEMORY: u64 = u64::MAX;

/// While a proposal is open, the core keeps the frames that may be for the new communicator.
pub(crate) struct IdProposal {
    id: u64,
    is_admitted: bool,
}

impl IdProposal {
    pub fn open(cx: &mut FrameContext, parent: CommId, size: usize) -> Self {
        let id = cx.propose(parent);
        Self { id, is_admitted: cx.comms().admit(size).is_ok() }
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
        cx: &mut FrameContext,
        collectives: &mut Collectives,
        highest: u64,
        members: Arc<Members>,
    ) -> Result<CommId> {
        if highest == NO_MEMORY {
            let who = if self.is_admitted { "another member" } else { "this process" };
            return Err(Error::new(ErrorKind::OutOfMemory, format!("{who} is out of memory")));
        }
        cx.comms().check_choice(self.id, highest)?;
        let comm = cx.add_comm(highest, members);
        collectives.on_created(comm);
        Ok(comm)
    }

    pub fn close(&self, cx: &mut FrameContext) {
        cx.close_proposal(self.id);
    }
}
