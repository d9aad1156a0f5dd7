//! One call on a window: how it sends and waits, and how every wait ends when something breaks.

use std::time::Instant;

use tautline_driver::Posted;

use super::carrier::{Action, Client, Job, Purpose};
use super::frames::{Kind, Reason, lane_for};
use super::state::{Stall, WindowState};
use super::table::WindowId;
use crate::Deadline;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Family;

/// The most bytes of records that wait for one target.
const MAX_BATCH_BYTES: usize = 8 << 10;

pub(super) struct Call<'a, 'e> {
    pub engine: &'a mut Borrowed<'e>,
    pub slot: usize,
    /// When its waits give up, and break the window.
    pub deadline: Option<Instant>,
}

/// A call as it is between two steps of progress, where it cannot wait.
pub(super) struct Step<'a> {
    engine: &'a mut Engine,
    slot: usize,
}

/// What the link to a member can do.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub batch_bytes: usize,
    pub one_sided: bool,
}

impl<'a, 'e> Call<'a, 'e> {
    /// For a window that the caller may still use, be it broken.
    #[inline]
    pub fn new(engine: &'a mut Borrowed<'e>, id: WindowId) -> Result<Self> {
        match engine.protocols.windows.table.find(id.wire) {
            Some(window) if window.id == id && !window.parting.released => {
                Ok(Self { engine, slot: id.slot(), deadline: None })
            }
            _ => Err(Error::invalid("the window has been freed, or is another endpoint's")),
        }
    }

    #[inline]
    pub fn within(self, deadline: Deadline) -> Self {
        Self { deadline: deadline.resolve(self.engine), ..self }
    }

    /// Runs `body` unless the window is broken. If it breaks, this returns only once none of its
    /// work can touch a buffer.
    #[inline]
    pub fn run<R>(mut self, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let outcome = self.step().check().and_then(|()| body(&mut self));
        match std::mem::take(&mut self.engine.protocols.windows.batches.is_filling) {
            true => self.engine.glance_at_clock(),
            false => self.send_batches(),
        }
        if outcome.is_err() && self.window().broken.is_some() {
            self.window().has_reported = true;
            self.stir();
            self.wait_regardless(|window| window.work == 0);
        }
        outcome
    }

    #[inline]
    pub fn send_batches(&mut self) {
        let Engine { core, courier, protocols, .. } = &mut **self.engine;
        protocols.windows.send_batches(core, courier);
    }

    /// For what needs no waiting.
    #[inline]
    pub fn step(&mut self) -> Step<'_> {
        Step { engine: self.engine, slot: self.slot }
    }

    #[inline]
    pub fn window(&mut self) -> &mut WindowState {
        &mut self.engine.protocols.windows.table[self.slot]
    }

    /// Has the teardown look at the window.
    pub fn stir(&mut self) {
        self.engine.protocols.windows.table.stir(self.slot);
        self.engine.core.schedule(Family::Window);
    }

    /// Waits until `step` gives something, or until `pause_end`. After an error, the window is broken.
    #[inline]
    pub fn wait<R>(
        &mut self,
        pause_end: Option<Instant>,
        mut step: impl FnMut(&mut Step<'_>) -> Result<Option<R>>,
    ) -> Result<Option<R>> {
        let (slot, mut outcome) = (self.slot, Ok(None));
        let deadline = self.deadline.filter(|&at| pause_end.is_none_or(|end| at <= end));
        let in_time = self.engine.wait_until(deadline.or(pause_end), |engine| {
            outcome = step(&mut Step { engine, slot });
            !matches!(outcome, Ok(None))
        });
        if in_time || deadline.is_none() {
            return outcome;
        }
        // A place in a lock's queue or in a fence cannot be given back.
        self.window().fail(Error::timed_out());
        self.step().check().map(|()| None)
    }

    /// Waits for something that takes no more of a member than that it serves frames.
    #[inline]
    pub fn await_service(
        &mut self,
        rank: usize,
        done: impl Fn(&WindowState) -> bool,
    ) -> Result<()> {
        self.await_with(done, |call| call.need(rank)).inspect_err(|_| self.note_stalled_by(rank))
    }

    #[cold]
    fn note_stalled_by(&mut self, rank: usize) {
        self.window().note_stall(Stall::Service(vec![rank]));
    }

    /// Waits for something that takes a member's own call on the window.
    #[inline]
    pub fn await_call(&mut self, rank: usize, done: impl Fn(&WindowState) -> bool) -> Result<()> {
        self.watch(rank);
        self.await_with(done, |call| call.need_call_by(rank))
    }

    /// Waits for driver work, which ends by itself. What ended it may have broken the window.
    #[inline]
    pub fn await_work(&mut self, done: impl Fn(&WindowState) -> bool) -> Result<()> {
        if !done(self.window()) {
            self.await_with(done, |call| call.check()).inspect_err(|_| {
                let window = self.window();
                let busy = (0..window.members.len()).filter(|&rank| window.members[rank].work > 0);
                window.note_stall(Stall::Service(busy.collect()));
            })?;
        }
        self.step().check()
    }

    /// Waits for the driver work on one member's memory.
    #[inline]
    pub fn await_work_at(&mut self, rank: usize) -> Result<()> {
        self.await_work(|window| window.members[rank].work == 0)
            .inspect_err(|_| self.window().replace_stall(Stall::Service(vec![rank])))
    }

    /// Waits until the frames that this call has sent need no further call to arrive.
    #[inline]
    pub fn await_wire(&mut self) -> Result<()> {
        if !self.step().has_said_all() {
            self.wait(None, |call| {
                if call.has_said_all() { Ok(Some(())) } else { call.check().map(|()| None) }
            })?;
        }
        Ok(())
    }

    pub fn wait_regardless(&mut self, done: impl Fn(&WindowState) -> bool) {
        let slot = self.slot;
        self.engine.wait_until(None, |engine| done(&engine.protocols.windows.table[slot]));
    }

    #[inline]
    fn await_with(
        &mut self,
        done: impl Fn(&WindowState) -> bool,
        hope: impl Fn(&mut Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let step = |call: &mut Step<'_>| {
            if done(call.window()) { Ok(Some(())) } else { hope(call).map(|()| None) }
        };
        self.wait(None, step).map(drop)
    }

    #[inline]
    pub fn watch(&mut self, rank: usize) {
        let process = self.window().members[rank].process;
        self.engine.core.processes.watch(process);
    }

    /// The terms of the link to a member, which is made now if there is none.
    #[inline]
    pub fn terms(&mut self, rank: usize) -> Result<Terms> {
        match self.window().members[rank].frames.terms {
            Some(terms) => Ok(terms),
            None => self.connect(rank),
        }
    }

    #[cold]
    fn connect(&mut self, rank: usize) -> Result<Terms> {
        self.watch(rank);
        let process = self.window().members[rank].process;
        let terms = self.wait(None, |call| {
            call.need(rank)?;
            let peer = call.engine.core.processes[process].peer;
            Ok(peer.and_then(|peer| call.engine.courier.driver.link(peer)).map(|link| Terms {
                batch_bytes: link.max_payload_bytes.min(MAX_BATCH_BYTES),
                one_sided: link.one_sided,
            }))
        });
        let terms = terms.inspect_err(|_| self.note_stalled_by(rank))?;
        self.window().members[rank].frames.terms = terms;
        Ok(terms.expect("a wait that is no pause ends with a result"))
    }

    /// Sends a frame with the records that wait for a member. This is what holds a sender back.
    #[inline]
    pub fn send(&mut self, rank: usize, kind: Kind, detail: u8, argument: u64) -> Result<()> {
        let attempt = |call: &mut Step<'_>| {
            call.need(rank)?;
            Ok(call.try_send(rank, kind, detail, argument).then_some(()))
        };
        if attempt(&mut self.step())?.is_none() {
            self.wait(None, attempt).inspect_err(|_| self.note_stalled_by(rank))?;
        }
        Ok(())
    }

    /// Starts driver work on a member's memory.
    pub fn submit(
        &mut self,
        rank: usize,
        (key, offset): (tautline_driver::Key, usize),
        action: Action,
        purpose: Purpose,
    ) {
        let job = Job { key, offset, action, client: Client::Window(self.slot, purpose) };
        let window = self.window();
        window.work += 1;
        window.members[rank].work += 1;
        let process = window.members[rank].process;
        let Engine { core, courier, protocols, .. } = &mut **self.engine;
        protocols.windows.carrier.submit(core, courier, process, job);
    }
}

