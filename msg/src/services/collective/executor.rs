//! An endpoint's collectives under way, and what makes them fail.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_driver::contain;
use tautline_driver::internal::heap::{self, Exhausted, Table};

use super::accord::{Calls, Claim, Kind, Reason, disagreement};
use super::plan::Step;
use super::reduction::{Function, Reducer};
use super::task::{Pause, Task};
use crate::buffer::{Dst, Src};
use crate::courier::{Begun, Courier};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::protocol::{Family, Heard, News, Protocol, Protocols};
use crate::services::communicator::{DROPPED_OUT, Lineage, on_dropped_out};
use crate::state::{CommId, Context, Core, Lookup, Note, Owner, ProcessId, State};
use crate::wire::{Channel, Head, Refusal, Violation, split};
use crate::{Cause, Status, p2p};

const GIVEN_UP: u8 = 32;
const SHOWN: u8 = 34;
/// Answers a shown call that is over here and too old to compare, or that will never be made.
const PASSED: u8 = 35;

/// A task that is at the same step after this long shows its call to those that it waits for.
const STALL: Duration = Duration::from_millis(500);

/// How much the tasks that are kept for later may take, scratch included.
const IDLE_LIMIT_BYTES: usize = 32 << 20;

/// A peer that drops a message has mostly heard of a death first. This is how long that news may
/// take to get here, before the peer is taken to have skipped the collective.
const SUSPENSE: Duration = Duration::from_secs(5);

/// A peer may leave, or free the communicator, because its collective has failed. This is how long
/// the news of that failure may take to get here, before the peer is blamed for not taking part.
const DEPARTURE_GRACE: Duration = Duration::from_millis(250);

/// Whether a frame of this kind only fails or checks a collective, which its sender's departure
/// fails anyway.
pub(crate) fn is_implied_by_departure(kind: u8) -> bool {
    matches!(kind, GIVEN_UP | SHOWN | PASSED)
}

/// What each communicator remembers of its collectives.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) calls: Calls,
    pub lineage: Lineage,
    pub(crate) one_host: Option<bool>,
    given_up: Option<GivenUp>,
    /// The number of the call after the latest that this rank has refused.
    after_refusal: Option<u64>,
    /// The latest collective among a subset: the sequence number that was next, its tag, its ranks.
    pub last_subset: Option<(u64, u64, Box<[u32]>)>,
}

/// The earliest collective that some rank has given up.
#[derive(Clone, Copy)]
struct GivenUp {
    sequence: u64,
    rank: u32,
    reason: Reason,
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
        let outcome = contain(move || {
            if let Some((_, left, mut right)) = work {
                function(left.bytes(), right.bytes_mut());
            }
        });
        ChoreDone { task: work.map(|(task, ..)| task), panicked: outcome.is_none() }
    }
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "tasks move between the two lists on every call")]
pub(crate) struct Collectives {
    running: Slab<Box<Task>>,
    idle: Vec<Box<Task>>,
    idle_bytes: usize,
    pub chores: VecDeque<Chore>,
    /// The communicator of a non-blocking one that was refused without using up its turn, for the
    /// pump to take.
    pub refused: Option<CommId>,
    /// The end of the earliest suspense.
    suspense_end: Option<Instant>,
    /// When to look for tasks that have stalled. It outlasts them, so that few calls set it.
    next_look: Option<Instant>,
}

/// A reduction's destructor is the caller's code, and must not unwind through the endpoint's end.
impl Drop for Collectives {
    fn drop(&mut self) {
        self.chores.drain(..).for_each(|chore| _ = contain(|| drop(chore)));
        self.running.drain().for_each(|task| _ = contain(|| drop(task)));
    }
}

