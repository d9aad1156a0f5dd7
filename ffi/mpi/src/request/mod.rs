//! Requests: the table of them, and what happens to those that the program lets go of.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tautline::ErrorKind;

use crate::handler::Owner;
use crate::prelude::*;
use crate::runtime;
use crate::table::{Registry, Serial, Table};
use crate::transfer::Plan;

mod state;
mod task;

pub use state::{Ending, State, Task};
pub use task::task;

pub static REQUESTS: Registry<MPI_Request, Operation> = Registry::empty();

/// Stands for every operation that completed as it was started, so that those take no slot.
pub const COMPLETE: MPI_Request = MPI_Request(usize::MAX);

pub struct Operation {
    pub state: State,
    pub owner: Owner,
    /// Present if the request is persistent.
    pub plan: Option<Rc<Plan>>,
}

pub type Requests = Table<MPI_Request, Operation>;

#[inline]
pub fn open(owner: Owner, state: State) -> MPI_Request {
    REQUESTS.borrow_mut().insert(Operation { state, owner, plan: None })
}

impl Requests {
    /// Whether [`Requests::wait`] would return at once, or `None` if the request is not active.
    #[inline]
    pub fn readiness(&mut self, request: MPI_Request) -> Result<Option<bool>> {
        Ok(match request {
            MPI_REQUEST_NULL => None,
            COMPLETE => Some(true),
            _ => match &mut self.get_mut(request)?.state {
                State::Inactive => None,
                state => Some(state.is_ready()),
            },
        })
    }

    /// The short way for a send that completed at once, or a receive of dense data that has ended.
    #[inline(always)]
    pub fn take_ordinary(&mut self, request: &mut MPI_Request) -> Option<Ending> {
        if *request == COMPLETE {
            *request = MPI_REQUEST_NULL;
            return Some(Ending::well(MPI_Status::EMPTY));
        }
        let is_ordinary = |operation: &Operation| {
            matches!(operation, Operation { state: State::Receive(receive, None), plan: None, .. }
                if receive.is_done())
        };
        let Operation { state: State::Receive(receive, None), owner, plan: None } =
            self.take_if(*request, is_ordinary)?
        else {
            unreachable!("it was such a receive a moment ago");
        };
        *request = MPI_REQUEST_NULL;
        Some(match receive.wait() {
            Ok((_, status)) => Ending::well(status.into()),
            Err(failed) => Ending::of(failed.error, None).on(&owner),
        })
    }

    /// Waits for a request, and frees it unless it is persistent or was interrupted.
    #[inline]
    pub fn wait(&mut self, request: &mut MPI_Request) -> Result<Ending> {
        if matches!(*request, COMPLETE | MPI_REQUEST_NULL) {
            *request = MPI_REQUEST_NULL;
            return Ok(Ending::well(MPI_Status::EMPTY));
        }
        let operation = self.get_mut(*request)?;
        let ending = operation.state.wait().on(&operation.owner);
        if operation.plan.is_none() && matches!(operation.state, State::Inactive) {
            self.remove(std::mem::replace(request, MPI_REQUEST_NULL))?;
        }
        Ok(ending)
    }

    /// How a request has ended, if it has. It stays as it is.
    pub fn peek(&mut self, request: MPI_Request) -> Result<Option<Ending>> {
        if matches!(request, COMPLETE | MPI_REQUEST_NULL) {
            return Ok(Some(Ending::well(MPI_Status::EMPTY)));
        }
        let Operation { state, owner, .. } = self.get_mut(request)?;
        Ok(state.peek().map(|ending| ending.on(owner)))
    }
}

/// Operations that were freed while under way, and still need their copies or their place.
static STRAYS: Serial<RefCell<Vec<Operation>>> = Serial::new(RefCell::new(Vec::new()));
/// How many strays were left by the last sweep.
static SURVIVORS: Serial<Cell<usize>> = Serial::new(Cell::new(0));
/// Whether a stray has data to unpack, which the program may expect after any later completion.
static OWES_DATA: Serial<Cell<bool>> = Serial::new(Cell::new(false));

/// Lets an operation finish without its handle.
pub fn detach(operation: Operation) {
    match operation.state {
        State::Inactive | State::Ended(_) | State::Send(_, None) => return,
        State::Receive(_, Some(_)) => OWES_DATA.set(true),
        _ => {}
    }
    STRAYS.borrow_mut().push(operation);
    if STRAYS.borrow().len() > 2 * SURVIVORS.get() {
        sweep();
    }
}

/// Ends each call from which the program could learn that a freed receive has its message.
#[inline]
pub fn deliver_strays() {
    if OWES_DATA.get() {
        sweep();
    }
}

#[cold]
pub fn sweep() {
    let mut strays = STRAYS.borrow_mut();
    strays.retain_mut(|stray| stray.state.peek().is_none_or(|ending| ending.is_interruption()));
    SURVIVORS.set(strays.len());
    OWES_DATA.set(strays.iter().any(|stray| matches!(stray.state, State::Receive(_, Some(_)))));
}

/// Gives up every request. The endpoint may still use their copies as it closes, so those leak.
pub fn abandon_all() {
    let mut requests = REQUESTS.replace(Table::new());
    let mut strays = STRAYS.take();
    for operation in requests.round_from(0).map(|(_, each)| each).chain(&mut strays) {
        match std::mem::replace(&mut operation.state, State::Inactive) {
            State::Send(_, staging) | State::Receive(_, staging) => std::mem::forget(staging),
            state => std::mem::forget(state),
        }
    }
    OWES_DATA.set(false);
}

/// Starts an operation. At the endpoint's limit of open requests, it waits for one to end.
#[inline]
pub fn admitted<T, E: Into<tautline::Error>>(mut start: impl FnMut() -> Result<T, E>) -> Result<T> {
    loop {
        match start() {
            Ok(started) => return Ok(started),
            Err(error) => make_room(error.into())?,
        }
    }
}

/// Only the program may be able to end the open requests, so the wait for room has a limit.
const PATIENCE: Duration = Duration::from_secs(60);

#[cold]
fn make_room(error: tautline::Error) -> Result {
    /// Requests tend to end in the order of their slots, so the search resumes where it left off.
    static CURSOR: Serial<Cell<usize>> = Serial::new(Cell::new(0));
    if error.kind() != ErrorKind::Retry {
        return Err(error.into());
    }
    let (endpoint, mut requests) = (runtime::endpoint()?, REQUESTS.borrow_mut());
    let ended = requests.round_from(CURSOR.get()).find_map(|(index, Operation { state, .. })| {
        (state.is_open() && state.peek().is_some() && !state.is_open()).then_some(index)
    });
    if let Some(index) = ended {
        CURSOR.set(index);
        return Ok(());
    }
    let strays = STRAYS.borrow().len();
    sweep();
    if SURVIVORS.get() < strays || endpoint.wait_for_progress(Instant::now() + PATIENCE) {
        endpoint.progress();
        return Ok(());
    }
    Err(error.into())
}
