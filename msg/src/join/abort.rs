//! Asking the launcher to end the job that this process has joined.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// How long the launcher may take to accept the request.
pub const TIMEOUT: Duration = Duration::from_secs(10);

type Abort = Box<dyn Fn(i32) -> io::Result<()> + Send>;

/// With the id of the process that joined, since a fork of it is no rank.
static ABORT: Mutex<Option<(u32, Abort)>> = Mutex::new(None);

/// Says how the launcher that this process has just joined through is asked.
pub fn register(abort: impl Fn(i32) -> io::Result<()> + Send + 'static) {
    *ABORT.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((std::process::id(), Box::new(abort)));
}

/// For a rank that is about to exit with `status`, from any thread: the launcher is to end the
/// whole job, whatever its options. In a job without a launcher this does nothing.
pub fn abort_job(status: i32) -> io::Result<()> {
    match &*ABORT.lock().unwrap_or_else(PoisonError::into_inner) {
        Some((rank, abort)) if *rank == std::process::id() => abort(status),
        _ => Ok(()),
    }
}
