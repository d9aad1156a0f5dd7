//! The core with its services, as the public calls use them, and every kind of wait.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Instant;

use tautline_core::{Error, Owner, Progress, Request, RequestId, Result, Status, Wait};

use super::dropped_queues::DroppedQueues;
use crate::services::Services;
use crate::services::queues::CompletionQueues;

/// How many events a wait takes in between two looks at its deadline, if it never runs out of them.
const EVENTS_PER_CHECK: u32 = 64;

/// An endpoint's core and services. It dereferences to their [`Progress`].
pub(crate) struct Engine {
    progress: Progress<Services>,
    dropped_queues: Arc<DroppedQueues>,
    /// See [`Endpoint::set_cancel_awaits_peer`](super::Endpoint::set_cancel_awaits_peer).
    cancel_awaits_peer: bool,
    /// See [`Endpoint::set_close_awaits_writers`](super::Endpoint::set_close_awaits_writers).
    close_awaits_writers: bool,
}

impl Deref for Engine {
    type Target = Progress<Services>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.progress
    }
}

impl DerefMut for Engine {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.progress
    }
}

impl Engine {
    pub(super) fn new(progress: Progress<Services>) -> Self {
        let (dropped_queues, cancel_awaits_peer, close_awaits_writers) = Default::default();
        Self { progress, dropped_queues, cancel_awaits_peer, close_awaits_writers }
    }

    pub(super) fn set_cancel_awaits_peer(&mut self) {
        self.cancel_awaits_peer = true;
    }

    pub(super) fn set_close_awaits_writers(&mut self) {
        self.close_awaits_writers = true;
    }

    /// Where a completion queue leaves its requests when it is dropped.
    #[inline(always)]
    pub(super) fn dropped_queues(&self) -> &Arc<DroppedQueues> {
        &self.dropped_queues
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.cx().now()
    }

    #[inline(always)]
    pub fn completions(&mut self) -> &mut CompletionQueues {
        &mut self.parts().1.queues
    }

    /// Notes that the caller may find something new, so that it must not go to sleep yet.
    #[inline(always)]
    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    /// Whether the ranks that watch this one have their links, so that they would see its death.
    pub fn is_watched(&self) -> bool {
        let (cx, detector) = (self.cx(), self.cx().detector());
        detector.has_told(cx.peers()) && !detector.awaits_greetings() && !cx.has_frames_in_flight()
    }

    /// Begins a call that may succeed without polling, by taking in what the caller has missed.
    #[inline(always)]
    pub fn before_call(&mut self) {
        self.send_batches();
        self.poll_if_due();
    }

    /// Ends a call that did not begin with [`Engine::before_call`].
    #[inline(always)]
    pub fn after_call(&mut self) {
        self.end_call();
        self.poll_if_due();
    }

    /// Polls if the caller has made many calls without polling, or has been away. Each call that can
    /// complete without polling does this once, so that it hears of deaths and revokes in bounded time.
    #[inline(always)]
    pub fn poll_if_due(&mut self) {
        if self.parts().0.driver_mut().is_poll_due() {
            self.poll();
        }
    }

    /// Ends a call that can only have queued frames on links.
    #[inline(always)]
    pub fn end_short_call(&mut self) {
        self.note_change();
        if self.cx().peers().has_ready() {
            self.end_call();
        }
    }

    /// Ends a call that has opened a receive. One that is only posted has queued nothing, unless
    /// its sender's link has yet to be made.
    #[inline]
    pub fn end_receive_call(&mut self, id: RequestId) {
        match self.cx().requests().is_done(id) {
            true => self.after_call(),
            false => self.end_short_call(),
        }
    }

    /// Ends a call that has started something, by posting what it has queued.
    #[inline]
    pub fn end_call(&mut self) {
        self.note_change();
        self.settle();
        self.flush();
    }

    /// Sends the one-sided accesses that were waiting for more of their kind. A caller that polls or
    /// waits for anything may be waiting for their effect.
    #[inline(always)]
    pub fn send_batches(&mut self) {
        if self.services().windows.has_batches() {
            self.flush_batches();
        }
    }

    #[cold]
    fn flush_batches(&mut self) {
        let (cx, services) = self.parts();
        services.windows.send_batches(cx);
        self.flush();
    }

    /// Has the next poll look for deaths and new links, if the caller has been away.
    #[inline(always)]
    fn read_clock(&mut self) {
        self.parts().0.driver_mut().read_clock();
    }

    /// Removes a request that has succeeded, or that does with the next burst of messages.
    #[inline(always)]
    pub fn complete_quickly(&mut self, id: RequestId, must_be_raw: bool) -> Option<Status> {
        if !self.cx().requests().is_done(id) && self.is_settled() {
            self.send_batches();
            self.read_clock();
            self.match_burst();
            self.flush();
        }
        self.take_succeeded(id, must_be_raw)
    }

