//! Operations that the program has freed before they completed. They are kept until they complete,
//! because the endpoint still uses their packed copies.

use std::cell::{Cell, RefCell};

use super::state::State;
use super::table::{Operation, REQUESTS, Requests};
use crate::prelude::*;
use crate::serial::Serial;

static DETACHED: Serial<RefCell<Vec<Operation>>> = Serial::new(RefCell::new(Vec::new()));
/// How many operations the last [`reap`] left.
static LEFT_OPEN: Serial<Cell<usize>> = Serial::new(Cell::new(0));
/// Whether a detached receive has a packed copy that must still be unpacked.
static HAS_DATA: Serial<Cell<bool>> = Serial::new(Cell::new(false));

/// Frees a request's handle, and lets its operation complete.
pub fn detach(request: MPI_Request) -> Result {
    heap::reserve(&mut DETACHED.borrow_mut(), 1)?;
    let mut operation = REQUESTS.borrow_mut().remove(request)?;
    // The program may free the buffer with no further word, so its registration goes now.
    operation.persistent = None;
    match operation.state {
        State::Inactive | State::Completed(_) | State::Send(_, None) => return Ok(()),
        State::Receive(_, Some(_)) => HAS_DATA.set(true),
        _ => {}
    }
    DETACHED.borrow_mut().push(operation);
    // Reaping only when the list has doubled keeps the cost of each call constant.
    if DETACHED.borrow().len() > 2 * LEFT_OPEN.get() {
        reap();
    }
    Ok(())
}

/// Whether [`unpack_detached`] has anything to do.
#[inline(always)]
pub fn has_detached_data() -> bool {
    HAS_DATA.get()
}

/// Unpacks the detached receives that have completed. This must end every call from which the
/// program could learn that such a receive has its message.
#[inline]
pub fn unpack_detached() {
    if has_detached_data() {
        reap();
    }
}

/// Drops the operations that have completed, and returns how many those were.
#[cold]
pub fn reap() -> usize {
    let mut detached = DETACHED.borrow_mut();
    let before = detached.len();
    detached.retain_mut(|it| it.state.peek().is_none_or(|completion| completion.is_interruption()));
    LEFT_OPEN.set(detached.len());
    HAS_DATA.set(detached.iter().any(|it| matches!(it.state, State::Receive(_, Some(_)))));
    before - detached.len()
}

/// Gives up every request. Their packed copies leak, as the endpoint may use them while it closes.
pub fn abandon_all() {
    reap();
    let mut requests = REQUESTS.replace(Requests::new());
    // A raw request that cannot be promoted has no copy, and is freed with the endpoint.
    let _ = requests.promote_all(None);
    let mut detached = DETACHED.take();
    for operation in requests.operations().chain(&mut detached) {
        match std::mem::replace(&mut operation.state, State::Inactive) {
            State::Send(_, staging) | State::Receive(_, staging) => std::mem::forget(staging),
            state => std::mem::forget(state),
        }
    }
    HAS_DATA.set(false);
}
