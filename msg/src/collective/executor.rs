//! An endpoint's collectives under way, and what makes them fail.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use slab::Slab;

use super::reduction::{Function, Reducer};
use super::task::{Pause, Task};
use crate::buffer::{Dst, Src};
use crate::communicator::{DROPPED_OUT, Lineage, on_dropped_out};
use crate::courier::{Begun, Courier};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Family, Heard, News, Protocol, Protocols};
use crate::state::{CommId, Core, Lookup, Note, Owner, ProcessId, State};
use crate::wire::{Head, Violation};
use crate::{Cause, Status};

const GIVEN_UP: u8 = 32;

/// How much the tasks that are kept for later may take, scratch included.
const IDLE_LIMIT_BYTES: usize = 32 << 20;

/// A peer that drops a message has mostly heard of a death first. This is how long that news may
/// take to get here, before the peer is taken to have skipped the collective.
const SUSPENSE: Duration = Duration::from_secs(5);

/// What each communicator remembers of its collectives.
#[derive(Default)]
pub(crate) struct Record {
    pub next_sequence: u64,
    pub lineage: Lineage,
    pub(super) one_host: Option<bool>,
    /// The earliest one that some rank has given up, and that rank.
    given_up: Option<(u64, u32)>,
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
    alarm: Option<Instant>,
}

impl Collectives {
    /// A task to fill in, for [`Collectives::start`] or [`Collectives::recycle`].
    #[inline(always)]
    pub(super) fn blank(&mut self, comm: CommId) -> Box<Task> {
        let Some(mut task) = self.idle.pop() else { return Task::new(comm) };
        self.idle_bytes -= task.footprint_bytes();
        task.comm = comm;
        task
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
        collectives.running.insert(task);
        match sprinted {
            Ok(()) => collectives.paused(core, number, pause),
            Err(error) => collectives.give_up(core, number, error),
        }
        Begun::Open(request)
    }

    pub fn chore_done(&mut self, core: &mut Core, courier: &mut Courier, done: ChoreDone) {
        let Some(number) = done.task else { return };
        self.running[number].reducing = false;
        if done.panicked {
            let error = Error::new(ErrorKind::Local, "the reduction's function panicked");
            self.give_up(core, number, error);
        }
        self.resume(core, courier, number);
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
                    Some(error) => Err(error.without_delivery().during(task.operation)),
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
        task.fail(core, error);
        core.schedule(Family::Collective);
        let context = &mut core.contexts[task.comm];
        let first = if task.among.is_some() { context.collectives.next_sequence } else { task.tag };
        if context.collectives.note_given_up(first, context.rank) {
            let (source, subject) = (context.rank, task.comm.context());
            let head = Head { kind: GIVEN_UP, source, subject, argument: first, ..Head::zeroed() };
            let me = core.processes.me;
            for &member in context.members.iter().filter(|&&member| member != me) {
                core.processes.note(member, Note::new(head));
            }
        }
    }
}

impl Record {
    /// `true` if that is news.
    fn note_given_up(&mut self, first: u64, rank: u32) -> bool {
        let news = self.given_up.is_none_or(|(known, _)| first < known);
        if news {
            self.given_up = Some((first, rank));
        }
        news
    }
}

/// Why a task cannot be sure to end well, by what all members know or soon will.
#[inline]
fn trouble(core: &Core, task: &Task) -> Option<Error> {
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
    let (first, rank) = context.collectives.given_up?;
    let why = "it gave up a collective, so this communicator can run no more of them";
    (task.among.is_some() || task.tag >= first)
        .then(|| Error::new(ErrorKind::Abandoned, why).with_rank(rank as usize))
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
        if head.kind != GIVEN_UP {
            return Err("it sent a frame with an unknown Kind");
        }
        let context = match core.contexts.look_up(head.subject) {
            Lookup::Known(comm) => &mut core.contexts[comm],
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Freed => return Ok(Heard::Handled),
        };
        if context.members.get(head.source as usize) != Some(&from) {
            return Err("it gave up a collective in another rank's name");
        }
        context.collectives.note_given_up(head.argument, head.source);
        core.schedule(Family::Collective);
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
    }

    fn on_news(&mut self, core: &mut Core, _: &mut Courier, news: News) {
        if matches!(news, News::MemberFailed(_) | News::Revoked(_) | News::Alarm(_))
            && !self.running.is_empty()
        {
            core.schedule(Family::Collective);
        }
    }

    /// Looks which tasks must now fail. Nothing else is ever scheduled.
    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        let now = courier.driver.now();
        for number in self.running.iter().map(|(number, _)| number).collect::<Vec<_>>() {
            let task = &mut self.running[number];
            if let Some(error) = trouble(core, task) {
                task.fail(core, error);
            } else if let Some((_, error)) = task.suspense.take_if(|(until, _)| *until <= now) {
                self.give_up(core, number, error);
            }
            self.resume(core, courier, number);
        }
        let suspenses = self.running.iter().filter_map(|(_, task)| task.suspense.as_ref());
        self.alarm = suspenses.map(|(until, _)| *until).min();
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
        self.alarm
    }
}
