//! What every call from C runs inside: no panic leaves it, and errors go to their handler.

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

/// Tries a way that either succeeds or does nothing, ahead of the general one.
#[inline(always)]
pub fn fast_first(fast: impl FnOnce() -> Option<()>, general: impl FnOnce() -> c_int) -> c_int {
    match catch(fast) {
        Ok(Some(())) => MPI_SUCCESS,
        Ok(None) => general(),
        Err(why) => raise("a transfer", Subject::Nothing, Error::new(MPI_ERR_INTERN, why)),
    }
}

/// The call has ended and holds no borrow, so the handler may call MPI. An exception from a
/// function of the program's goes on from here, and no handler hears of it.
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
