//! Makes the process's exit wait for pumps that are closing on other threads. Exiting sooner would
//! discard sends that were accepted or have completed.

use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};

use rustix::thread::{Pid, gettid};
use tautline_launch::at_exit;

use super::hub::Hub;
use super::sync::lock;

struct Entry {
    hub: Arc<Hub>,
    /// The process that made the entry. A forked child inherits the entry, but not the thread.
    process: u32,
    /// The pump's thread, once it has started.
    thread: Option<Pid>,
}

/// The running pumps.
static RUNNING: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// Notified when a pump leaves that list.
static ENDED: Condvar = Condvar::new();

/// Keeps a pump in [`RUNNING`] until this is dropped.
pub(super) struct Registration(Arc<Hub>);

impl Registration {
    pub fn new(hub: Arc<Hub>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            if !at_exit(await_closing_pumps) {
                tautline_driver::log!(
                    warn,
                    "there is no memory to make an exit wait for progress threads"
                );
            }
        });
        lock(&RUNNING).push(Entry { hub: hub.clone(), process: std::process::id(), thread: None });
        Self(hub)
    }

    /// Records that the pump runs on this thread, so that an exit from this thread does not wait
    /// for it.
    pub fn set_thread(&self) {
        let mut running = lock(&RUNNING);
        let own = running.iter_mut().filter(|entry| Arc::ptr_eq(&entry.hub, &self.0));
        own.for_each(|entry| entry.thread = Some(gettid()));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|entry| !Arc::ptr_eq(&entry.hub, &self.0));
        ENDED.notify_all();
    }
}

extern "C" fn await_closing_pumps() {
    let (mut running, process, me) = (lock(&RUNNING), std::process::id(), Some(gettid()));
    let must_wait_for =
        |it: &Entry| it.process == process && it.thread != me && it.hub.is_closing();
    while running.iter().any(must_wait_for) {
        running = ENDED.wait(running).unwrap_or_else(PoisonError::into_inner);
    }
}
