//! Asking the launcher to end the job that this process has joined.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// How long the launcher may take to accept the request.
pub const TIMEOUT: Duration = Duration::from_secs(10);

type AbortFn = Box<dyn Fn(i32) -> io::Result<()> + Send>;

/// The function that aborts the job, and the id of the process that joined. A fork of that process
/// is not a rank, and must not abort.
static ABORT: Mutex<Option<(u32, AbortFn)>> = Mutex::new(None);

/// Stores the function that [`abort_job`] calls. Each launcher registers one after joining.
pub fn register(abort: impl Fn(i32) -> io::Result<()> + Send + 'static) {
    *ABORT.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((std::process::id(), Box::new(abort)));
}

/// Asks the launcher to end the whole job, whatever the launcher's options. Call this from any
/// thread of a rank that is about to exit with `status`. Without a launcher, it does nothing.
pub fn abort_job(status: i32) -> io::Result<()> {
    match &*ABORT.lock().unwrap_or_else(PoisonError::into_inner) {
        Some((pid, abort)) if *pid == std::process::id() => abort(status),
        _ => Ok(()),
    }
}
