//! The objects that an endpoint's handles name.

use std::collections::HashMap;
use std::time::Duration;

use tautline::{
    CommId, CompletionQueue, Export, Group, Message, Region, Request, Ticket, WindowId,
};

use crate::table::Table;
use crate::types::*;

/// The objects that borrow the endpoint. They are dropped before it is closed or moved. This only
/// bundles their tables, so that those can be borrowed separately.
pub struct Borrowers {
    pub requests: Table<Held>,
    pub messages: Table<Message<'static>>,
    pub queues: Table<CompletionQueue<()>>,
    pub exports: HashMap<tautline_region, Export<'static>>,
}

/// Who holds a request.
pub enum Held {
    Caller(Request<'static, ()>),
    Queue { queue: tautline_queue, ticket: Ticket, value: u64 },
}

/// The objects that do not borrow the endpoint, and so can move with it to a shared handle. This
/// only bundles their tables, so that those can be borrowed separately.
pub struct Objects {
    pub comms: Comms,
    pub groups: Table<Group>,
    /// Each window, with the timeout of its calls.
    pub windows: Table<(WindowId, Option<Duration>)>,
    /// A region is `None` while its export owns it.
    pub regions: Table<Option<Region>>,
}

/// Communicators, each with the timeout of its blocking calls.
pub type Comms = Table<(CommId, Option<Duration>)>;

impl Borrowers {
    pub fn new() -> Self {
        let (requests, messages) = (Table::new("request"), Table::new("message"));
        Self { requests, messages, queues: Table::new("queue"), exports: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
            && self.messages.is_empty()
            && self.queues.is_empty()
            && self.exports.is_empty()
    }
}

impl Objects {
    pub fn new() -> Self {
        Self {
            comms: Table::new("communicator"),
            groups: Table::new("group"),
            windows: Table::new("window"),
            regions: Table::new("region"),
        }
    }

    /// The handle of a communicator, or `TAUTLINE_NONE` if it has been freed.
    pub fn comm_handle(&self, id: CommId) -> tautline_comm {
        self.comms.find(|comm| comm.0 == id).unwrap_or(TAUTLINE_NONE)
    }
}
