//! Waiting at the endpoint's limit on open requests. MPI has no error that means "try again".

use std::time::{Duration, Instant};

use tautline::ErrorKind;

use super::detached;
use super::table::{Operation, REQUESTS};
use crate::prelude::*;
use crate::runtime;

/// The open requests may be waiting for the program's next call, so the wait must have a limit.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Starts an operation. While too many requests are open, it waits for one to complete.
#[inline]
pub fn with_retry<T, E: Into<tautline::Error>>(
    mut start: impl FnMut() -> Result<T, E>,
) -> Result<T> {
    loop {
        match start() {
            Ok(started) => return Ok(started),
            Err(error) => make_room(error.into())?,
        }
    }
}

#[cold]
fn make_room(error: tautline::Error) -> Result {
    if error.kind() != ErrorKind::Retry {
        return Err(error.into());
    }
    let (endpoint, mut requests) = (runtime::endpoint()?, REQUESTS.borrow_mut());
    // Peeking at a request that has completed frees its place in the endpoint.
    let frees_a_place = |Operation { state, .. }: &mut Operation| {
        state.is_open() && state.peek().is_some() && !state.is_open()
    };
    if requests.any(frees_a_place) {
        return Ok(());
    }
    requests.promote_all(None)?;
    if requests.any(frees_a_place) {
        return Ok(());
    }
    if detached::reap() > 0 || endpoint.wait_for_progress(Instant::now() + MAX_WAIT) {
        endpoint.progress();
        return Ok(());
    }
    Err(error.into())
}
