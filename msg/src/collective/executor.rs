//! An endpoint's collectives under way, and what makes them fail.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_driver::internal::heap::{self, Exhausted, Table};

use super::accord::{Calls, Claim, disagreement};
use super::plan::Step;
use super::reduction::{Function, Reducer};
use super::task::{Pause, Task};
use crate::buffer::{Dst, Src};
use crate::communicator::{DROPPED_OUT, Lineage, on_dropped_out};
use crate::courier::{Begun, Courier};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::protocol::{Family, Heard, News, Protocol, Protocols};
use crate::state::{CommId, Core, Lookup, Note, Owner, ProcessId, State};
use crate::wire::{Head, Violation, split};
use crate::{Cause, Status};

const GIVEN_UP: u8 = 32;
const SHOWN: u8 = 34;

/// A task that is at the same step after this long shows its call to those that it waits for.
const STALL: Duration = Duration::from_millis(500);

/// How much the tasks that are kept for later may take, scratch included.
const IDLE_LIMIT_BYTES: usize = 32 << 20;

/// A peer that drops a message has mostly heard of a death first. This is how long that news may
/// take to get here, before the peer is taken to have skipped the collective.
const SUSPENSE: Duration = Duration::from_secs(5);

/// What each communicator remembers of its collectives.
#[derive(Default)]
pub(crate) struct Record {
    pub(super) calls: Calls,
    pub lineage: Lineage,
    pub(super) one_host: Option<bool>,
    given_up: Option<GivenUp>,
    /// The latest collective among a subset: the sequence number that was next, its tag, its ranks.
    pub last_subset: Option<(u64, u64, Box<[u32]>)>,
}

/// The earliest collective that some rank has given up.
#[derive(Clone, Copy)]
struct GivenUp {
    sequence: u64,
    rank: u32,
    /// Whether that was because the ranks' calls differ.
    is_mismatch: bool,
}

/// Code of the caller's that is due to run, which only a call that has let go of the engine may do.
pub(crate) struct Chore {
    function: Arc<Function>,
    /// Without operands the function is only dropped, which can run the caller's code too.
    work: Option<(usize, Src, Dst)>,
}

/// What [`Collectives::chore_done`] needs to hear.
pub(crate) struct ChoreDone {
    task: Option<usize>,
    panicked: bool,
}

impl Chore {
    pub fn run(self) -> ChoreDone {
        let Self { function, work } = self;
        // The call that runs this may be waiting for something else, or unwinding already.
        let outcome = catch_unwind(AssertUnwindSafe(move || {
            if let Some((_, left, mut right)) = work {
                function(left.bytes(), right.bytes_mut());
            }
        }));
        let panicked = outcome.is_err();
        // What a panic carries is the caller's too, and so is its destructor.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(outcome))));
        ChoreDone { task: work.map(|(task, ..)| task), panicked }
    }
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "tasks move between the two lists on every call")]
pub(crate) struct Collectives {
    running: Slab<Box<Task>>,
    idle: Vec<Box<Task>>,
    idle_bytes: usize,
    pub chores: VecDeque<Chore>,
    /// How many non-blocking ones were refused for want of room.
    pub refusals: u64,
    /// The communicator of the latest non-blocking one that was refused without using up its turn.
    pub refused: Option<CommId>,
    /// The end of the earliest suspense.
    suspense_end: Option<Instant>,
    /// When to look for tasks that have stalled. It outlasts them, so that few calls set it.
    next_look: Option<Instant>,
}

impl Collectives {
    /// A task to fill in, for [`Collectives::start`] or [`Collectives::recycle`].
    #[inline(always)]
    pub(super) fn blank(&mut self, comm: CommId, size: usize) -> Result<Box<Task>> {
        let Some(mut task) = self.idle.pop() else { return self.fresh(comm, size) };
        self.idle_bytes -= task.footprint_bytes();
        task.comm = comm;
        Ok(task)
    }

    #[cold]
    fn fresh(&mut self, comm: CommId, size: usize) -> Result<Box<Task>> {
        // A plan has at most a few steps for each rank.
        heap::check(size * 8 * size_of::<Step>()).map_err(out_of_memory)?;
        self.running.make_room(1).map_err(out_of_memory)?;
        Ok(Task::new(comm))
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, mut task: Box<Task>) {
        task.among = None;
        if let Some(Reducer::Custom(reduction)) = task.reducer.take()
            && let Some(last) = Arc::into_inner(reduction.function)
        {
            self.chores.push_back(Chore { function: Arc::new(last), work: None });
        }
        if self.idle_bytes + task.footprint_bytes() <= IDLE_LIMIT_BYTES {
            self.idle_bytes += task.footprint_bytes();
            self.idle.push(task);
        }
    }

