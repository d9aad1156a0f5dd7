//! Wraps every call from C. It catches panics, and passes errors to their handler.

use tautline_ffi_common::catch;

use crate::handler::{self, Subject};
use crate::prelude::*;

#[inline(always)]
pub fn call(name: &'static str, subject: Subject, body: impl FnOnce() -> Result) -> c_int {
    match catch(body) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => raise(name, subject, error),
        Err(why) => raise(name, subject, Error::new(MPI_ERR_INTERN, why)),
    }
}

/// Runs `fast`. If that does nothing and returns `None`, runs `general`.
#[inline(always)]
pub fn fast_first(
    name: &'static str,
    subject: impl FnOnce() -> Subject,
    fast: impl FnOnce() -> Option<Result>,
    general: impl FnOnce() -> c_int,
) -> c_int {
    match catch(fast) {
        Ok(Some(Ok(()))) => MPI_SUCCESS,
        Ok(None) => general(),
        Ok(Some(Err(error))) => raise(name, subject(), error),
        Err(why) => raise(name, subject(), Error::new(MPI_ERR_INTERN, why)),
    }
}

/// Passes an error to its handler. The call has ended and holds no borrow, so the handler may call
/// MPI. If the error holds a callback's exception, that is thrown again and no handler runs.
#[cold]
#[inline(never)]
fn raise(name: &'static str, subject: Subject, error: Error) -> c_int {
    let raised = match error.take_exception() {
        Some(exception) => {
            drop(error);
            exception.throw(name)
        }
        None => catch(|| handler::raise(name, subject, error)),
    };
    match raised {
        Ok(Ok(code)) => code,
        Ok(Err(thrown)) => raise(name, subject, thrown),
        Err(_) => MPI_ERR_INTERN,
    }
}
