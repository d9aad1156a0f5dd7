//! The operations behind request handles.
//!
//! A raw request has no [`Operation`] at first. It is promoted to one when it fails, or when the
//! program asks for more than its completion.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tautline::Endpoint;
use tautline::raw::{RawRequest, Reaper};

use super::handle::{COMPLETE, Direction, handle_of, parse_cookie, raw_of};
use super::state::{Completion, State};
use crate::communicator::view;
use crate::handler::Owner;
use crate::prelude::*;
use crate::registration::PersistentBuffer;
use crate::runtime::{endpoint, find_endpoint};
use crate::serial::Serial;
use crate::table::{Table, unknown};

pub static REQUESTS: Serial<RefCell<Requests>> = Serial::new(RefCell::new(Requests::new()));

pub struct Operation {
    pub state: State,
    pub owner: Owner,
    pub persistent: Option<Rc<Persistent>>,
}

/// What a persistent request keeps between its runs.
pub struct Persistent {
    pub start: Box<dyn Fn() -> Result<State>>,
    pub buffer: PersistentBuffer,
}

impl Operation {
    /// Deactivates a persistent request's buffer, unless the operation is still open.
    #[inline]
    fn deactivate_if_ended(&self) {
        if let Some(persistent) = self.persistent.as_ref().filter(|_| !self.state.is_open()) {
            persistent.buffer.deactivate();
        }
    }
}

/// Room in the table. It is taken before an operation starts, which must then get a handle.
pub struct Slot(());

#[inline]
pub fn slot() -> Result<Slot> {
    REQUESTS.borrow_mut().slots.reserve().map(Slot)
}

impl Slot {
    #[inline]
    pub fn open(self, owner: Owner, state: State) -> MPI_Request {
        self.fill(Operation { state, owner, persistent: None })
    }

    #[inline]
    pub fn fill(self, operation: Operation) -> MPI_Request {
        REQUESTS.borrow_mut().slots.insert_reserved(operation)
    }
}

/// Promotes the raw requests on a communicator. They hold its handle, so this must be called before
/// the handle is freed.
pub fn promote_raw_on(comm: MPI_Comm) -> Result {
    match RawRequest::may_exist_on(&view(comm)?) {
        true => REQUESTS.borrow_mut().promote_all(Some(comm)),
        false => Ok(()),
    }
}

/// Where the last search ended. Requests tend to complete in the order of their handles, so the
/// next search starts there.
struct Cursor {
    slot: usize,
    promoted: usize,
    is_in_promoted: bool,
}

pub struct Requests {
    slots: Table<MPI_Request, Operation>,
    /// Promoted raw requests, by their handles.
    promoted: BTreeMap<usize, Operation>,
    cursor: Cursor,
}

impl Requests {
    pub const fn new() -> Self {
        let cursor = Cursor { slot: 0, promoted: 0, is_in_promoted: false };
        Self { slots: Table::new(), promoted: BTreeMap::new(), cursor }
    }

    #[inline]
    pub fn get_mut(&mut self, request: MPI_Request) -> Result<&mut Operation> {
        let Some(raw) = raw_of(request) else { return self.slots.get_mut(request) };
        self.promote(endpoint()?, raw)?;
        self.promoted.get_mut(&request.0).ok_or_else(|| unknown(request))
    }

    #[inline(always)]
    pub fn remove(&mut self, request: MPI_Request) -> Result<Operation> {
        let Some(raw) = raw_of(request) else { return self.slots.remove(request) };
        self.promote(endpoint()?, raw)?;
        self.promoted.remove(&request.0).ok_or_else(|| unknown(request))
    }

    /// Promotes the raw requests of one communicator, or of all.
    pub fn promote_all(&mut self, comm: Option<MPI_Comm>) -> Result {
        let endpoint = endpoint()?;
        let mut raws = RawRequest::all(endpoint);
        raws.retain(|&(_, cookie)| comm.is_none_or(|comm| parse_cookie(cookie).0 == comm));
        raws.into_iter().try_for_each(|(raw, _)| self.promote(endpoint, raw))
    }

