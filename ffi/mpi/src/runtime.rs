//! The process's one endpoint, from `MPI_Init` to `MPI_Finalize`.

use std::cell::Cell;
use std::ptr::NonNull;

use tautline::Endpoint;

use crate::prelude::*;
use crate::process::{self, InitInfo};
use crate::serial::Serial;

static ENDPOINT: Serial<Cell<Option<NonNull<Endpoint>>>> = Serial::new(Cell::new(None));

#[inline(always)]
pub fn find_endpoint() -> Option<&'static Endpoint> {
    // SAFETY: the endpoint is freed only after `take_endpoint`, whose caller ends all borrows.
    ENDPOINT.get().map(|endpoint| unsafe { endpoint.as_ref() })
}

#[inline]
pub fn endpoint() -> Result<&'static Endpoint> {
    find_endpoint().ok_or_else(not_running)
}

pub fn set_endpoint(endpoint: Endpoint) {
    ENDPOINT.set(Some(Box::leak(Box::new(endpoint)).into()));
}

/// Unsets the endpoint, runs `drop_borrowers`, and returns the endpoint.
///
/// # Safety
/// Nothing that borrows the endpoint may be used once `drop_borrowers` has returned.
pub unsafe fn take_endpoint(drop_borrowers: impl FnOnce()) -> Option<Box<Endpoint>> {
    let endpoint = ENDPOINT.take();
    drop_borrowers();
    // SAFETY: `set_endpoint` leaked this box, and the caller has ended all borrows of it.
    endpoint.map(|endpoint| unsafe { Box::from_raw(endpoint.as_ptr()) })
}

pub fn init_info() -> Result<&'static InitInfo> {
    process::init_info().ok_or_else(not_running)
}

/// Fails unless there is an [`endpoint`]. Any thread may call this.
pub fn check_running() -> Result {
    if process::is_finalized() { Err(not_running()) } else { init_info().map(drop) }
}

#[cold]
fn not_running() -> Error {
    let why = match process::is_finalized() {
        true => "MPI_Finalize has been called",
        false => "MPI_Init has not been called",
    };
    Error::new(MPI_ERR_OTHER, why)
}
