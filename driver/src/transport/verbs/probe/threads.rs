//! Runs the steps of probes that block, each on a thread that lasts as long as the step.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use crate::os::poller::{Readiness, Watcher};
use crate::types::{Error, Result};

/// The most threads that an endpoint runs at once, as connector and acceptor together.
const MAX_THREADS: usize = 64;

/// Tells a step that nobody wants its result. It guards no other memory, so it needs no ordering.
#[derive(Clone, Default)]
pub(super) struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Returns a check that holds until `time` has passed or the step is cancelled.
    pub fn within(&self, time: Duration) -> impl Fn() -> bool {
        let began = Instant::now();
        move || began.elapsed() < time && !self.0.load(Ordering::Relaxed)
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// An endpoint's threads. None outlives it: the drop waits, at most for one neighbour lookup.
#[derive(Default)]
pub(super) struct Threads(Vec<(JoinHandle<()>, Cancellation)>);

impl Threads {
    pub fn are_all_busy(&mut self) -> bool {
        self.0.retain(|(thread, _)| !thread.is_finished());
        self.0.len() >= MAX_THREADS
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, cancellation)| cancellation.set());
        self.0.drain(..).for_each(|(thread, _)| drop(thread.join()));
    }
}

/// The steps of one connection's probes. Dropping this cancels them.
pub(super) struct Steps<T> {
    sender: mpsc::Sender<T>,
    results: mpsc::Receiver<T>,
    /// Readable while a result may be waiting.
    wakeups: Arc<OwnedFd>,
    watcher: Watcher,
    cancellation: Cancellation,
}

impl<T: Send + 'static> Steps<T> {
    /// Each result makes `key` ready in the watcher.
    pub fn new(watcher: &Watcher, key: u32) -> Result<Self> {
        let wakeups = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|why| Error::os("create an eventfd", why))?;
        watcher.add(&wakeups, key, Readiness::IN)?;
        let (sender, results) = mpsc::channel();
        let (wakeups, watcher) = (Arc::new(wakeups), watcher.clone());
        Ok(Self { sender, results, wakeups, watcher, cancellation: Cancellation::default() })
    }

    pub fn start(
        &self,
        threads: &mut Threads,
        step: impl FnOnce(&Cancellation) -> T + Send + 'static,
    ) -> Result<()> {
        let (sender, wakeups) = (self.sender.clone(), self.wakeups.clone());
        let cancellation = self.cancellation.clone();
        let thread = spawn_without_signals(move || {
            if sender.send(step(&cancellation)).is_ok() {
                // The write fails only if the counter is full, and then a wake-up is pending.
                let _ = rustix::io::write(&wakeups, &1u64.to_ne_bytes());
            }
        })?;
        threads.0.push((thread, self.cancellation.clone()));
        Ok(())
    }

    /// The results that have come since the last call.
    pub fn finished(&self) -> Vec<T> {
        // The counter is emptied first, so a result that this call misses makes it readable again.
        let _ = rustix::io::read(&self.wakeups, &mut [0; 8]);
        self.results.try_iter().collect()
    }
}

impl<T> Drop for Steps<T> {
    fn drop(&mut self) {
        self.cancellation.set();
        self.watcher.remove(&self.wakeups);
    }
}

/// Starts a thread that takes none of the signals which the program expects on its own threads.
fn spawn_without_signals(run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = std::thread::Builder::new().name("tautline-probe".into()).spawn(run);
    // SAFETY: the call above has filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread.map_err(|why| Error::os("start a thread to probe a port", why))
}
