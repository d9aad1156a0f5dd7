//! The objects that an endpoint's handles name.

use std::collections::HashMap;
use std::time::Duration;

use tautline::{
    Comm, CommId, CompletionQueue, Export, Group, Message, Region, Request, Ticket, WindowId,
};

use crate::error::Result;
use crate::table::Table;
use crate::types::*;

/// The objects that borrow the endpoint. They are dropped before it is closed or moved.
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

/// The objects that do not borrow the endpoint, and so can move with it to a shared handle.
pub struct Objects {
    pub comms: Comms,
    pub groups: Table<Group>,
    /// Each window, with the timeout of its calls.
    pub windows: Table<(WindowId, Option<Duration>)>,
    /// A region is `None` while its export owns it.
    pub regions: Table<Option<Region>>,
}

/// Communicators, each with the timeout of its blocking calls.
#[derive(Clone)]
pub struct Comms {
    world: Option<(CommId, Option<Duration>)>,
    others: Table<(CommId, Option<Duration>)>,
}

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
            comms: Comms { world: None, others: Table::new("communicator") },
            groups: Table::new("group"),
            windows: Table::new("window"),
            regions: Table::new("region"),
        }
    }
}

impl Comms {
    pub fn set_world(&mut self, world: CommId) {
        self.world = Some((world, None));
    }

    #[inline]
    pub fn get(&mut self, comm: tautline_comm) -> Result<&mut (CommId, Option<Duration>)> {
        match &mut self.world {
            Some(world) if comm == TAUTLINE_WORLD => Ok(world),
            _ => self.others.get_mut(comm),
        }
    }

    /// Makes room for the next [`Comms::insert`].
    pub fn reserve(&mut self) -> Result {
        self.others.reserve()
    }

    pub fn insert<'e>(&mut self, make: impl FnOnce() -> Result<Comm<'e>>) -> Result<tautline_comm> {
        self.others.insert(|| Ok((make()?.id(), None)))
    }

    pub fn remove(&mut self, comm: tautline_comm) -> Result {
        self.others.remove(comm).map(drop)
    }

    /// The handle of a communicator, or `TAUTLINE_NONE` if it has been freed.
    pub fn find(&self, id: CommId) -> tautline_comm {
        if self.world.is_some_and(|world| world.0 == id) {
            return TAUTLINE_WORLD;
        }
        self.others.find(|other| other.0 == id).unwrap_or(TAUTLINE_NONE)
    }
}