    #[inline(never)]
    pub(super) fn start(engine: &mut Engine, mut task: Box<Task>) -> Begun {
        let number = engine.protocols.collectives.running.vacant_key();
        task.doom = trouble(&engine.core, &task);
        let sprinted =
            if task.blocking && task.doom.is_none() { task.sprint(engine, number) } else { Ok(()) };
        if task.has_ended() && task.doom.is_none() && sprinted.is_ok() {
            engine.protocols.collectives.recycle(task);
            return Begun::Ended(Status::default());
        }
        Self::go_on(engine, task, number, sprinted)
    }

    /// Starts a task that has failed already, so that the other ranks hear of it.
    #[cold]
    pub(super) fn start_failed(engine: &mut Engine, task: Box<Task>, error: Error) -> Begun {
        let number = engine.protocols.collectives.running.vacant_key();
        Self::go_on(engine, task, number, Err(error))
    }

    #[inline(never)]
    fn go_on(
        engine: &mut Engine,
        mut task: Box<Task>,
        number: usize,
        sprinted: Result<()>,
    ) -> Begun {
        let Engine { core, courier, protocols: Protocols { collectives, .. }, .. } = engine;
        let comm = task.comm;
        let pause = if sprinted.is_ok() { task.run(core, courier, number) } else { Pause::Waiting };
        if let (Pause::Ended, None) = (&pause, &task.doom) {
            collectives.recycle(task);
            return Begun::Ended(Status::default());
        }
        let state = State::Task(Family::Collective, number as u32);
        let request = core.open_request(comm, Owner::Caller, state);
        task.request = Some(request);
        task.forget_stall();
        collectives.running.insert(task);
        collectives.wind_up(core, courier);
        match sprinted {
            Ok(()) => collectives.paused(core, number, pause),
            Err(error) => collectives.give_up(core, number, error),
        }
        Begun::Open(request)
    }

    /// The number of the oldest collective of all members that is under way.
    pub fn oldest_open(&self, comm: CommId) -> Option<u64> {
        let open =
            self.running.iter().filter(|(_, task)| task.comm == comm && task.among.is_none());
        open.map(|(_, task)| task.sequence).min()
    }

    pub fn chore_done(&mut self, core: &mut Core, courier: &mut Courier, done: ChoreDone) {
        let Some(number) = done.task else { return };
        self.running[number].reducing = false;
        if done.panicked {
            let error = Error::new(ErrorKind::Local, "the reduction's function panicked");
            self.give_up(core, number, error);
        }
        self.resume(core, courier, number);
        self.wind_up(core, courier);
    }

    #[inline]
    fn resume(&mut self, core: &mut Core, courier: &mut Courier, number: usize) {
        let pause = self.running[number].run(core, courier, number);
        self.paused(core, number, pause);
    }

    #[inline]
    fn paused(&mut self, core: &mut Core, number: usize, pause: Pause) {
        match pause {
            Pause::Waiting => {}
            Pause::Starved => self.give_up(core, number, out_of_memory(Exhausted)),
            Pause::Reducing => {
                let task = &mut self.running[number];
                let (left, right) = task.operands();
                if let Some(Reducer::Custom(reduction)) = &task.reducer {
                    let function = reduction.function.clone();
                    self.chores.push_back(Chore { function, work: Some((number, left, right)) });
                }
            }
            Pause::Ended => {
                let mut task = self.running.remove(number);
                let outcome = match task.doom.take() {
                    None => Ok(Status::default()),
                    Some(error) => Err(error.without_delivery().during(task.kind.name())),
                };
                core.requests.finish(task.request.take().expect("it has had to wait"), outcome);
                self.recycle(task);
            }
        }
    }

    #[cold]
    fn part_failed(&mut self, core: &mut Core, now: Instant, number: usize, error: Error) {
        let task = &mut self.running[number];
        if task.doom.is_some() {
            return;
        }
        if let Some(trouble) = trouble(core, task) {
            return task.fail(core, trouble);
        }
        match (error.kind(), error.rank()) {
            (ErrorKind::RankFailed, Some(rank)) => {
                if matches!(error.cause(), Some(Cause::Departed | Cause::Vanished)) {
                    core.news.push_back(News::Missed(core.contexts[task.comm].members[rank]));
                }
                task.fail(core, error);
            }
            (ErrorKind::Revoked, _) => task.fail(core, error),
            (ErrorKind::Abandoned, _) => {
                task.suspense.get_or_insert((now + SUSPENSE, error));
                core.schedule(Family::Collective);
            }
            _ => self.give_up(core, number, error),
        }
    }