    /// Takes in events that the driver has read already, in at most `limit` bursts or steps.
    pub(super) fn take_in_at_hand(&mut self, limit: usize) {
        (0..limit)
            .all(|_| self.cx().driver().has_more() && (self.match_burst() || self.step(Wait::No)));
        self.flush();
    }

    /// Lets a request go on without its handle. If its buffer `is_readable` until the request ends,
    /// a message that it has matched is returned. Call [`Progress::put_back`] afterwards.
    pub(super) fn orphan(
        &mut self,
        id: RequestId,
        is_readable: bool,
        retained: Option<Box<dyn Send>>,
    ) {
        self.abandon(id, is_readable);
        self.disown(id, retained);
    }

    /// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not.
    pub fn cancel(&mut self, id: RequestId) {
        self.progress.cancel(id, self.cancel_awaits_peer);
    }

    /// Closes the driver, once it has drained or the deadline has passed.
    pub(super) fn shut_down(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.progress.shut_down(deadline, self.close_awaits_writers)
    }

    /// Shuts down with no farewell, so that the peers see a failure. After a close it does nothing.
    pub fn cut_off(&mut self) {
        self.progress.cut_off(self.close_awaits_writers);
    }

    /// Treats the requests of completion queues that have been dropped as dropped too.
    #[cold]
    fn adopt_dropped_queues(&mut self) {
        for queue in self.dropped_queues.take() {
            // Do this first, since the messages of ended receives lie in the entries' buffers.
            for (_, mut completion) in self.completions().close(queue.number) {
                if let Some(message) = completion.take_message().filter(|_| queue.is_readable) {
                    self.return_message(message);
                }
                self.completions().on_unheard(completion.outcome);
            }
            for (id, retained) in queue.entries.into_iter().filter_map(|(id, it)| Some((id?, it))) {
                self.orphan(id, queue.is_readable, retained);
            }
        }
        self.put_back();
    }
}

/// This runs before the fields are dropped, so no panic can free memory that a peer may write.
impl Drop for Engine {
    fn drop(&mut self) {
        self.cut_off();
        let (cx, services) = self.progress.parts();
        if !cx.driver().is_released() {
            services.leak(cx);
            std::mem::forget(self.dropped_queues.clone());
        }
    }
}

/// Why a wait for a request has returned.
pub(crate) enum Woke {
    Done,
    TimedOut,
    /// The request is a receive from any source, and is still open, but may wait for ever.
    Interrupted(Error),
}

/// What to do with the sends whose memory is about to go away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Drain {
    FinishSends,
    CancelAll,
}

/// The engine, for the length of one call. Between two steps of progress, a wait lets go of it to
/// run the caller's reduction functions, since other ranks may depend on those.
pub(crate) struct Borrowed<'e> {
    cell: &'e RefCell<Engine>,
    /// `None` only while such a function runs.
    engine: Option<RefMut<'e, Engine>>,
}

const BORROWED_AGAIN: &str = "the engine is borrowed again after each reduction function";

impl Deref for Borrowed<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.engine.as_ref().expect(BORROWED_AGAIN)
    }
}

impl DerefMut for Borrowed<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine.as_mut().expect(BORROWED_AGAIN)
    }
}

impl<'e> Borrowed<'e> {
    #[inline(always)]
    pub(super) fn new(cell: &'e RefCell<Engine>) -> Self {
        let mut engine = cell.borrow_mut();
        if engine.dropped_queues.any() {
            engine.adopt_dropped_queues();
        }
        Self { cell, engine: Some(engine) }
    }

    /// Checks the limit and the heap, for a request that the caller is about to start.
    #[inline(always)]
    pub fn admit(&mut self) -> Result<()> {
        if self.parts().0.admit_request().is_err() {
            // Dropped requests end only by progress, so a caller that retries must get some.
            self.poll_until(|engine| engine.cx().requests().has_room());
            self.parts().0.admit_request()?;
        }
        Ok(())
    }

    /// Takes in what has happened, and stops early once `done`. Never blocks.
    #[inline]
    pub fn poll_until(&mut self, mut done: impl FnMut(&mut Engine) -> bool) -> bool {
        self.send_batches();
        self.settle();
        self.read_clock();
        let mut events = 0;
        let is_done = loop {
            self.run_reductions();
            if done(self) {
                break true;
            }
            if events == Progress::<Services>::EVENTS_PER_POLL || !self.step(Wait::No) {
                break false;
            }
            events += 1;
        };
        self.flush();
        is_done
    }

