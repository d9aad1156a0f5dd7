//! One blocking call on a window, and its waits. Every wait ends when the window breaks.

use std::task::Poll;
use std::time::{Duration, Instant};

use tautline_core::{Error, Result};

use crate::api::engine::{Borrowed, Engine};
use crate::api::values::Deadline;
use crate::services::window::{LinkCaps, Origin, Signal, Stall, WindowId, WindowState};

/// The bounds of a [`Backoff`]'s pause.
const MIN_PAUSE: Duration = Duration::from_micros(1);
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// This only bundles the arguments of a call, so that its steps can borrow them separately.
pub(super) struct Call<'a, 'e> {
    pub engine: &'a mut Borrowed<'e>,
    pub slot: usize,
    /// When the call's waits give up and break the window.
    pub deadline: Option<Instant>,
}

#[inline(always)]
fn origin(engine: &mut Engine, slot: usize) -> Origin<'_> {
    let (cx, services) = engine.parts();
    services.windows.origin(cx, slot)
}

impl<'a, 'e> Call<'a, 'e> {
    /// Fails if the caller has released the window. A broken window is accepted.
    #[inline]
    pub fn new(engine: &'a mut Borrowed<'e>, id: WindowId) -> Result<Self> {
        Ok(Self { slot: engine.parts().1.windows.slot(id)?, engine, deadline: None })
    }

    #[inline]
    pub fn within(self, deadline: Deadline) -> Self {
        Self { deadline: deadline.resolve(self.engine), ..self }
    }

    /// Runs `body` unless the window is broken. If the window breaks, this returns only once none of
    /// its operations can touch a buffer.
    #[inline]
    pub fn run<R>(mut self, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let outcome = self.window().check_unbroken().and_then(|()| body(&mut self));
        if !self.engine.parts().1.windows.take_run_continues() {
            self.engine.send_batches();
        }
        if outcome.is_err() && self.window().is_broken() {
            self.end_open_ops();
        }
        outcome
    }

    #[cold]
    fn end_open_ops(&mut self) {
        let ((cx, services), slot) = (self.engine.parts(), self.slot);
        services.windows.report_broken(cx, slot);
        self.engine.wait_until(None, |it| it.parts().1.windows.window(slot).open_ops() == 0);
    }

