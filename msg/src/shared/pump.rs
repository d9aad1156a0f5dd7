//! The owner of a shared endpoint.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::exit::Registration;
use super::handle::Handle;
use super::hub::{Command, Hub, Refusal};
use super::jobs::{RING_CAPACITY, refusal_error};
use super::worker::{Round, Worker};
use crate::api::Endpoint;
use tautline_core::{Error, ErrorKind, Result};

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
    worker: Option<Worker>,
    result: Result<()>,
}

/// What an event loop does after [`Pump::turn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "sleeping while the pump is busy loses a wakeup"]
pub enum Turn {
    /// Turn again without sleeping.
    Busy,
    /// Sleep until [`Pump::descriptor`] is readable. Waking sooner is harmless.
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
        let (waker, limit) = (engine.cx().driver().waker(), engine.cx().requests().limit());
        let (hub, inbox) = Hub::new(waker, limit, RING_CAPACITY);
        let token = Arc::downgrade(hub.waiter_token());
        engine.parts().1.recovery.answers.set_shared(Box::new(move || token.strong_count() > 1));
        drop(engine);
        let handle = Handle::new(hub.clone(), &self.world());
        (handle, Pump { worker: Some(Worker::new(self, hub, inbox)), result: Ok(()) })
    }
}

impl Pump {
    /// Starts a progress thread that calls [`Pump::run`].
    pub fn spawn(self) -> Result<JoinHandle<Result<()>>> {
        // Register before spawning, because the process may exit before the thread begins.
        let registration = self.register();
        let thread = std::thread::Builder::new().name("tautline".into());
        let thread = thread.spawn(|| self.run_registered(registration));
        thread.map_err(|why| Error::new(ErrorKind::Local, why.to_string()).during("spawn"))
    }

    /// Serves the handles until the endpoint has closed, and returns what [`Endpoint::close`]
    /// would. With nothing to do, it spins briefly and then sleeps. If the process exits while the
    /// endpoint is closing, the exit waits for that.
    pub fn run(self) -> Result<()> {
        let registration = self.register();
        self.run_registered(registration)
    }

    /// Starts submitted operations, makes progress, and wakes the tasks whose operations have
    /// ended.
    ///
    /// It does not wait for peers, even while the endpoint closes. The one exception is a rank on
    /// this host that is stopped in the middle of a write.
    pub fn turn(&mut self) -> Turn {
        self.round();
        match self.worker.as_mut().map(Worker::arm) {
            None => Turn::Closed,
            Some(true) => Turn::Idle,
            Some(false) => Turn::Busy,
        }
    }

    /// A descriptor to sleep on after [`Turn::Idle`]. It becomes readable as soon as the network or
    /// a handle has work for the pump. Both edge and level triggers work.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let worker = self.worker.as_ref().ok_or_else(|| refusal_error(Refusal::Closed))?;
        worker.endpoint().descriptor()
    }

    fn register(&self) -> Option<Registration> {
        let worker = self.worker.as_ref()?;
        (!is_simulated(worker.endpoint())).then(|| Registration::new(worker.hub().clone()))
    }

    fn run_registered(mut self, registration: Option<Registration>) -> Result<()> {
        registration.iter().for_each(Registration::set_thread);
        self.serve();
        self.result.clone()
    }

    fn serve(&mut self) {
        let mut active = Instant::now();
        loop {
            let round = self.round();
            let Some(worker) = &mut self.worker else { return };
            if round == Round::Active {
                active = Instant::now();
            } else if !is_simulated(worker.endpoint()) && active.elapsed() < SPIN {
                std::thread::yield_now();
            } else if worker.arm() {
                sleep(worker.endpoint());
                active = Instant::now();
            }
        }
    }

    fn round(&mut self) -> Round {
        /// Fails the endpoint if a job's closure panics. The closure may have left anything half
        /// done, such as a collective's turn.
        struct FailOnUnwind<'a>(&'a mut Pump);

        impl Drop for FailOnUnwind<'_> {
            fn drop(&mut self) {
                self.0.fail();
            }
        }

        let guard = FailOnUnwind(self);
        let round = guard.0.worker.as_mut().map_or(Round::Finished, Worker::round);
        std::mem::forget(guard);
        if round == Round::Finished {
            self.close();
        }
        round
    }

    fn fail(&mut self) {
        self.worker.iter_mut().for_each(|worker| worker.fail("the pump has panicked"));
        self.close();
    }

    fn close(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.result = worker.close();
        }
    }
}

fn is_simulated(endpoint: &Endpoint) -> bool {
    endpoint.engine().cx().driver().descriptor().is_none()
}

/// Sleeps on an endpoint that is armed.
fn sleep(endpoint: &Endpoint) {
    let mut engine = endpoint.engine();
    match engine.cx().driver().descriptor() {
        // An error, such as from a signal, only ends the sleep early.
        Some(descriptor) => _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None),
        // A simulation sleeps in a wait, which must not count as the program's.
        None => {
            engine.parts().1.recovery.answers.set_pump_idle(true);
            engine.wait_until(None, |engine| engine.has_changed);
            engine.parts().1.recovery.answers.set_pump_idle(false);
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.fail();
        }
        self.worker.iter().for_each(|worker| worker.hub().close(Command::Wake));
        self.serve();
    }
}

impl std::fmt::Debug for Pump {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pump").field("closed", &self.worker.is_none()).finish_non_exhaustive()
    }
}
