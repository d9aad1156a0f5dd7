//! Whether MPI is initialised or finalised, and aborting. Any thread may call these at any time.

use std::ffi::c_int;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;

static INIT_INFO: OnceLock<InitInfo> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// What `MPI_Init` has recorded.
pub struct InitInfo {
    pub thread_level: c_int,
    pub main_thread: ThreadId,
    pub rank: usize,
}

/// `None` until `MPI_Init` has succeeded.
pub fn init_info() -> Option<&'static InitInfo> {
    INIT_INFO.get()
}

pub fn set_initialized(info: InitInfo) {
    INIT_INFO.get_or_init(|| info);
}

pub fn is_finalized() -> bool {
    // Acquire: pairs with the store in `set_finalized`.
    FINALIZED.load(Ordering::Acquire)
}

pub fn set_finalized() {
    // Release: pairs with the load in `is_finalized`.
    FINALIZED.store(true, Ordering::Release);
}

/// Prints a line to stderr in one write, so that the lines of different ranks do not mix.
pub fn print_error(text: &str) {
    let rank = init_info().map(|info| format!("rank {}: ", info.rank)).unwrap_or_default();
    // There is nowhere to report a failed write.
    let _ = std::io::stderr().write_all(format!("tautline: {rank}{text}\n").as_bytes());
}

/// What an abort ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Process,
    Job,
}

pub fn abort(why: &str, code: c_int, scope: Scope) -> ! {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    print_error(why);
    // An exit status has 8 bits, so a code such as 256 would look like success.
    let status = if code != 0 && code % 256 == 0 { 1 } else { code };
    if scope == Scope::Job
        && let Err(error) = tautline::launch::abort_job(status)
    {
        print_error(&error.to_string());
    }
    // SAFETY: `_exit` has no preconditions. It skips the exit handlers, which might call MPI.
    unsafe { libc::_exit(status) }
}
