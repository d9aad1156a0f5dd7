//! An endpoint, together with everything that borrows it.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::ptr::NonNull;
use std::time::Duration;

use tautline::{
    Address, Comm, CommId, CompletionQueue, Endpoint, Export, Failed, Group, Message, Region,
    Request, Ticket, Unjoined, Unowned, WindowId,
};

use crate::prelude::*;
use crate::table::Table;

/// One rank of a job. Thread rule: any thread may use it, but only one at a time. Nothing moves
/// unless it is called.
pub struct tautline_endpoint(RefCell<State>);

/// The fields are dropped in this order: what borrows the endpoint, the endpoint, and the memory
/// that it may have been using.
pub struct State {
    pub open: Open,
    stage: Stage,
    pub kept: Kept,
}

enum Stage {
    Unjoined(Box<Unjoined>),
    Joined(Anchored),
    /// To a callback of a shared handle.
    Lent(&'static Endpoint),
    Closed,
}

/// All that borrows the endpoint. Nothing else may keep what [`State::endpoint`] gives past a call.
pub struct Open {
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

/// What can follow the endpoint to another owner.
pub struct Kept {
    pub comms: Comms,
    pub groups: Table<Group>,
    /// Each with the timeout of its calls.
    pub windows: Table<(WindowId, Option<Duration>)>,
    /// `None` while it is exported.
    pub regions: Table<Option<Region>>,
}

/// Communicators, each with the timeout of its blocking calls.
pub struct Comms {
    world: Option<(CommId, Option<Duration>)>,
    pub others: Table<(CommId, Option<Duration>)>,
}

/// An endpoint that stays where it is, while its owner moves.
struct Anchored(NonNull<Endpoint>);

impl Anchored {
    fn release(self) -> Endpoint {
        // SAFETY: it came from a box, and `State::open`, which holds all that borrows it, is
        // emptied or dropped first.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for Anchored {
    fn drop(&mut self) {
        drop(Self(self.0).release());
    }
}

impl Open {
    fn new() -> Self {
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

impl Kept {
    pub fn new() -> Self {
        Self {
            comms: Comms::new(),
            groups: Table::new("group"),
            windows: Table::new("window"),
            regions: Table::new("region"),
        }
    }
}

impl Comms {
    pub fn new() -> Self {
        Self { world: None, others: Table::new("communicator") }
    }

    /// As [`Table::mirror`].
    pub fn mirror(&mut self, original: &Self) -> Result {
        self.world = original.world;
        self.others.mirror(&original.others)
    }

    #[inline]
    pub fn get(&mut self, comm: tautline_comm) -> Result<&mut (CommId, Option<Duration>)> {
        match &mut self.world {
            Some(world) if comm == TAUTLINE_WORLD => Ok(world),
            _ => self.others.get_mut(comm),
        }
    }

    pub fn insert<'e>(&mut self, make: impl FnOnce() -> Result<Comm<'e>>) -> Result<tautline_comm> {
        self.others.insert(|| Ok((make()?.id(), None)))
    }

    pub fn find(&self, id: CommId) -> tautline_comm {
        if self.world.is_some_and(|world| world.0 == id) {
            return TAUTLINE_WORLD;
        }
        self.others.find(|other| other.0 == id).unwrap_or(TAUTLINE_NONE)
    }
}

impl tautline_endpoint {
    fn new(stage: Stage, kept: Kept) -> Self {
        Self(RefCell::new(State { open: Open::new(), stage, kept }))
    }

    pub fn unjoined(unjoined: Unjoined) -> Self {
        Self::new(Stage::Unjoined(Box::new(unjoined)), Kept::new())
    }

    pub fn joined(endpoint: Endpoint) -> Self {
        let mut handle = Self::new(Stage::Closed, Kept::new());
        handle.0.get_mut().settle(endpoint);
        handle
    }

    /// Shows `body` an endpoint that has another owner. Afterwards, `kept` has what it has made.
    pub fn lend<R>(endpoint: &Endpoint, kept: Kept, body: impl FnOnce(&Self) -> R) -> (Kept, R) {
        // SAFETY: the reference stays in `lent`, which ends here, and `State::owner` keeps
        // anything that borrows it from being made.
        let lent = Self::new(Stage::Lent(unsafe { NonNull::from(endpoint).as_ref() }), kept);
        let result = body(&lent);
        (lent.0.into_inner().kept, result)
    }

