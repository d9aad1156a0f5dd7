//! Waiting and polling, which are also when the caller's own reductions run.

use std::cell::{RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use super::{EVENTS_PER_POLL, Engine, Holder, Patience};
use crate::Status;
use crate::error::{Error, Result};
use crate::p2p::unread;
use crate::state::{Owner, RequestId};

/// Events between two looks at the clock, in a wait that never runs out of them.
const EVENTS_PER_LOOK: u32 = 64;

/// Why a wait returned.
pub(crate) enum Woke {
    Done,
    TimedOut,
    /// A receive from any source is still open, but may wait for ever.
    Interrupted(Error),
}

/// What to do with requests whose memory is about to go away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Drain {
    FinishSends,
    CancelAll,
}

/// The engine, for the length of one call. Between two steps of progress, a wait lets go of it to
/// run whatever code of the caller's is due, since other ranks may depend on that.
pub(crate) struct Borrowed<'e> {
    cell: &'e RefCell<Engine>,
    /// `None` only while such code runs.
    engine: Option<RefMut<'e, Engine>>,
}

impl Deref for Borrowed<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.engine.as_ref().expect("the engine is taken again after each chore")
    }
}

impl DerefMut for Borrowed<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("the engine is taken again after each chore")
    }
}

impl<'e> Borrowed<'e> {
    #[inline]
    pub fn new(cell: &'e RefCell<Engine>) -> Self {
        Self { cell, engine: Some(cell.borrow_mut()) }
    }

    /// Returns only once none of these requests can touch its memory.
    pub fn drain(&mut self, ids: &[RequestId], how: Drain) {
        // Nobody will take an outcome any more.
        ids.iter().for_each(|&id| unread::reclaim(&mut self.core, id));
        self.put_back();
        for &id in ids {
            if how == Drain::CancelAll || self.core.requests.receive(id).is_some() {
                self.cancel(id);
            }
            // An answer that waits for credit stays queued, and needs no buffer.
            self.core.requests.conclude_unanswered(id);
            // A leaked handle will never come for the outcome.
            if self
                .core
                .requests
                .get(id)
                .is_some_and(|request| matches!(request.owner, Owner::Caller))
            {
                self.orphan(id, None);
            }
        }
        for &id in ids {
            self.wait_until(None, |engine| engine.core.requests.is_done(id));
        }
    }

    /// Checks the limit and the heap, for a request that the caller is about to start.
    #[inline(always)]
    pub fn admit(&mut self) -> Result<()> {
        if self.core.requests.admit().is_err() {
            // Requests without a handle end only by progress, which a retrying caller must get.
            self.poll_until(|engine| engine.core.requests.has_room());
            self.core.requests.admit()?;
        }
        Ok(())
    }

    /// Takes in what has happened, stopping early once `done`. Never blocks.
    #[inline]
    pub fn poll_until(&mut self, mut done: impl FnMut(&mut Engine) -> bool) -> bool {
        self.send_batches();
        self.settle();
        self.read_clock();
        let mut events = 0;
        let done = loop {
            self.do_chores();
            if done(self) {
                break true;
            }
            if events == EVENTS_PER_POLL || !self.turn(Patience::None) {
                break false;
            }
            events += 1;
        };
        self.flush();
        done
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
        let done = loop {
            self.do_chores();
            if done(self) {
                break true;
            }
            if events == 0 {
                self.read_clock();
            }
            events = events.wrapping_add(1);
            let late = deadline
                .is_some_and(|at| events.is_multiple_of(EVENTS_PER_LOOK) && self.now() >= at);
            if late || !(self.take_streak() || self.turn(Patience::Until(deadline))) {
                break false;
            }
        };
        self.flush();
        done
    }

    /// Waits for one request.
    #[inline]
    pub fn wait(&mut self, id: RequestId, deadline: Option<Instant>) -> Woke {
        let done = |engine: &mut Engine| engine.core.requests.is_done(id);
        loop {
            let woke = self
                .wait_until(deadline, |engine| done(engine) || engine.interruption(id).is_some());
            if done(self) {
                return Woke::Done;
            }
            if !woke {
                return Woke::TimedOut;
            }
            // The last look may match it to a message whose data has yet to come.
            if let woke @ (Woke::Done | Woke::Interrupted(_)) = self.test(id) {
                return woke;
            }
        }
    }

    /// Looks once whether a request has ended.
    pub fn test(&mut self, id: RequestId) -> Woke {
        // Messages that have arrived come before any news of a failure.
        self.poll_until(|engine| engine.core.requests.is_done(id));
        if self.core.requests.is_done(id) {
            return Woke::Done;
        }
        self.interruption(id).map_or(Woke::TimedOut, Woke::Interrupted)
    }

    /// Waits for a request and removes it. If that takes too long, or could take for ever, it is
    /// cancelled first.
    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, deadline: Option<Instant>) -> Result<Status> {
        self.complete_quickly(id, Holder::Handle)
            .map_or_else(|| self.complete_slowly(id, deadline), Ok)
    }

    #[inline(never)]
    pub fn complete_slowly(&mut self, id: RequestId, deadline: Option<Instant>) -> Result<Status> {
        let excuse = match self.wait(id, deadline) {
            Woke::Done => None,
            Woke::TimedOut => Some(Error::timed_out()),
            Woke::Interrupted(error) => Some(error),
        };
        if excuse.is_some() {
            self.cancel(id);
            self.wait_until(None, |engine| engine.core.requests.is_done(id));
        }
        match (self.take(id).expect("a request is taken only once"), excuse) {
            (Err(error), Some(excuse)) if error.is_of_cancel() => Err(error.because(excuse)),
            (outcome, _) => outcome,
        }
    }

    #[inline]
    fn do_chores(&mut self) {
        while self.protocols.collectives.has_reduction_call() {
            self.do_chore();
        }
    }

    #[cold]
    fn do_chore(&mut self) {
        let Some(chore) = self.protocols.collectives.take_reduction_call() else { return };
        self.engine = None;
        let done = chore.run();
        let engine = &mut **self.engine.insert(self.cell.borrow_mut());
        engine.protocols.collectives.on_reduction_returned(
            &mut engine.core,
            &mut engine.courier,
            done,
        );
        engine.settle();
    }
}