    /// Makes progress until `done`, or returns `false` at the deadline.
    #[inline]
    pub fn wait_until(
        &mut self,
        deadline: Option<Instant>,
        mut done: impl FnMut(&mut Engine) -> bool,
    ) -> bool {
        self.send_batches();
        self.settle();
        let mut events = 0u32;
        let is_done = loop {
            self.run_reductions();
            if done(self) {
                break true;
            }
            if events == 0 {
                self.read_clock();
            }
            events = events.wrapping_add(1);
            let is_late = deadline
                .is_some_and(|at| events.is_multiple_of(EVENTS_PER_CHECK) && self.now() >= at);
            if is_late || !(self.match_burst() || self.step(Wait::Until(deadline))) {
                break false;
            }
        };
        self.flush();
        is_done
    }

    /// Waits for one request.
    #[inline]
    pub fn wait(&mut self, id: RequestId, deadline: Option<Instant>) -> Woke {
        let is_done = |engine: &Engine| engine.cx().requests().is_done(id);
        loop {
            let has_woken = self.wait_until(deadline, |engine| {
                is_done(engine) || engine.cx().interruption(id).is_some()
            });
            if is_done(self) {
                return Woke::Done;
            }
            if !has_woken {
                return Woke::TimedOut;
            }
            // The last poll may match the receive to a message whose data has yet to come.
            if let woke @ (Woke::Done | Woke::Interrupted(_)) = self.test(id) {
                return woke;
            }
        }
    }

    /// Polls, and says whether a request has ended.
    pub fn test(&mut self, id: RequestId) -> Woke {
        // Messages that have arrived come before any failure.
        self.poll_until(|engine| engine.cx().requests().is_done(id));
        if self.cx().requests().is_done(id) {
            return Woke::Done;
        }
        self.cx().interruption(id).map_or(Woke::TimedOut, Woke::Interrupted)
    }

    /// Waits for a request and removes it. If that takes too long, or could take for ever, the
    /// request is cancelled first.
    #[inline(never)]
    pub fn complete(&mut self, id: RequestId, deadline: Option<Instant>) -> Result<Status> {
        let reason = match self.wait(id, deadline) {
            Woke::Done => None,
            Woke::TimedOut => Some(Error::timed_out()),
            Woke::Interrupted(error) => Some(error),
        };
        if reason.is_some() {
            self.cancel(id);
            self.wait_until(None, |engine| engine.cx().requests().is_done(id));
        }
        if let Some(status) = self.take_succeeded(id, false) {
            return Ok(status);
        }
        match (self.take(id).expect("a request is taken only once"), reason) {
            (Err(error), Some(reason)) if error.is_of_cancel() => Err(error.because(reason)),
            (outcome, _) => outcome,
        }
    }

    /// Returns only once none of these requests can touch its memory. Nobody takes their outcomes.
    pub fn drain(&mut self, ids: &[RequestId], how: Drain) {
        ids.iter().for_each(|&id| self.abandon(id, true));
        self.put_back();
        for &id in ids {
            if how == Drain::CancelAll
                || self.cx().requests().get(id).is_some_and(Request::is_receive)
            {
                self.cancel(id);
            }
            // A FIN that waits for credit stays queued, and needs no buffer.
            self.end_ahead_of_fin(id);
            // A leaked handle will never come for the outcome.
            if self.cx().requests().get(id).is_some_and(|it| matches!(it.owner(), Owner::Caller)) {
                self.reassign(id, Owner::Dropped);
            }
        }
        for &id in ids {
            self.wait_until(None, |engine| engine.cx().requests().is_done(id));
        }
    }

    #[inline]
    fn run_reductions(&mut self) {
        while self.services().collectives.has_reduction_call() {
            self.run_reduction();
        }
    }

    #[cold]
    fn run_reduction(&mut self) {
        let Some(call) = self.parts().1.collectives.take_reduction_call() else { return };
        self.engine = None;
        let returned = call.run();
        let engine = self.engine.insert(self.cell.borrow_mut());
        let (cx, services) = engine.parts();
        services.collectives.on_reduction_returned(cx, returned);
        engine.settle();
    }
}

/// Waits for a request over borrowed memory, which not even a panic may leave open.
#[inline]
pub(crate) fn block_on(
    engine: &mut Borrowed<'_>,
    id: RequestId,
    deadline: Option<Instant>,
) -> Result<Status> {
    struct Guard<'a, 'e>(&'a mut Borrowed<'e>, RequestId);

    impl Drop for Guard<'_, '_> {
        fn drop(&mut self) {
            self.0.drain(&[self.1], Drain::CancelAll);
        }
    }

    let guard = Guard(engine, id);
    let outcome = guard.0.complete(id, deadline);
    std::mem::forget(guard);
    engine.after_call();
    outcome
}
