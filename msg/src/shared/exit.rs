//! Keeps the process from exiting while a pump on another thread is still closing, which would
//! discard sends that have been accepted or have completed.

use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};

use rustix::thread::{Pid, gettid};
use tautline_launch::at_exit;

use super::hub::{Hub, lock};

struct Entry {
    hub: Arc<Hub>,
    /// A forked child inherits the entry, but not the thread.
    process: u32,
    /// Once the pump has started.
    thread: Option<Pid>,
}

/// The running pumps.
static RUNNING: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// Rings when one leaves that list.
static ENDED: Condvar = Condvar::new();

/// Keeps a pump on the list, for as long as it lives.
pub(super) struct Running(Arc<Hub>);

impl Running {
    pub fn new(hub: Arc<Hub>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            if !at_exit(await_closing_pumps) {
                crate::log!(warn, "there is no memory to make an exit wait for progress threads");
            }
        });
        lock(&RUNNING).push(Entry { hub: hub.clone(), process: std::process::id(), thread: None });
        Self(hub)
    }

    /// Notes that the pump runs on this thread, which must not wait for itself if it exits.
    pub fn enter(&self) {
        let mut running = lock(&RUNNING);
        let own = running.iter_mut().filter(|entry| Arc::ptr_eq(&entry.hub, &self.0));
        own.for_each(|entry| entry.thread = Some(gettid()));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|entry| !Arc::ptr_eq(&entry.hub, &self.0));
        ENDED.notify_all();
    }
}

extern "C" fn await_closing_pumps() {
    let (mut running, process, me) = (lock(&RUNNING), std::process::id(), Some(gettid()));
    let is_awaited = |it: &Entry| it.process == process && it.thread != me && it.hub.is_closing();
    while running.iter().any(is_awaited) {
        running = ENDED.wait(running).unwrap_or_else(PoisonError::into_inner);
    }
}
