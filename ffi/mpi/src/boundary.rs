//! What every call from C runs inside: no panic leaves it, and errors go to their handler.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::handler::{self, Subject};
use crate::prelude::*;

#[inline(always)]
pub fn call(name: &'static str, subject: Subject, body: impl FnOnce() -> Result) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => raise(name, subject, error),
        Err(panic) => raise(name, subject, bug(panic)),
    }
}

#[cold]
fn bug(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    Error::new(MPI_ERR_INTERN, text.unwrap_or("a panic"))
}

/// The call has ended and holds no borrow, so the handler may call MPI.
#[cold]
#[inline(never)]
fn raise(name: &'static str, subject: Subject, error: Error) -> c_int {
    catch_unwind(AssertUnwindSafe(|| handler::raise(name, subject, error)))
        .unwrap_or(MPI_ERR_INTERN)
}