    /// Fails a task for a reason that only this rank knows, and with it all later ones everywhere.
    #[cold]
    fn give_up(&mut self, core: &mut Core, number: usize, error: Error) {
        let task = &mut self.running[number];
        if task.doom.is_some() {
            return;
        }
        let is_mismatch = error.kind() == ErrorKind::Mismatch;
        task.fail(core, error);
        let next = core.contexts[task.comm].collectives.next_sequence();
        fail_from(
            core,
            task.comm,
            if task.among.is_some() { next } else { task.sequence },
            is_mismatch,
        );
    }

    /// Makes sure of a look for stalls, after a task has begun or moved.
    #[inline]
    fn wind_up(&mut self, core: &mut Core, courier: &Courier) {
        if self.next_look.is_none() {
            self.next_look = Some(courier.driver.now() + STALL);
            core.schedule(Family::Collective);
        }
    }

    /// Has the oldest task of each communicator show its call, if it has stalled. Later ones have
    /// its call in their tags. `false` if there is no need to look again until one moves.
    fn look_for_stalls(&mut self, core: &mut Core) -> bool {
        let mut oldest = FxHashMap::<CommId, (u64, usize)>::default();
        for (number, task) in self.running.iter().filter(|(_, task)| task.among.is_none()) {
            let entry = oldest.entry(task.comm).or_insert((task.sequence, number));
            *entry = (task.sequence, number).min(*entry);
        }
        let mut any_unshown = false;
        for (comm, (sequence, number)) in oldest {
            let task = &mut self.running[number];
            let context = &core.contexts[comm];
            let (source, subject) = (context.rank, comm.context());
            let head = Head { kind: SHOWN, source, subject, argument: sequence, ..Head::zeroed() };
            let note = Note::with_payload(head, &task.digest.to_le_bytes());
            task.look_for_stall(core).iter().for_each(|&to| core.processes.note(to, note.clone()));
            any_unshown |= !task.has_shown_call();
        }
        any_unshown
    }
}

impl Record {
    pub fn next_sequence(&self) -> u64 {
        self.calls.next_sequence()
    }

    /// The number of the earliest collective that was given up, and a rank that did so.
    pub fn given_up_at(&self) -> Option<(u64, u32)> {
        self.given_up.map(|it| (it.sequence, it.rank))
    }

    /// `true` if that is news.
    fn note_given_up(&mut self, given_up: GivenUp) -> bool {
        let news = self.given_up.is_none_or(|known| given_up.sequence < known.sequence);
        if news {
            self.given_up = Some(given_up);
        }
        news
    }
}

/// Gives up a collective that cannot begin here, although the other ranks may be in it.
#[cold]
pub(crate) fn forgo(engine: &mut Engine, comm: CommId) {
    if let Ok(context) = engine.core.contexts.live(comm)
        && context.check_fixed_members().is_ok()
    {
        let sequence = context.collectives.next_sequence();
        fail_from(&mut engine.core, comm, sequence, false);
        engine.after_call();
    }
}

/// Uses up the turn of a collective that this rank has refused, so that its next one cannot stand
/// in for it. If all members refuse it, later ones work. Otherwise they fail from this one on.
#[cold]
pub(crate) fn skip_turn(engine: &mut Engine, comm: CommId) {
    forgo(engine, comm);
}

/// Fails a communicator's collectives from this one on, at every rank.
#[cold]
fn fail_from(core: &mut Core, comm: CommId, sequence: u64, is_mismatch: bool) {
    core.schedule(Family::Collective);
    let context = &mut core.contexts[comm];
    let (source, subject) = (context.rank, comm.context());
    if context.collectives.note_given_up(GivenUp { sequence, rank: source, is_mismatch }) {
        let head = Head { kind: GIVEN_UP, source, subject, argument: sequence, ..Head::zeroed() };
        let (note, me) = (Note::new(head.with_detail(is_mismatch.into())), core.processes.me);
        for &member in context.members.iter().filter(|&&member| member != me) {
            core.processes.note(member, note.clone());
        }
    }
}

