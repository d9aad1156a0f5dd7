//! The owner of a shared endpoint.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::Handle;
use super::exit::Running;
use super::handle::{RING_CAPACITY, refused};
use super::hub::{Hub, Refusal, Wish};
use super::work::{Round, Work};
use crate::Endpoint;
use crate::api::recovery;
use crate::error::{Error, ErrorKind, Result};

/// How long a running pump stays awake after its last job.
const SPIN: Duration = Duration::from_micros(100);

/// Drives the endpoint behind a [`Handle`]: on a thread of its own, or from an event loop.
///
/// It closes the endpoint once [`Handle::close`] is called, once the last handle and operation
/// are gone, or when it is dropped, which waits as [`Endpoint::close`] does. Operations that are
/// still open then end with their buffers.
#[must_use = "nothing moves unless the pump is spawned, run or turned"]
pub struct Pump {
    /// `None` once the endpoint has closed.
    work: Option<Work>,
    result: Result<()>,
}

/// What an event loop does after [`Pump::turn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "sleeping while the pump is busy loses a wakeup"]
pub enum Turn {
    /// Turn again without sleeping.
    Busy,
    /// Sleep until [`Pump::descriptor`] is readable, or for less.
    Idle,
    /// The endpoint has closed.
    Closed,
}

impl Endpoint {
    /// Gives the endpoint to a [`Pump`], which serves any number of threads and tasks through
    /// clones of the [`Handle`].
    ///
    /// ```
    /// let (handle, pump) = tautline::init()?.share();
    /// pump.spawn()?;
    /// let receive = handle.irecv(0, 7, vec![0u8; 5])?;
    /// let other = handle.clone();
    /// std::thread::spawn(move || other.isend(0, 7, &b"hello"[..]).unwrap().wait());
    /// assert_eq!(receive.wait()?.0, b"hello");
    /// handle.close().wait()?;
    /// # Ok::<(), tautline::Error>(())
    /// ```
    pub fn share(self) -> (Handle, Pump) {
        let mut engine = self.engine();
        let (waker, limit) = (engine.courier.driver.waker(), engine.core.requests.limit());
        let (hub, inbox) = Hub::new(waker, limit, RING_CAPACITY);
        let awaited = Arc::downgrade(&hub.awaited);
        recovery::count_waiters(&mut engine, move || awaited.strong_count() > 1);
        drop(engine);
        let handle = Handle::new(hub.clone(), &self.world());
        (handle, Pump { work: Some(Work::new(self, hub, inbox)), result: Ok(()) })
    }
}

impl Pump {
    /// Starts a progress thread that calls [`Pump::run`].
    pub fn spawn(self) -> Result<JoinHandle<Result<()>>> {
        // The process may exit before the thread has begun.
        let running = self.register();
        let thread = std::thread::Builder::new().name("tautline".into());
        let thread = thread.spawn(|| self.run_as(running));
        thread.map_err(|why| Error::new(ErrorKind::Local, why.to_string()).during("spawn"))
    }

    /// Serves the handles until the endpoint has closed, and returns what [`Endpoint::close`]
    /// would. With nothing to do, it spins briefly and then sleeps. If the process exits while the
    /// endpoint is closing, the exit waits for that.
    pub fn run(self) -> Result<()> {
        let running = self.register();
        self.run_as(running)
    }

    /// Starts what has been submitted, makes progress, and wakes the tasks whose operations have
    /// ended. It waits for no peer, even while the endpoint closes, except for a neighbour that is
    /// stopped in the middle of a write.
    pub fn turn(&mut self) -> Turn {
        self.round();
        match self.work.as_mut().map(Work::arm) {
            None => Turn::Closed,
            Some(true) => Turn::Idle,
            Some(false) => Turn::Busy,
        }
    }

    /// A descriptor that becomes readable after [`Turn::Idle`] as soon as there is something to
    /// do, be it for the network or for a handle. It suits edge and level triggers alike.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.work.as_ref().ok_or_else(|| refused(Refusal::Closed))?.endpoint.descriptor()
    }

    fn register(&self) -> Option<Running> {
        let work = self.work.as_ref().filter(|work| !is_simulated(&work.endpoint))?;
        Some(Running::new(work.hub.clone()))
    }

    fn run_as(mut self, running: Option<Running>) -> Result<()> {
        running.iter().for_each(Running::enter);
        self.serve();
        self.result.clone()
    }

    fn serve(&mut self) {
        let mut active = Instant::now();
        loop {
            let round = self.round();
            let Some(work) = &mut self.work else { return };
            if round == Round::Active {
                active = Instant::now();
            } else if !is_simulated(&work.endpoint) && active.elapsed() < SPIN {
                std::thread::yield_now();
            } else if work.arm() {
                sleep(&work.endpoint);
                active = Instant::now();
            }
        }
    }

    fn round(&mut self) -> Round {
        /// A closure that panics may leave anything half done, such as a collective's turn.
        struct Unwinding<'a>(&'a mut Pump);

        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                self.0.fail();
            }
        }

        let unwinding = Unwinding(self);
        let round = unwinding.0.work.as_mut().map_or(Round::Finished, Work::round);
        std::mem::forget(unwinding);
        if round == Round::Finished {
            self.close();
        }
        round
    }

    fn fail(&mut self) {
        self.work.iter_mut().for_each(|work| work.failure = Some("the pump has panicked"));
        self.close();
    }

    fn close(&mut self) {
        if let Some(work) = self.work.take() {
            self.result = work.close();
        }
    }
}

fn is_simulated(endpoint: &Endpoint) -> bool {
    endpoint.engine().courier.driver.descriptor().is_none()
}

/// Sleeps on an endpoint that is armed.
fn sleep(endpoint: &Endpoint) {
    let mut engine = endpoint.engine();
    match engine.courier.driver.descriptor() {
        // Any error, such as a signal, merely ends the sleep.
        Some(descriptor) => _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None),
        None => recovery::idle(&mut engine),
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.fail();
        }
        self.work.iter().for_each(|work| work.hub.close(Wish::Look));
        self.serve();
    }
}

impl std::fmt::Debug for Pump {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pump").field("closed", &self.work.is_none()).finish_non_exhaustive()
    }
}
