//! Requests: the table of them, and what happens to those that the program lets go of.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tautline::{ErrorKind, RawRequest};

use crate::handler::Owner;
use crate::prelude::*;
use crate::runtime;
use crate::table::Serial;
use crate::transfer::Plan;

mod state;
mod table;
mod task;

use table::Cursor;

pub use state::{Ending, State, Task};
pub use table::{Requests, handle_of, mark_of, take_ordinary};
pub use task::task;

pub static REQUESTS: Serial<RefCell<Requests>> = Serial::new(RefCell::new(Requests::new()));

/// Stands for every operation that completed as it was started, so that those take no slot.
pub const COMPLETE: MPI_Request = MPI_Request(usize::MAX);

pub struct Operation {
    pub state: State,
    pub owner: Owner,
    /// Present if the request is persistent.
    pub plan: Option<Rc<Plan>>,
}

/// Room in the table. It is taken first, as an operation that has started must get its handle.
pub struct Slot(());

#[inline]
pub fn slot() -> Result<Slot> {
    REQUESTS.borrow_mut().reserve().map(Slot)
}

impl Slot {
    #[inline]
    pub fn open(self, owner: Owner, state: State) -> MPI_Request {
        self.fill(Operation { state, owner, plan: None })
    }

    #[inline]
    pub fn fill(self, operation: Operation) -> MPI_Request {
        REQUESTS.borrow_mut().insert_reserved(operation)
    }
}

/// Must come before a communicator's handle is freed, since chits name it.
pub fn outlive(comm: MPI_Comm) -> Result {
    match RawRequest::may_exist_on(&crate::communicator::view(comm)?) {
        true => REQUESTS.borrow_mut().redeem_all(Some(comm)),
        false => Ok(()),
    }
}

/// Operations that were freed while under way, and still need their copies or their place.
static STRAYS: Serial<RefCell<Vec<Operation>>> = Serial::new(RefCell::new(Vec::new()));
/// How many strays were left by the last sweep.
static SURVIVORS: Serial<Cell<usize>> = Serial::new(Cell::new(0));
/// Whether a stray has data to unpack, which the program may expect after any later completion.
static OWES_DATA: Serial<Cell<bool>> = Serial::new(Cell::new(false));

/// Lets an operation finish without its handle.
pub fn detach(request: MPI_Request) -> Result {
    heap::reserve(&mut STRAYS.borrow_mut(), 1)?;
    let operation = REQUESTS.borrow_mut().remove(request)?;
    match operation.state {
        State::Inactive | State::Ended(_) | State::Send(_, None) => return Ok(()),
        State::Receive(_, Some(_)) => OWES_DATA.set(true),
        _ => {}
    }
    STRAYS.borrow_mut().push(operation);
    if STRAYS.borrow().len() > 2 * SURVIVORS.get() {
        sweep();
    }
    Ok(())
}

/// Whether [`deliver_strays`] has anything to do.
#[inline(always)]
pub fn has_strays_to_deliver() -> bool {
    OWES_DATA.get()
}

/// Ends each call from which the program could learn that a freed receive has its message.
#[inline]
pub fn deliver_strays() {
    if has_strays_to_deliver() {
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
    let mut requests = REQUESTS.replace(Requests::new());
    // A chit that is left has no copy, and goes with the endpoint.
    let _ = requests.redeem_all(None);
    let mut strays = STRAYS.take();
    for operation in requests.operations().chain(&mut strays) {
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
    static CURSOR: Serial<Cell<Cursor>> = Serial::new(Cell::new(Cursor::START));
    if error.kind() != ErrorKind::Retry {
        return Err(error.into());
    }
    let (endpoint, mut requests) = (runtime::endpoint()?, REQUESTS.borrow_mut());
    let mut cursor = CURSOR.get();
    let mut end_one = |requests: &mut Requests| {
        requests.find(&mut cursor, |Operation { state, .. }| {
            state.is_open() && state.peek().is_some() && !state.is_open()
        })
    };
    if end_one(&mut requests) || requests.redeem_all(None).map(|()| end_one(&mut requests))? {
        CURSOR.set(cursor);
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
