//! A process's place in a job.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use tautline_driver::{Address, Armed, MemoryKind, Region};
use tautline_launch::Session;

use super::close::{self, Limit};
use super::queue::adopt_dropped_queues;
use super::{Comm, Deadline};
use crate::buffer::{Scope, run_scope};
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Result};
use crate::state::CommId;

/// One rank of a job: its links, communicators and open requests.
///
/// It has one owner and takes no lock. It can move between threads, and a process can hold many.
/// Nothing moves unless its owner calls it. Dropping it is [`Endpoint::close`] with the result
/// ignored.
pub struct Endpoint {
    /// Never borrowed twice, since no call runs the caller's code while it holds this.
    pub(super) engine: RefCell<Engine>,
    pub(super) world: CommId,
    /// `None` once closing has begun.
    pub(crate) close_timeout: Option<Duration>,
    /// Dropped after the endpoint has closed.
    pub(super) _session: Option<Session>,
}

impl Endpoint {
    /// The communicator of all ranks that the job started with.
    #[inline]
    pub fn world(&self) -> Comm<'_> {
        self.comm(self.world).expect("the world is never freed")
    }

    pub(crate) fn world_id(&self) -> CommId {
        self.world
    }

    /// The communicator that [`Comm::id`] named on this endpoint, unless it has been freed.
    #[inline]
    pub fn comm(&self, id: CommId) -> Result<Comm<'_>> {
        Comm::new(self, &mut self.engine(), id)
    }

    /// Where other endpoints reach this one.
    pub fn address(&self) -> Address {
        self.engine().courier.driver.address().clone()
    }

    /// The time on the clock that deadlines refer to, which is virtual in a simulation.
    pub fn now(&self) -> Instant {
        self.engine().now()
    }

    /// Allocates zeroed memory that is registered once, so that a card needs no registration or
    /// copy for messages in it.
    pub fn allocate(&self, bytes: usize) -> Result<Region> {
        Ok(self.engine().courier.driver.allocate(bytes, MemoryKind::Host)?)
    }

    /// Runs `body` with a [`Scope`] that lends borrowed slices to non-blocking operations.
    ///
    /// When it ends, open receives are cancelled and leave their messages for the next. All else is
    /// waited for, leaked requests included. On a panic, sends are cancelled too.
    ///
    /// ```
    /// # let endpoint = tautline::init()?;
    /// # let world = endpoint.world();
    /// let (from, mut into) = ([1u32, 2, 3], [0u32; 3]);
    /// endpoint.scope(|scope| {
    ///     let receive = world.irecv(0, 7, scope.lend_mut(&mut into))?;
    ///     world.isend(0, 7, scope.lend(&from))?.wait()?;
    ///     receive.wait()?;
    ///     Ok::<(), tautline::Error>(())
    /// })?;
    /// assert_eq!(into, from);
    /// # Ok::<(), tautline::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    ) -> R {
        run_scope(self, body)
    }

    /// Takes in what has happened, and moves open requests along. Never blocks.
    pub fn progress(&self) {
        self.engine().poll_until(|_| false);
    }

    /// Waits until something has happened, or returns `false` at the deadline. Looking at
    /// [`Request::is_done`](super::Request::is_done) between such calls misses nothing, so this
    /// serves to wait for requests of mixed types.
    #[inline]
    pub fn wait_for_progress(&self, deadline: impl Into<Deadline>) -> bool {
        let (deadline, mut engine) = (deadline.into(), self.engine());
        let deadline = deadline.resolve(&engine);
        let mut happened =
            !engine.is_settled() || engine.protocols.collectives.has_reduction_call();
        engine.wait_until(deadline, |_| std::mem::replace(&mut happened, true))
    }

    /// Takes in up to `limit` more events, as far as that needs no system call. A caller that waits
    /// for many requests then looks at them once for a run of events.
    #[doc(hidden)]
    #[inline]
    pub fn take_in_at_hand(&self, limit: usize) {
        if limit > 0 && self.engine().courier.driver.has_more() {
            let mut left = limit;
            self.engine().poll_until(|engine| {
                left -= 1;
                left == 0 || !engine.courier.driver.has_more()
            });
        }
    }

    /// A count that grows whenever a request ends with an error or a rank is found to be gone.
    /// While it stays the same, no open request has failed or been interrupted.
    #[doc(hidden)]
    #[inline]
    pub fn error_count(&self) -> u64 {
        self.engine().core.requests.error_count
    }

    /// A descriptor that an event loop can poll for reading, after [`Endpoint::arm`].
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let engine = self.engine();
        let descriptor = engine.courier.driver.descriptor();
        let descriptor =
            descriptor.ok_or_else(|| Error::invalid("a simulated endpoint has no descriptor"))?;
        descriptor.try_clone_to_owned().map_err(|why| Error::new(ErrorKind::Local, why.to_string()))
    }

    /// Prepares for a sleep on [`Endpoint::descriptor`]. Any other call undoes it, so arm last. It
    /// ends no request: after [`Armed::Busy`] or a wakeup, poll or test, and arm again.
    ///
    /// It says [`Armed::Idle`] only if nothing has begun, ended or arrived since it was last called,
    /// and no [`CompletionQueue`](super::CompletionQueue) holds an outcome. So a loop that looks
    /// at all it waits for between two calls never sleeps on something that is ready.
    pub fn arm(&self) -> Armed {
        let mut engine = self.engine();
        engine.send_batches();
        let eventful = std::mem::take(&mut engine.eventful);
        let chores = engine.protocols.collectives.has_reduction_call();
        if eventful || chores || !engine.is_settled() || engine.queues.hold_outcomes() {
            return Armed::Busy;
        }
        engine.courier.driver.arm()
    }

    /// Leaves the job in good order. It waits for open sends and until every completed one is sure
    /// to arrive, but not for other ranks to close. A receiver that computes is waited for, however
    /// long it takes, unless the settings have a close timeout. An open request is given up once its
    /// peer has called the library for 30 seconds without ending it.
    ///
    /// An error names a send that nobody was waiting for and that failed, or what was cut short.
    pub fn close(mut self) -> Result<()> {
        self.close_as_set()
    }

    /// As [`Endpoint::close`], with a deadline of the caller's as the only limit.
    pub fn close_by(mut self, deadline: impl Into<Deadline>) -> Result<()> {
        let deadline = deadline.into();
        self.close_timeout = None;
        let limit = Limit::Deadline(deadline.resolve(&self.engine()));
        self.close_within(limit)
    }

    fn close_as_set(&mut self) -> Result<()> {
        let Some(timeout) = self.close_timeout.take() else { return Ok(()) };
        let limit = Limit::of_timeout(timeout, &self.engine());
        self.close_within(limit)
    }

    fn close_within(&self, limit: Limit) -> Result<()> {
        close::run(&mut self.engine(), self.world, limit).map_err(|error| error.during("close"))
    }

    /// For a caller whose cancel must either have no effect at all or let the operation complete:
    /// it waits for the peer's answer, however long that takes.
    #[doc(hidden)]
    pub fn await_verdicts(&self) {
        self.engine().awaits_verdicts = true;
    }

    /// For a caller whose buffers cannot be leaked: closing waits past its deadline for a peer that
    /// has been stopped in the middle of a write.
    #[doc(hidden)]
    pub fn outwait_writers(&self) {
        self.engine().outwaits_writers = true;
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Borrowed<'_> {
        let mut engine = Borrowed::new(&self.engine);
        if engine.queues.estates.any() {
            adopt_dropped_queues(&mut engine);
        }
        engine
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A rank that panics has not departed in good order. Its engine cuts the peers off instead.
        if !std::thread::panicking()
            && let Err(error) = self.close_as_set()
        {
            crate::log!(warn, %error, "the endpoint was dropped and did not close cleanly");
        }
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.world()).finish()
    }
}

static_assertions::assert_impl_all!(Endpoint: Send);