    #[inline(always)]
    pub fn origin(&mut self) -> Origin<'_> {
        origin(self.engine, self.slot)
    }

    #[inline(always)]
    pub fn window(&mut self) -> &mut WindowState {
        self.engine.parts().1.windows.window(self.slot)
    }

    /// Handles what has arrived, without blocking.
    #[inline]
    pub fn poll(&mut self) {
        self.engine.poll_until(|_| false);
    }

    /// Makes progress until `step` is ready, or until `pause_end`. An error breaks the window.
    #[inline]
    fn wait_or_pause<R>(
        &mut self,
        pause_end: Option<Instant>,
        mut step: impl FnMut(&mut Origin<'_>) -> Result<Poll<R>>,
    ) -> Result<Poll<R>> {
        let (slot, mut outcome) = (self.slot, Ok(Poll::Pending));
        let deadline = self.deadline.filter(|&at| pause_end.is_none_or(|end| at <= end));
        let in_time = self.engine.wait_until(deadline.or(pause_end), |engine| {
            outcome = step(&mut origin(engine, slot));
            !matches!(outcome, Ok(Poll::Pending))
        });
        if in_time || deadline.is_none() {
            return outcome;
        }
        // A timeout breaks the window, because a rank cannot step out of a fence or a lock's queue.
        Err(self.window().fail(Error::timed_out()).clone())
    }

    #[inline]
    fn wait(&mut self, step: impl FnMut(&mut Origin<'_>) -> Result<Poll<()>>) -> Result<()> {
        self.wait_or_pause(None, step).map(drop)
    }

    /// Waits until `is_done`, or until `check` finds that it never will be.
    #[inline]
    fn wait_while_possible(
        &mut self,
        is_done: impl Fn(&mut WindowState) -> bool,
        check: impl Fn(&mut Origin<'_>) -> Result<()>,
    ) -> Result<()> {
        self.wait(|origin| match is_done(origin.window()) {
            true => Ok(Poll::Ready(())),
            false => check(origin).map(|()| Poll::Pending),
        })
    }

    /// Waits for an answer that a member sends from within any call.
    #[inline]
    pub fn await_reply(
        &mut self,
        rank: usize,
        is_done: impl Fn(&mut WindowState) -> bool,
    ) -> Result<()> {
        self.wait_while_possible(is_done, |origin| origin.check_alive(rank))
            .inspect_err(|_| self.record_stall_on(rank))
    }

    /// Waits for a signal that a member sends only from its own call on this window.
    #[inline]
    pub fn await_signal(
        &mut self,
        rank: usize,
        is_done: impl Fn(&mut WindowState) -> bool,
    ) -> Result<()> {
        self.origin().watch(rank);
        self.wait_while_possible(is_done, |origin| origin.check_takes_part(rank))
    }

    /// Waits for reads, writes or atomics to complete. Fails if a completion has broken the window.
    #[inline]
    pub fn await_ops(&mut self, is_done: impl Fn(&mut WindowState) -> bool) -> Result<()> {
        if !is_done(self.window()) {
            let check = |origin: &mut Origin<'_>| origin.window().check_unbroken();
            self.wait_while_possible(is_done, check).inspect_err(|_| {
                let window = self.window();
                let busy = (0..window.size()).filter(|&rank| window.open_ops_at(rank) > 0);
                window.record_stall(Stall::Progress(busy.collect()));
            })?;
        }
        self.window().check_unbroken()
    }

    #[inline]
    pub fn await_all_ops(&mut self) -> Result<()> {
        self.await_ops(|window| window.open_ops() == 0)
    }

    #[inline]
    pub fn await_ops_at(&mut self, rank: usize) -> Result<()> {
        self.await_ops(|window| window.open_ops_at(rank) == 0)
            .inspect_err(|_| self.record_stall_on(rank))
    }

    /// Waits until the frames that this call has sent will arrive without a further call.
    #[inline]
    pub fn await_frames_sent(&mut self) -> Result<()> {
        if let Ok(Poll::Ready(())) = self.origin().poll_frames_sent() {
            return Ok(());
        }
        self.wait(|origin| origin.poll_frames_sent())
    }

    /// Sends a member its batch of records and a signal. Waiting for credit here holds a fast
    /// origin back.
    #[inline]
    pub fn send(&mut self, rank: usize, signal: Signal) -> Result<()> {
        if self.origin().poll_send(rank, signal)?.is_pending() {
            self.wait(|origin| origin.poll_send(rank, signal))
                .inspect_err(|_| self.record_stall_on(rank))?;
        }
        Ok(())
    }

    /// What the link to a member can do. Connects first if there is no link.
    #[inline]
    pub fn link(&mut self, rank: usize) -> Result<LinkCaps> {
        match self.window().link(rank) {
            Some(link) => Ok(link),
            None => self.connect(rank),
        }
    }

    #[cold]
    fn connect(&mut self, rank: usize) -> Result<LinkCaps> {
        self.origin().watch(rank);
        self.wait(|origin| origin.poll_link(rank)).inspect_err(|_| self.record_stall_on(rank))?;
        Ok(self.window().link(rank).expect("the wait ends only once the link is up"))
    }

    #[cold]
    pub fn record_stall_on(&mut self, rank: usize) {
        self.window().record_stall(Stall::Progress(vec![rank]));
    }
}

/// Spaces out the reads of a lock word, which wakes nobody when it changes.
#[derive(Default)]
pub(super) struct Backoff {
    /// The word's last value, and when that value was first read.
    unchanged: Option<(u64, Instant)>,
}

impl Backoff {
    /// Makes progress until the next read of a word at `rank`. The last read gave `value`.
    pub fn pause(&mut self, call: &mut Call<'_, '_>, rank: usize, value: u64) -> Result<()> {
        // The pause grows only while the word is unchanged, so that sleepers cannot form a convoy.
        let now = call.engine.now();
        let since = self.unchanged.filter(|&(last, _)| last == value).map_or(now, |(_, at)| at);
        self.unchanged = Some((value, since));
        let end = now + ((now - since) / 4).clamp(MIN_PAUSE, MAX_PAUSE);
        let step = |origin: &mut Origin<'_>| origin.check_alive(rank).map(|()| Poll::<()>::Pending);
        call.wait_or_pause(Some(end), step).map(drop)
    }
}
