//! A process's place in a job.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use tautline_core::{CommId, Error, ErrorKind, Result};
use tautline_driver::{Address, Armed, MemoryKind, Region, log};
use tautline_launch::Session;

use super::close::{CloseLimit, Closing};
use super::engine::{Borrowed, Drain, Engine};
use super::{Comm, Deadline};
use crate::buffer::{Scope, run_scope};

/// One rank of a job: its links, communicators and open requests.
///
/// It has one owner and takes no lock. It can move between threads, and a process can hold many.
/// Nothing moves unless its owner calls it. Dropping it is [`Endpoint::close`] with the result
/// ignored.
pub struct Endpoint {
    /// This is never borrowed twice, since no call runs the caller's code while it holds it.
    engine: RefCell<Engine>,
    world: CommId,
    /// `None` once closing has begun, so that dropping the endpoint does not close it again.
    close_timeout: Option<Duration>,
    /// Dropped after the endpoint has closed, which tells the launcher.
    _session: Option<Session>,
}

impl Endpoint {
    pub(super) fn new(
        engine: Engine,
        world: CommId,
        close_timeout: Duration,
        session: Option<Session>,
    ) -> Self {
        Self { engine: engine.into(), world, close_timeout: Some(close_timeout), _session: session }
    }

    /// The id of [`Endpoint::world`]. This does not borrow the engine.
    pub(super) fn world_id(&self) -> CommId {
        self.world
    }

    /// The communicator of all ranks that the job started with.
    #[inline]
    pub fn world(&self) -> Comm<'_> {
        self.comm(self.world).expect("the world is never freed")
    }

    /// The communicator that [`Comm::id`] named on this endpoint, unless it has been freed.
    #[inline]
    pub fn comm(&self, id: CommId) -> Result<Comm<'_>> {
        Comm::new(self, &self.engine(), id)
    }

    /// Where other endpoints reach this one.
    pub fn address(&self) -> Address {
        self.engine().cx().driver().address().clone()
    }

    /// The time on the clock that deadlines refer to, which is virtual in a simulation.
    pub fn now(&self) -> Instant {
        self.engine().now()
    }

    /// Allocates zeroed memory that is registered once, so that a card needs no registration or
    /// copy for messages in it.
    pub fn allocate(&self, bytes: usize) -> Result<Region> {
        Ok(self.engine().parts().0.driver_mut().allocate(bytes, MemoryKind::Host)?)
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
        run_scope(self, body, |requests, is_unwinding| {
            let how = if is_unwinding { Drain::CancelAll } else { Drain::FinishSends };
            self.engine().drain(requests, how);
        })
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
        let mut happened = has_work(&engine);
        engine.wait_until(deadline, |_| std::mem::replace(&mut happened, true))
    }

    /// Takes in up to `limit` more events, as far as that needs no system call. A caller that waits
    /// for many requests then looks at them once for a run of events.
    #[doc(hidden)]
    #[inline]
    pub fn take_in_at_hand(&self, limit: usize) {
        self.engine().take_in_at_hand(limit);
    }

    /// A count that grows whenever a request fails, other than by a cancel, or a rank is found to
    /// be gone. While it stays the same, no open request has failed or been interrupted.
    #[doc(hidden)]
    #[inline]
    pub fn error_count(&self) -> u64 {
        self.engine().cx().requests().error_count()
    }

    /// A descriptor that an event loop can poll for reading, after [`Endpoint::arm`].
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let engine = self.engine();
        let descriptor = engine.cx().driver().descriptor();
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
        if std::mem::take(&mut engine.has_changed)
            || has_work(&engine)
            || engine.completions().hold_any()
        {
            return Armed::Busy;
        }
        engine.parts().0.driver_mut().arm()
    }

    /// Leaves the job in good order. It waits for open sends and until every completed one is sure
    /// to arrive, but not for other ranks to close. A receiver that computes is waited for, however
    /// long it takes, unless the settings have a close timeout. An open request is given up once its
    /// peer has called the library for 30 seconds without ending it.
    ///
    /// An error names a send that nobody was waiting for and that failed, or what was cut short.
    pub fn close(mut self) -> Result<()> {
        self.close_within(self.close_limit())
    }

    /// As [`Endpoint::close`], with a deadline of the caller's as the only limit.
    pub fn close_by(mut self, deadline: impl Into<Deadline>) -> Result<()> {
        self.close_within(CloseLimit::of_deadline(self.resolve(deadline)))
    }

    /// The limit on closing that the settings give. A timeout that never ends is no deadline.
    pub(crate) fn close_limit(&self) -> CloseLimit {
        let deadline = self.close_timeout.and_then(|timeout| self.now().checked_add(timeout));
        deadline.map_or(CloseLimit::IdlePeers, CloseLimit::At)
    }

    fn close_within(&mut self, limit: CloseLimit) -> Result<()> {
        self.close_timeout = None;
        let engine = &mut self.engine();
        let mut closing = Closing::begin(engine, limit, false);
        closing.wait(engine);
        closing.end(engine, self.world).map_err(|error| error.during("close"))
    }

    /// Ends a close that the caller has driven without blocking.
    pub(crate) fn end_closing(&mut self, closing: Closing) -> Result<()> {
        self.close_timeout = None;
        closing.end(&mut self.engine(), self.world)
    }

    /// Ends the rank as failed, in place of a close.
    pub(crate) fn cut_off(&mut self) {
        self.close_timeout = None;
        self.engine().cut_off();
    }

    /// For a caller whose cancel must either have no effect at all or let the operation complete.
    /// A cancel then waits for the peer's answer, however long that takes.
    #[doc(hidden)]
    pub fn set_cancel_awaits_peer(&self) {
        self.engine().set_cancel_awaits_peer();
    }

    /// For a caller whose buffers cannot be leaked. Closing then waits past its deadline for a peer
    /// that has been stopped in the middle of a write.
    #[doc(hidden)]
    pub fn set_close_awaits_writers(&self) {
        self.engine().set_close_awaits_writers();
    }

    /// Converts a deadline before it borrows the engine, since the conversion is the caller's code.
    #[inline]
    pub(crate) fn resolve(&self, deadline: impl Into<Deadline>) -> Option<Instant> {
        deadline.into().resolve(&self.engine())
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Borrowed<'_> {
        Borrowed::new(&self.engine)
    }
}

/// Whether progress has something to do without a new event.
#[inline]
fn has_work(engine: &Engine) -> bool {
    !engine.is_settled() || engine.services().collectives.has_reduction_call()
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A rank that panics has not departed in good order. Its engine cuts the peers off instead.
        if !std::thread::panicking()
            && self.close_timeout.is_some()
            && let Err(error) = self.close_within(self.close_limit())
        {
            log!(warn, %error, "the endpoint was dropped and did not close cleanly");
        }
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.world()).finish()
    }
}

static_assertions::assert_impl_all!(Endpoint: Send);
