//! The tables that every protocol works on. Nothing here does any I/O.

mod budget;
mod contexts;
mod group;
mod outbox;
mod pool;
mod processes;
mod requests;

pub(crate) use budget::Budget;
pub use contexts::CommId;
pub(crate) use contexts::{Contexts, Lookup};
pub(crate) use group::Members;
pub(crate) use outbox::{Link, Note};
pub(crate) use pool::{Bytes, Pool};
pub(crate) use processes::{ProcessId, Processes};
pub(crate) use requests::{Owner, Request, RequestId, Requests, State};

pub(crate) struct Core {
    pub processes: Processes,
    pub contexts: Contexts,
    pub requests: Requests,
    pub pool: Pool,
    /// Keys of sends that conclude once the driver has revoked them.
    pub to_unlend: Vec<(RequestId, tautline_driver::Key)>,
    /// Once set, the caller's messages are no longer kept for later receives.
    pub closing: bool,
}

impl Core {
    /// Opens a request, which keeps its communicator alive until it is removed.
    #[inline]
    pub fn open_request(&mut self, comm: CommId, owner: Owner, state: State) -> RequestId {
        self.contexts[comm].holds += 1;
        self.requests.insert(comm, owner, state)
    }
}