    #[inline(never)]
    fn promote(&mut self, endpoint: &'static Endpoint, raw: RawRequest) -> Result {
        if let Some((request, cookie)) = raw.promote(endpoint) {
            let (comm, state) = match parse_cookie(cookie) {
                (comm, Direction::Receive) => (comm, State::Receive(request, None)),
                (comm, Direction::Send) => (comm, State::Send(request, None)),
            };
            let operation = Operation { state, owner: Owner::of(comm)?, persistent: None };
            self.promoted.insert(handle_of(raw).0, operation);
        }
        Ok(())
    }

    /// Whether `wanted` holds for any operation. The search starts where the last one ended.
    pub fn any(&mut self, mut wanted: impl FnMut(&mut Operation) -> bool) -> bool {
        let Cursor { slot, promoted, is_in_promoted } = &mut self.cursor;
        for _ in 0..2 {
            let found = if *is_in_promoted {
                let mut search = |range| {
                    self.promoted.range_mut(range).find_map(|(&at, it)| wanted(it).then_some(at))
                };
                let found = search(*promoted..usize::MAX).or_else(|| search(0..*promoted));
                found.map(|at| *promoted = at)
            } else {
                let mut slots = self.slots.iter_from(*slot);
                slots.find_map(|(at, it)| wanted(it).then_some(at)).map(|at| *slot = at)
            };
            if found.is_some() {
                return true;
            }
            *is_in_promoted ^= true;
        }
        false
    }

    /// Every operation. Raw requests that have not been promoted are left out.
    pub fn operations(&mut self) -> impl Iterator<Item = &mut Operation> {
        self.slots.iter_from(0).map(|(_, operation)| operation).chain(self.promoted.values_mut())
    }

    /// Whether [`Requests::wait`] would return at once, or `None` if the request is not active.
    #[inline]
    pub fn readiness(&mut self, request: MPI_Request) -> Result<Option<bool>> {
        Ok(match request {
            MPI_REQUEST_NULL => None,
            COMPLETE => Some(true),
            _ => match raw_of(request).and_then(|raw| raw.is_done(find_endpoint()?)) {
                Some(done) => Some(done),
                None => match &mut self.get_mut(request)?.state {
                    State::Inactive => None,
                    state => Some(state.is_ready()),
                },
            },
        })
    }

    /// Waits for a request, and frees it unless it is persistent or was interrupted.
    #[inline]
    pub fn wait(&mut self, request: &mut MPI_Request) -> Result<Completion> {
        if matches!(*request, COMPLETE | MPI_REQUEST_NULL) {
            *request = MPI_REQUEST_NULL;
            return Ok(Completion::success(MPI_Status::EMPTY));
        }
        if let Some(raw) = raw_of(*request) {
            let endpoint = endpoint()?;
            while raw.is_done(endpoint) == Some(false) {
                endpoint.wait_for_progress(tautline::Deadline::NEVER);
            }
            let reaped = Reaper::new(endpoint).reap(raw);
            if let Some(status) = reaped {
                *request = MPI_REQUEST_NULL;
                return Ok(Completion::success(status.into()));
            }
        }
        let operation = self.get_mut(*request)?;
        let completion = operation.state.wait().on(&operation.owner);
        if operation.persistent.is_none() && matches!(operation.state, State::Inactive) {
            self.remove(std::mem::replace(request, MPI_REQUEST_NULL))?;
        } else {
            operation.deactivate_if_ended();
        }
        Ok(completion)
    }

    /// Returns a request's completion if there is one, without freeing the request.
    pub fn peek(&mut self, request: MPI_Request) -> Result<Option<Completion>> {
        if matches!(request, COMPLETE | MPI_REQUEST_NULL) {
            return Ok(Some(Completion::success(MPI_Status::EMPTY)));
        }
        // A raw request names its peer, so no failure interrupts it. It stays raw while it is open.
        if raw_of(request).and_then(|raw| raw.is_done(find_endpoint()?)) == Some(false) {
            return Ok(None);
        }
        let operation = self.get_mut(request)?;
        let completion = operation.state.peek();
        operation.deactivate_if_ended();
        Ok(completion.map(|completion| completion.on(&operation.owner)))
    }
}
