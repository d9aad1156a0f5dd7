//! The owner of a shared endpoint.

use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::Handle;
use super::hub::{Hub, closed};
use super::work::Work;
use crate::Endpoint;
use crate::error::{Error, ErrorKind, Result};

/// How long a running pump stays awake after its last job.
const SPIN: Duration = Duration::from_micros(100);

/// Drives the endpoint behind a [`Handle`]: on a thread of its own, or from an event loop.
///
/// It closes the endpoint once [`Handle::close`] is called, once the last handle and operation
/// are gone, or when it is dropped. Operations that are still open then end with their buffers.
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
        let engine = self.engine();
        let (hub, jobs) = Hub::new(engine.courier.driver.waker(), engine.core.requests.limit());
        drop(engine);
        let handle = Handle::new(hub.clone(), &self.world());
        (handle, Pump { work: Some(Work::new(self, hub, jobs)), result: Ok(()) })
    }
}

impl Pump {
    /// Starts a progress thread that calls [`Pump::run`].
    pub fn spawn(self) -> Result<JoinHandle<Result<()>>> {
        let thread = std::thread::Builder::new().name("tautline".into()).spawn(|| self.run());
        thread.map_err(|why| Error::new(ErrorKind::Local, why.to_string()).during("spawn"))
    }

    /// Serves the handles until the endpoint has closed, and returns what [`Endpoint::close`]
    /// would. With nothing to do, it spins briefly and then sleeps.
    pub fn run(mut self) -> Result<()> {
        let mut active = Instant::now();
        while let Some(work) = &mut self.work {
            let simulated = work.endpoint.engine().courier.driver.descriptor().is_none();
            if work.round() {
                active = Instant::now();
            } else if work.is_finished() {
                self.close();
            } else if !simulated && active.elapsed() < SPIN {
                std::thread::yield_now();
            } else if work.arm() {
                sleep(&work.endpoint);
                active = Instant::now();
            }
        }
        self.result.clone()
    }

    /// Starts what has been submitted, makes progress, and wakes the tasks whose operations have
    /// ended. Only the turn that closes the endpoint blocks, as [`Endpoint::close`] does.
    pub fn turn(&mut self) -> Turn {
        let Some(work) = &mut self.work else { return Turn::Closed };
        work.round();
        if work.is_finished() {
            self.close();
            return Turn::Closed;
        }
        if work.arm() { Turn::Idle } else { Turn::Busy }
    }

    /// A descriptor that becomes readable after [`Turn::Idle`] as soon as there is something to
    /// do, be it for the network or for a handle. It suits edge and level triggers alike.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.work.as_ref().ok_or_else(closed)?.endpoint.descriptor()
    }

    fn close(&mut self) {
        // The work stays in place while closures run, so that a panic in one comes back here.
        self.work.iter_mut().for_each(Work::finish_jobs);
        if let Some(work) = self.work.take() {
            self.result = work.close();
        }
    }
}

/// Sleeps on an endpoint that is armed.
fn sleep(endpoint: &Endpoint) {
    let mut engine = endpoint.engine();
    match engine.courier.driver.descriptor() {
        // Any error, such as a signal, merely ends the sleep.
        Some(descriptor) => _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None),
        None => _ = engine.wait_until(None, |engine| engine.eventful),
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        /// Finishes closing if a closure that was still in the ring panics.
        struct Again<'a>(&'a mut Pump);

        impl Drop for Again<'_> {
            fn drop(&mut self) {
                self.0.close();
            }
        }

        Again(self).0.close();
    }
}

impl std::fmt::Debug for Pump {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pump").field("closed", &self.work.is_none()).finish_non_exhaustive()
    }
}