impl Collectives {
    /// Forgets the tasks under way, so that scratch which a stopped peer may write is never freed.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.running));
    }

    /// A task to fill in, for [`Collectives::start`] or [`Collectives::recycle`].
    #[inline(always)]
    pub(crate) fn blank(&mut self, comm: CommId, size: usize) -> Result<Box<Task>> {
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
    pub(crate) fn recycle(&mut self, mut task: Box<Task>) {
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
    pub(crate) fn start(engine: &mut Engine, mut task: Box<Task>) -> Begun {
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
    pub(crate) fn start_failed(engine: &mut Engine, task: Box<Task>, error: Error) -> Begun {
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
                    Some(error) => Err(self.explain(core, &task, error)),
                };
                core.requests.finish(task.request.take().expect("it has had to wait"), outcome);
                self.recycle(task);
            }
        }
    }

    /// The error for the caller of a task that has ended. It names a rank only if that is gone,
    /// since a caller may evict it.
    #[cold]
    fn explain(&self, core: &mut Core, task: &Task, error: Error) -> Error {
        let record = &core.contexts[task.comm].collectives;
        let is_over = record.given_up.is_some_and(|it| it.sequence <= record.next_sequence());
        if is_over && self.running.is_empty() {
            // Nothing will receive these, and they would hold their senders' eager budget.
            p2p::purge(core, task.comm, &[Channel::Library], Refusal::Withdrawn);
        }
        let error =
            if error.kind() == ErrorKind::RankFailed { error } else { error.without_rank() };
        error.without_delivery().during(task.kind.name())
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
        let patience = match error.kind() {
            ErrorKind::Abandoned => SUSPENSE,
            // Of two ranks, there is nobody else to blame.
            _ if has_left(&error) && core.contexts[task.comm].members.len() > 2 => DEPARTURE_GRACE,
            _ => return self.blame(core, number, error),
        };
        task.suspend(now + patience, error);
        core.schedule(Family::Collective);
    }

    /// Fails a task with the error of one of its parts, and sees that the other ranks hear of it.
    #[cold]
    fn blame(&mut self, core: &mut Core, number: usize, error: Error) {
        let task = &mut self.running[number];
        if let Some(rank) = error.rank().filter(|_| has_left(&error)) {
            core.news.push_back(News::Missed(core.contexts[task.comm].members[rank]));
        }
        match error.kind() {
            ErrorKind::RankFailed | ErrorKind::Revoked => task.fail(core, error),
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
        let reason = if is_mismatch { Reason::Mismatch } else { Reason::GaveUp };
        task.fail(core, error);
        let next = core.contexts[task.comm].collectives.next_sequence();
        fail_from(core, task.comm, if task.among.is_some() { next } else { task.sequence }, reason);
    }

    /// The number of the task of a call that is under way.
    fn find(&self, comm: CommId, sequence: u64) -> Option<usize> {
        let is_it = |it: &Task| it.comm == comm && it.among.is_none() && it.sequence == sequence;
        self.running.iter().find(|(_, task)| is_it(task)).map(|(number, _)| number)
    }

    /// Compares a member's call with this rank's own.
    fn on_claim(&mut self, core: &mut Core, comm: CommId, from: ProcessId, claim: Claim) {
        let (context, sequence) = (&mut core.contexts[comm], claim.sequence);
        if !is_sound_at(context, sequence) {
            return;
        }
        let calls = &mut context.collectives.calls;
        if sequence >= calls.next_sequence() {
            return match context.freed {
                true => tell_passed(core, from, (comm.context(), sequence), true),
                false => calls.keep(claim),
            };
        }
        let open = || self.find(comm, sequence).map(|number| self.running[number].digest);
        match calls.digest(sequence).or_else(open).map(|own| claim.refuted_by(own)) {
            Some(Some(reason)) => fail_from(core, comm, sequence, reason),
            Some(None) => {}
            None => tell_passed(core, from, (comm.context(), sequence), false),
        }
    }

    /// A member will match nothing more of a call. All that it did for it has come before this.
    fn on_passed(&mut self, core: &mut Core, comm: CommId, from: ProcessId, head: Head) {
        let Some(number) = self.find(comm, head.argument) else { return };
        let task = &mut self.running[number];
        if task.doom.is_some() || !task.awaits_match_by(core, from) {
            return;
        }
        match trouble(core, task) {
            None if head.detail != 0 => task.is_deserted = true,
            known => self.blame(core, number, known.unwrap_or_else(disagreement)),
        }
        core.schedule(Family::Collective);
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
            let (rank, digest) = (core.contexts[comm].rank, task.digest);
            let note = show(comm, Claim { rank, sequence, digest, is_refusal: false });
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

fn has_left(error: &Error) -> bool {
    matches!(error.cause(), Some(Cause::Departed | Cause::Vanished))
}

fn show(comm: CommId, Claim { rank, sequence, digest, is_refusal }: Claim) -> Note {
    let (source, subject) = (rank, comm.context());
    let head = Head { kind: SHOWN, source, subject, argument: sequence, ..Head::zeroed() };
    Note::with_payload(head.with_detail(is_refusal.into()), &digest.to_le_bytes())
}

fn tell_passed(core: &mut Core, to: ProcessId, (subject, argument): (u64, u64), is_freed: bool) {
    let head = Head { kind: PASSED, subject, argument, ..Head::zeroed() };
    core.processes.note(to, Note::new(head.with_detail(is_freed.into())));
}

fn tell_all(core: &mut Core, comm: CommId, note: impl Fn() -> Note) {
    let me = core.processes.me;
    for &member in core.contexts[comm].members.iter().filter(|&&member| member != me) {
        core.processes.note(member, note());
    }
}

/// Whether nothing is known to fail this call. After a failure, ranks have good reason to make
/// different calls.
fn is_sound_at(context: &Context, sequence: u64) -> bool {
    let is_given_up = context.collectives.given_up.is_some_and(|it| it.sequence <= sequence);
    !context.revoked && context.failed.is_empty() && !is_given_up
}

/// Compares the call that has just been made with what members had shown of it before.
#[cold]
pub(crate) fn judge_kept_claims(core: &mut Core, comm: CommId) {
    let context = &mut core.contexts[comm];
    let sequence = context.collectives.next_sequence() - 1;
    if let Some(reason) = context.collectives.calls.judge_kept()
        && is_sound_at(context, sequence)
    {
        fail_from(core, comm, sequence, reason);
    }
}

/// Tells the members that wait for this rank in a call that it will now never make.
pub(crate) fn on_freed(core: &mut Core, comm: CommId) {
    for claim in core.contexts[comm].collectives.calls.take_kept() {
        if is_sound_at(&core.contexts[comm], claim.sequence) {
            let member = core.contexts[comm].members[claim.rank as usize];
            tell_passed(core, member, (comm.context(), claim.sequence), true);
        }
    }
}

/// Gives up a collective that cannot begin here, although the other ranks may be in it.
#[cold]
pub(crate) fn forgo(engine: &mut Engine, comm: CommId) {
    if let Ok(context) = engine.core.contexts.live(comm)
        && context.check_fixed_members().is_ok()
    {
        let sequence = context.collectives.next_sequence();
        fail_from(&mut engine.core, comm, sequence, Reason::GaveUp);
        engine.after_call();
    }
}

/// Uses up the turn of a collective that this rank has refused, so that its next one cannot stand
/// in for it. If all members refuse it, later ones work. Otherwise they fail from this one on.
#[cold]
pub(crate) fn skip_turn(engine: &mut Engine, comm: CommId) {
    let core = &mut engine.core;
    let Some(context) = core.contexts.live(comm).ok().filter(|it| it.redirect.is_none()) else {
        return;
    };
    let (sequence, digest, _) = context.collectives.calls.add(Kind::Refused.signature(0, None), 0);
    // Only the first of a run is shown, or frames would pile up. A member that has made one of the
    // others finds out when it stalls, or in its next call.
    let follows_one = context.collectives.after_refusal.replace(sequence + 1) == Some(sequence);
    let claim = Claim { rank: context.rank, sequence, digest, is_refusal: true };
    if is_sound_at(context, sequence) && !follows_one {
        tell_all(core, comm, || show(comm, claim));
    }
    judge_kept_claims(core, comm);
    engine.after_call();
}

/// Fails all later collectives, because the latest has shown that the ranks' calls differ.
pub(crate) fn disagree(core: &mut Core, comm: CommId) {
    let next = core.contexts[comm].collectives.next_sequence();
    fail_from(core, comm, next, Reason::Mismatch);
}

/// Fails a communicator's collectives from this one on, at every rank.
#[cold]
fn fail_from(core: &mut Core, comm: CommId, sequence: u64, reason: Reason) {
    core.schedule(Family::Collective);
    let context = &mut core.contexts[comm];
    let (source, subject) = (context.rank, comm.context());
    if context.collectives.note_given_up(GivenUp { sequence, rank: source, reason }) {
        let head = Head { kind: GIVEN_UP, source, subject, argument: sequence, ..Head::zeroed() };
        tell_all(core, comm, || Note::new(head.with_detail(reason as u8)));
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
    let GivenUp { sequence, rank, reason } = context.collectives.given_up?;
    let abandoned = |what: &str| {
        Error::new(ErrorKind::Abandoned, format!("{what}, so this communicator can run no more"))
    };
    (task.among.is_some() || task.sequence >= sequence).then(|| match reason {
        Reason::Mismatch => disagreement(),
        Reason::Refused => abandoned("a rank has refused a collective that another has entered"),
        Reason::GaveUp => abandoned(&format!(
            "rank {rank} has given a collective up, perhaps after waiting for another"
        )),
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
            GIVEN_UP | PASSED => 0,
            SHOWN => split(payload)?.0,
            _ => return Err("it sent a frame with an unknown Kind"),
        };
        let (rank, sequence) = (head.source, head.argument);
        let comm = match core.contexts.look_up(head.subject) {
            Lookup::Known(comm) => comm,
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Freed => {
                if head.kind == SHOWN {
                    tell_passed(core, from, (head.subject, sequence), true);
                }
                return Ok(Heard::Handled);
            }
        };
        let context = &mut core.contexts[comm];
        match head.kind {
            PASSED => self.on_passed(core, comm, from, head),
            _ if context.members.get(rank as usize) != Some(&from) => {
                return Err("it spoke of a collective in another rank's name");
            }
            SHOWN => {
                let claim = Claim { rank, sequence, digest, is_refusal: head.detail != 0 };
                self.on_claim(core, comm, from, claim);
            }
            _ => {
                let reasons = [Reason::GaveUp, Reason::Mismatch, Reason::Refused];
                let reason = reasons.get(usize::from(head.detail));
                let &reason = reason.ok_or("it gave a collective up for an unknown reason")?;
                context.collectives.note_given_up(GivenUp { sequence, rank, reason });
                core.schedule(Family::Collective);
            }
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
            } else if std::mem::take(&mut task.is_deserted) {
                let error = Error::new(ErrorKind::Abandoned, "a member has freed the communicator");
                task.suspend(now + DEPARTURE_GRACE, error);
            } else if let Some((_, error)) = task.suspense.take_if(|(until, _)| *until <= now) {
                // A member that found the calls to differ at a later one has had reason to leave.
                let known = core.contexts[task.comm].collectives.given_up;
                let calls_differ = known.is_some_and(|it| it.reason == Reason::Mismatch);
                self.blame(core, number, if calls_differ { disagreement() } else { error });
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