impl Step<'_> {
    #[inline]
    fn window(&mut self) -> &mut WindowState {
        &mut self.engine.protocols.windows.table[self.slot]
    }

    #[inline(always)]
    pub fn check(&mut self) -> Result<()> {
        match &self.window().broken {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    /// Whether no frame that another rank counts on waits for a further call here.
    #[inline]
    pub fn has_said_all(&mut self) -> bool {
        let Engine { core, protocols, .. } = &mut *self.engine;
        let WindowState { owed, members, unsent, .. } = &mut protocols.windows.table[self.slot];
        owed.retain(|&rank| {
            core.processes.link(members[rank].process).is_some_and(|link| !link.notes.is_empty())
        });
        owed.is_empty() && *unsent == 0
    }

    /// Breaks the window if a member's process has ended.
    #[inline(always)]
    pub fn need(&mut self, rank: usize) -> Result<()> {
        let Engine { core, protocols, .. } = &*self.engine;
        let window = &protocols.windows.table[self.slot];
        let lives = core.processes[window.members[rank].process].failure.is_none();
        if lives && window.broken.is_none() { Ok(()) } else { self.need_in_trouble(rank) }
    }

    #[cold]
    fn need_in_trouble(&mut self, rank: usize) -> Result<()> {
        let Engine { core, protocols, .. } = &mut *self.engine;
        let window = &mut protocols.windows.table[self.slot];
        if window.broken.is_none() && window.is_lost(core, rank) {
            window.miss(core, rank);
        }
        self.check()
    }

    /// As [`Step::need`], for a member that must make a call of its own on the window.
    #[inline]
    pub fn need_call_by(&mut self, rank: usize) -> Result<()> {
        let window = self.window();
        if let Some(Reason::Done | Reason::Freed) = window.members[rank].left {
            let error = Error::new(ErrorKind::Abandoned, "it has dropped the window");
            window.fail(error.with_rank(rank));
        }
        self.need(rank)
    }

    #[inline]
    fn try_send(&mut self, rank: usize, kind: Kind, detail: u8, argument: u64) -> bool {
        let Engine { core, courier, protocols, .. } = &mut *self.engine;
        let (window, carrier) =
            (&mut protocols.windows.table[self.slot], &mut protocols.windows.carrier);
        let member = &mut window.members[rank];
        let head = kind.head(window.rank, member.id, argument).with_detail(detail);
        let batch = &mut member.frames.batch;
        let lane = lane_for(batch);
        // Another kind of frame follows mere records, and is on the wire only after them.
        let token = (kind != Kind::Records).then(|| carrier.token());
        match courier.post(core.processes[member.process].peer, lane, head, &[batch], token) {
            Posted::NoCredit => return false,
            Posted::InFlight if token.is_some() => {
                carrier.track(Client::Window(self.slot, Purpose::Frame));
                window.unsent += 1;
            }
            _ => {}
        }
        batch.clear();
        protocols.windows.batches.on_sent(window.id.wire, rank);
        true
    }
}
