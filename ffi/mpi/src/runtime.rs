//! The process's one endpoint, from `MPI_Init` to `MPI_Finalize`.

use std::cell::Cell;
use std::io::Write;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;

use tautline::Endpoint;

use crate::prelude::*;
use crate::table::Serial;
use crate::{calls, communicator, datatype, request, window};

static ENDPOINT: Serial<Cell<Option<NonNull<Endpoint>>>> = Serial::new(Cell::new(None));
static BEGUN: OnceLock<Begun> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// What any thread may ask once `MPI_Init` has been called.
pub struct Begun {
    pub thread_level: c_int,
    pub main_thread: ThreadId,
    rank: usize,
}

#[inline]
pub fn endpoint() -> Result<&'static Endpoint> {
    // SAFETY: `finalize` drops all that borrows the endpoint, and clears this, before it frees it.
    ENDPOINT.get().map(|endpoint| unsafe { endpoint.as_ref() }).ok_or_else(not_running)
}

pub fn begun() -> Result<&'static Begun> {
    BEGUN.get().ok_or_else(not_running)
}

/// Whether there is an [`endpoint`], for any thread to ask.
pub fn check_running() -> Result {
    if is_finalized() { Err(not_running()) } else { begun().map(drop) }
}

pub fn is_finalized() -> bool {
    // Acquire: pairs with the store in `finalize`.
    FINALIZED.load(Ordering::Acquire)
}

#[cold]
fn not_running() -> Error {
    let why = if is_finalized() {
        "MPI_Finalize has been called"
    } else {
        "MPI_Init has not been called"
    };
    Error::new(MPI_ERR_OTHER, why)
}

pub fn init(thread_level: c_int) -> Result {
    ensure!(BEGUN.get().is_none(), MPI_ERR_OTHER, "MPI can be initialised only once");
    let joined = tautline::init().map_err(|error| Error::from(error).with_class(MPI_ERR_OTHER))?;
    joined.outwait_writers();
    joined.await_verdicts();
    ENDPOINT.set(Some(Box::leak(Box::new(joined)).into()));
    let world = endpoint()?.world();
    datatype::define_predefined();
    calls::define_empty_group();
    communicator::define_predefined(world)?;
    let main_thread = std::thread::current().id();
    BEGUN.get_or_init(|| Begun { thread_level, main_thread, rank: world.rank() });
    Ok(())
}

pub fn finalize() -> Result {
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        communicator::get(comm)?.attributes.clear(comm.0)?;
    }
    // Every live rank gets here before any leaves, unless it calls an agree or a shrink instead.
    // Unlike a barrier, an agreement ends despite deaths and revokes, which are no failure here.
    let _ = endpoint()?.world().agree_to_leave();
    request::sweep();
    request::abandon_all();
    calls::MESSAGES.clear();
    window::WINDOWS.clear();
    let endpoint = ENDPOINT.take();
    communicator::forget_all();
    datatype::DATATYPES.clear();
    // SAFETY: it came from a box, and all that borrowed it is gone.
    let closed = endpoint.map(|endpoint| unsafe { Box::from_raw(endpoint.as_ptr()) }.close());
    // Release: pairs with the load in `is_finalized`.
    FINALIZED.store(true, Ordering::Release);
    // All that can be left is what nobody receives, so a correct program has lost nothing.
    if let Some(Err(error)) = closed
        && !matches!(error.kind(), tautline::ErrorKind::RankFailed | tautline::ErrorKind::Revoked)
    {
        complain(&format!("MPI_Finalize: {error}"));
    }
    Ok(())
}

fn complain(what: &str) {
    let who = BEGUN.get().map(|begun| format!("rank {}: ", begun.rank)).unwrap_or_default();
    // In one write, so that ranks do not mix their lines. If it fails, nobody can be told.
    let _ = std::io::stderr().write_all(format!("tautline: {who}{what}\n").as_bytes());
}

/// Ends this process, and the whole job unless it is to go `alone`.
pub fn abort(why: &str, code: c_int, alone: bool) -> ! {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    complain(why);
    // A code such as 256 must not pass for success.
    let status = if code != 0 && code % 256 == 0 { 1 } else { code };
    if !alone && let Err(error) = tautline::launch::abort_job(status) {
        complain(&error.to_string());
    }
    // SAFETY: it has no preconditions. Exit handlers are skipped, since they may call MPI.
    unsafe { libc::_exit(status) }
}