    /// Prepares for being dropped, which it must not be during a call or while it is lent.
    pub fn retire(&self) -> Result {
        let mut state = self.state()?;
        state.owner().map(|()| state.end_borrows())
    }

    #[inline]
    fn state(&self) -> Result<RefMut<'_, State>> {
        self.0
            .try_borrow_mut()
            .map_err(|_| Error::invalid("the endpoint is in the middle of a call"))
    }
}

impl State {
    #[inline]
    pub fn endpoint(&self) -> Result<&'static Endpoint> {
        match &self.stage {
            // SAFETY: what borrows it is kept only in `open`, which is always dropped before it.
            Stage::Joined(anchored) => Ok(unsafe { anchored.0.as_ref() }),
            Stage::Lent(endpoint) => Ok(endpoint),
            Stage::Unjoined(_) => Err(Error::invalid("the endpoint has joined no job yet")),
            Stage::Closed => {
                Err(Error::new(TAUTLINE_ERROR_CLOSED, "the endpoint has been closed or shared"))
            }
        }
    }

    /// Must pass before anything is added to `open`.
    #[inline]
    pub fn owner(&self) -> Result {
        match self.stage {
            Stage::Lent(_) => Err(Error::invalid(
                "a lent endpoint cannot be closed or shared, and has no requests, taken messages, \
                 queues or exports",
            )),
            _ => Ok(()),
        }
    }

    pub fn address(&self) -> Result<Address> {
        match &self.stage {
            Stage::Unjoined(unjoined) => Ok(unjoined.address().clone()),
            _ => Ok(self.endpoint()?.address()),
        }
    }

    /// Starts an operation, and gives the caller its request.
    #[inline]
    pub fn start<B: Unowned>(
        &mut self,
        request: Out<tautline_request>,
        begin: impl FnOnce() -> Result<Request<'static, B>, Failed<B>>,
    ) -> Result {
        self.owner()?;
        request.set("request", || self.open.requests.insert(|| Ok(Held::Caller(begin()?.erase()))))
    }

    pub fn join(&mut self, addresses: &[Address]) -> Result {
        match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Unjoined(unjoined) => self.settle(unjoined.join(addresses)?),
            other => {
                self.stage = other;
                self.endpoint()?;
                return Err(Error::invalid("the endpoint is in a job already"));
            }
        }
        Ok(())
    }

    /// Drops all that borrows the endpoint, and gives it up with all that it may be using.
    pub fn take(&mut self) -> Result<(Endpoint, Kept)> {
        self.owner().and(self.endpoint())?;
        self.end_borrows();
        let Stage::Joined(anchored) = std::mem::replace(&mut self.stage, Stage::Closed) else {
            unreachable!("an endpoint that is not lent is joined");
        };
        Ok((anchored.release(), std::mem::replace(&mut self.kept, Kept::new())))
    }

    fn end_borrows(&mut self) {
        // A dropped export would free its region, which a send or a window may use until the close.
        for (region, export) in std::mem::replace(&mut self.open, Open::new()).exports {
            if let Ok(place) = self.kept.regions.get_mut(region) {
                *place = Some(export.revoke());
            }
        }
    }

    fn settle(&mut self, endpoint: Endpoint) {
        endpoint.outwait_writers();
        self.kept.comms.world = Some((endpoint.world().id(), None));
        self.stage = Stage::Joined(Anchored(NonNull::from(Box::leak(Box::new(endpoint)))));
    }
}

/// Runs a call on an endpoint at any stage of its life.
#[inline]
pub fn on_state(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
    body: impl FnOnce(&mut State) -> Result,
) -> tautline_result {
    boundary(error, || body(&mut *endpoint.get("endpoint")?.state()?))
}

/// Runs a call on an endpoint that is in a job. One that gives the endpoint up must not use this.
#[inline]
pub fn on(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
    body: impl FnOnce(&'static Endpoint, &mut State) -> Result,
) -> tautline_result {
    on_state(endpoint, error, |state| body(state.endpoint()?, state))
}

/// Runs a call on a communicator.
#[inline]
pub fn on_comm(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    error: Out<tautline_error>,
    body: impl FnOnce(Comm<'static>, &mut State) -> Result,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let (id, timeout) = *state.kept.comms.get(comm)?;
        body(endpoint.comm(id)?.within(timeout), state)
    })
}