/// Why a task cannot be sure to end well, by what all members know or soon will.
#[inline]
pub(super) fn trouble(core: &Core, task: &Task) -> Option<Error> {
    let context = &core.contexts[task.comm];
    let sound =
        !context.revoked && context.failed.is_empty() && context.collectives.given_up.is_none();
    if sound { None } else { explain_trouble(core, task) }
}

#[cold]
fn explain_trouble(core: &Core, task: &Task) -> Option<Error> {
    let context = &core.contexts[task.comm];
    if context.revoked {
        return Some(Error::revoked());
    }
    let takes_part = |rank: &&u32| task.among.as_ref().is_none_or(|among| among.contains(rank));
    if let Some(&rank) = context.failed.iter().find(takes_part) {
        let error = match &core.processes[context.members[rank as usize]].failure {
            Some(failure) => Error::of_failure(failure),
            None => Error::new(ErrorKind::RankFailed, "it has failed"),
        };
        return Some(error.with_rank(rank as usize));
    }
    let GivenUp { sequence, rank, is_mismatch } = context.collectives.given_up?;
    let why = "it gave up a collective, so this communicator can run no more of them";
    (task.among.is_some() || task.sequence >= sequence).then(|| match is_mismatch {
        true => disagreement(),
        false => Error::new(ErrorKind::Abandoned, why).with_rank(rank as usize),
    })
}

impl Protocol for Collectives {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        if head.kind == DROPPED_OUT {
            return on_dropped_out(core, from, head, payload);
        }
        let digest = match head.kind {
            GIVEN_UP => None,
            SHOWN => Some(split(payload)?.0),
            _ => return Err("it sent a frame with an unknown Kind"),
        };
        let comm = match core.contexts.look_up(head.subject) {
            Lookup::Known(comm) => comm,
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Freed => return Ok(Heard::Handled),
        };
        let (context, rank, sequence) = (&mut core.contexts[comm], head.source, head.argument);
        if context.members.get(rank as usize) != Some(&from) {
            return Err("it spoke of a collective in another rank's name");
        }
        if let Some(digest) = digest {
            // After a failure, ranks have good reason to make different calls.
            let is_sound = !context.revoked && context.failed.is_empty();
            if is_sound && context.collectives.calls.refutes(Claim { rank, sequence, digest }) {
                fail_from(core, comm, sequence, true);
            }
        } else {
            let is_mismatch = head.detail != 0;
            context.collectives.note_given_up(GivenUp { sequence, rank, is_mismatch });
            core.schedule(Family::Collective);
        }
        Ok(Heard::Handled)
    }

    #[inline]
    fn on_part_ended(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        part: u32,
        outcome: Result<Status>,
    ) {
        let number = Task::number_of(part);
        if let Err(error) = self.running[number].part_ended(part, outcome) {
            self.part_failed(core, courier.driver.now(), number, error);
        }
        self.resume(core, courier, number);
        self.wind_up(core, courier);
    }

    fn on_news(&mut self, core: &mut Core, _: &mut Courier, news: News) {
        let is_bad = matches!(news, News::MemberFailed(_) | News::Revoked(_));
        let is_due = matches!(news, News::Alarm(now) if self.alarm().is_some_and(|at| at <= now));
        if is_due || is_bad && !self.running.is_empty() {
            core.schedule(Family::Collective);
        }
    }

    /// Looks which tasks must now fail, and which have stalled. Nothing else is ever scheduled.
    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        let now = courier.driver.now();
        for number in 0..self.running.capacity() {
            let Some(task) = self.running.get_mut(number) else { continue };
            if let Some(error) = trouble(core, task) {
                task.fail(core, error);
            } else if let Some((_, error)) = task.suspense.take_if(|(until, _)| *until <= now) {
                self.give_up(core, number, error);
            }
            self.resume(core, courier, number);
        }
        let suspenses = self.running.iter().filter_map(|(_, task)| task.suspense.as_ref());
        self.suspense_end = suspenses.map(|(until, _)| *until).min();
        if self.next_look.is_some_and(|at| at <= now) {
            self.next_look = self.look_for_stalls(core).then(|| now + STALL);
        }
    }

    fn cancel(&mut self, core: &mut Core, number: u32) {
        let error = if self.running[number as usize].blocking {
            Error::timed_out()
        } else {
            Error::new(ErrorKind::Abandoned, "this rank gave it up")
        };
        self.give_up(core, number as usize, error);
    }

    fn alarm(&self) -> Option<Instant> {
        self.suspense_end.into_iter().chain(self.next_look).min()
    }
}
