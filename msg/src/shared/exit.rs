//! Keeps the process from exiting while a pump on another thread is still closing, which would
//! discard sends that have been accepted or have completed.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use rustix::thread::{Pid, gettid};
use tautline_driver::internal::process::at_exit;

use super::hub::{Hub, lock};

/// The hubs of running pumps, each with its thread once that has started.
static RUNNING: Mutex<Vec<(Arc<Hub>, Option<Pid>)>> = Mutex::new(Vec::new());
/// Rings when one leaves that list.
static ENDED: Condvar = Condvar::new();
/// The process that has installed the hook. A child that it forks has none of its threads.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Keeps a pump on the list, for as long as it lives.
pub(super) struct Running(Arc<Hub>);

impl Running {
    pub fn new(hub: Arc<Hub>) -> Self {
        PROCESS.get_or_init(|| {
            if !at_exit(await_closing_pumps) {
                crate::log!(warn, "there is no memory to make an exit wait for progress threads");
            }
            std::process::id()
        });
        lock(&RUNNING).push((hub.clone(), None));
        Self(hub)
    }

    /// Notes that the pump runs on this thread, which must not wait for itself if it exits.
    pub fn enter(&self) {
        let mut running = lock(&RUNNING);
        let own = running.iter_mut().filter(|(hub, _)| Arc::ptr_eq(hub, &self.0));
        own.for_each(|(_, thread)| *thread = Some(gettid()));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|(hub, _)| !Arc::ptr_eq(hub, &self.0));
        ENDED.notify_all();
    }
}

extern "C" fn await_closing_pumps() {
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    let (mut running, me) = (lock(&RUNNING), Some(gettid()));
    while running.iter().any(|(hub, thread)| *thread != me && hub.is_closing()) {
        running = ENDED.wait(running).unwrap_or_else(PoisonError::into_inner);
    }
}
