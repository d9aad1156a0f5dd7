//! Starts an endpoint's collectives, and drives those that have to wait.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use slab::Slab;
use tautline_driver::contain;

use super::call::{Arguments, Memory, Placement};
use super::dropout::{DROPPED_OUT, Dropouts};
use super::give_up::{CallLog, Frame, Watch};
use super::mismatch::Reason;
use super::plan::{Plan, Step};
use super::reduction_call::{ReductionCall, Returned};
use super::table::CommTable;
use super::task::{Pause, Task};
use crate::courier::{Begun, Courier};
use crate::error::{Error, ErrorKind, Result, admit};
use crate::protocol::{Family, Heard, News, Protocol};
use crate::state::{CommId, Core, Lookup, Owner, ProcessId, RequestId, State};
use crate::wire::{Channel, Head, Refusal, Violation};
use crate::{Status, p2p};

/// A task that stays at one step from one check to the next has stalled.
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How much memory the idle tasks may keep, scratch included.
const IDLE_LIMIT_BYTES: usize = 32 << 20;

/// What this service keeps for each communicator.
#[derive(Default)]
struct Record {
    log: CallLog,
    /// Whether all members are on this host, once a call has needed to know.
    one_host: Option<bool>,
}

/// A task that could not finish in the call that started it.
struct Waiting {
    task: Box<Task>,
    request: RequestId,
    watch: Watch,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "a task leaves this list and returns to it in every call")]
pub(crate) struct Collectives {
    records: CommTable<Record>,
    dropouts: Dropouts,
    /// By task number.
    waiting: Slab<Waiting>,
    idle: Vec<Box<Task>>,
    idle_bytes: usize,
    reduction_calls: VecDeque<ReductionCall>,
    /// See [`Collectives::take_refused`].
    refused: Option<CommId>,
    /// When the earliest suspension of a task runs out.
    suspension_end: Option<Instant>,
    /// This stays set when the tasks end, so that few calls have to set it.
    next_stall_check: Option<Instant>,
}

/// Contains a panic in the destructor of a user's function, which must not unwind the endpoint's.
impl Drop for Collectives {
    fn drop(&mut self) {
        self.reduction_calls.drain(..).for_each(|call| _ = contain(|| drop(call)));
        self.waiting.drain().for_each(|task| _ = contain(|| drop(task)));
    }
}

impl Collectives {
    /// Plans a call and takes its turn. After an error the turn is not used up.
    ///
    /// The caller runs the task, and then hands it to [`Collectives::track`].
    #[inline(always)]
    pub fn prepare(
        &mut self,
        (core, courier): (&mut Core, &Courier),
        call: &mut Arguments,
        memory: Memory,
        algorithm: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<Box<Task>> {
        let mut task = match self.idle.pop() {
            Some(task) => {
                self.idle_bytes -= task.footprint_bytes();
                task
            }
            None => self.new_task(core, call)?,
        };
        let mut no_scratch = None;
        if !(task.has_plan_for(call, &memory) && core.contexts.sound(call.comm).is_some()) {
            match self.plan((core, courier), &mut task, (call, &memory), algorithm) {
                Ok(()) => {}
                // The call is valid, so the other ranks are making it too and must hear of this.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => no_scratch = Some(error),
                Err(error) => {
                    self.recycle(task);
                    return Err(error);
                }
            }
        }
        let log = &mut self.records.entry(call.comm).log;
        let turn = match &call.subset {
            Some(subset) => log.add_subset_call(subset),
            None => {
                let signature = call.kind.signature(call.root, call.reducer.as_ref());
                log.take_turn(core, call.comm, signature, task.lengths())
            }
        };
        task.bind(self.waiting.vacant_key(), call, &memory, turn);
        if let Some(error) = no_scratch {
            log.give_up(core, &mut task, error);
        } else if let Some(error) = log.known_failure(core, &task) {
            task.fail(core, error);
        }
        Ok(task)
    }

    /// Only non-blocking calls can pile up, so only they can be refused.
    #[cold]
    fn new_task(&self, core: &mut Core, call: &Arguments) -> Result<Box<Task>> {
        if !call.blocking {
            // A plan has at most a few steps for each rank, and a full table doubles.
            let steps = 8 * core.contexts.live(call.comm)?.members.len();
            let is_full = self.waiting.len() == self.waiting.capacity();
            let slots = if is_full { 2 * self.waiting.len() } else { 0 };
            admit(steps * size_of::<Step>() + slots * size_of::<Waiting>())?;
        }
        Ok(Task::new(call.comm))
    }

    #[inline(never)]
    fn plan(
        &mut self,
        (core, courier): (&mut Core, &Courier),
        task: &mut Task,
        (call, memory): (&Arguments, &Memory),
        algorithm: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<()> {
        core.contexts.live(call.comm)?.check_fixed_members()?;
        let context = &core.contexts[call.comm];
        let one_host = *self.records.entry(call.comm).one_host.get_or_insert_with(|| {
            let here = courier.driver.address().host();
            let peers = context.members.iter().filter_map(|&member| core.processes[member].peer);
            peers.filter_map(|peer| courier.driver.peer_address(peer)).all(|it| it.host() == here)
        });
        let (rank, size) = (context.rank as usize, context.members.len());
        task.plan(call, (memory, Placement { rank, size, one_host }), algorithm)
    }

    /// Takes a task after its first run. Only a task that has not succeeded yet gets a request.
    #[inline(always)]
    pub fn track(
        &mut self,
        (core, courier): (&mut Core, &Courier),
        task: Box<Task>,
        paused: Result<Pause>,
    ) -> Begun {
        if matches!(paused, Ok(Pause::Ended)) && !task.has_failed() {
            self.recycle(task);
            return Begun::Ended(Status::default());
        }
        Begun::Open(self.open_request((core, courier), task, paused))
    }

    #[inline(never)]
    fn open_request(
        &mut self,
        (core, courier): (&mut Core, &Courier),
        task: Box<Task>,
        paused: Result<Pause>,
    ) -> RequestId {
        let state = State::Task(Family::Collective, self.waiting.vacant_key() as u32);
        let request = core.open_request(task.comm(), Owner::Caller, state);
        let number = self.waiting.insert(Waiting { task, request, watch: Watch::default() });
        self.arm_stall_check(core, courier);
        self.on_paused(core, number, paused);
        request
    }

    #[inline(always)]
    fn recycle(&mut self, mut task: Box<Task>) {
        if let Some(function) = task.release_function() {
            self.reduction_calls.push_back(ReductionCall::dropping(function));
        }
        if self.idle_bytes + task.footprint_bytes() <= IDLE_LIMIT_BYTES {
            self.idle_bytes += task.footprint_bytes();
            self.idle.push(task);
        }
    }

    #[inline(never)]
    fn resume(&mut self, core: &mut Core, courier: &mut Courier, number: usize) {
        let paused = self.waiting[number].task.run(&mut (&mut *core, courier));
        self.on_paused(core, number, paused);
    }

    #[inline]
    fn on_paused(&mut self, core: &mut Core, number: usize, paused: Result<Pause>) {
        match paused {
            Ok(Pause::Waiting) => {}
            Ok(Pause::Reducing) => {
                self.reduction_calls.push_back(self.waiting[number].task.reduction_call());
            }
            Ok(Pause::Ended) => {
                let Waiting { mut task, request, .. } = self.waiting.remove(number);
                let error = task.take_error().map(|error| self.on_failed(core, &task, error));
                core.requests.finish(request, error.map_or(Ok(Status::default()), Err));
                self.recycle(task);
            }
            Err(error) => self.give_up(core, number, error),
        }
    }

    /// Cleans up after a task that has failed, and returns the error for its caller.
    #[cold]
    fn on_failed(&mut self, core: &mut Core, task: &Task, error: Error) -> Error {
        let log = &self.records.entry(task.comm()).log;
        let all_later_fail = log.given_up().is_some_and(|it| it.sequence <= log.next_sequence());
        if all_later_fail && self.waiting.is_empty() {
            // Nothing will receive these messages, and they would hold their senders' eager budget.
            p2p::purge(core, task.comm(), &[Channel::Library], Refusal::Withdrawn);
        }
        // The caller may evict a rank that the error names, so it names only a failed one.
        let error =
            if error.kind() == ErrorKind::RankFailed { error } else { error.without_rank() };
        error.without_delivery().during(task.kind().name())
    }

    #[cold]
    fn give_up(&mut self, core: &mut Core, number: usize, error: Error) {
        let task = &mut self.waiting[number].task;
        self.records.entry(task.comm()).log.give_up(core, task, error);
    }

    /// Makes sure that a stall check is due, after a task has begun or moved.
    #[inline]
    fn arm_stall_check(&mut self, core: &mut Core, courier: &Courier) {
        if self.next_stall_check.is_none() {
            self.next_stall_check = Some(courier.driver.now() + STALL_CHECK_INTERVAL);
            core.schedule(Family::Collective);
        }
    }

    /// Checks only the oldest task of each communicator, since the tags of later ones cover its
    /// call. Once all of those have shown their calls, no check is due until a task moves.
    fn check_stalls(&mut self, core: &mut Core, now: Instant) {
        let mut oldest = BTreeMap::new();
        for (number, Waiting { task, .. }) in &self.waiting {
            let Some(turn) = task.turn() else { continue };
            let entry = oldest.entry(task.comm().index()).or_insert((turn.sequence, number));
            *entry = (turn.sequence, number).min(*entry);
        }
        self.next_stall_check = None;
        for (_, number) in oldest.into_values() {
            let Waiting { task, watch, .. } = &mut self.waiting[number];
            watch.check_stall(core, task);
            if !watch.has_shown_call() {
                self.next_stall_check = Some(now + STALL_CHECK_INTERVAL);
            }
        }
    }

    /// The sequence and task numbers of a communicator's open collectives of all members.
    fn open_calls(&self, comm: CommId) -> impl Iterator<Item = (u64, usize)> {
        let tasks = self.waiting.iter().filter(move |(_, it)| it.task.comm() == comm);
        tasks.filter_map(|(number, it)| Some((it.task.turn()?.sequence, number)))
    }

    fn find(&self, comm: CommId, sequence: u64) -> Option<usize> {
        self.open_calls(comm).find(|&(open, _)| open == sequence).map(|(_, number)| number)
    }

    #[inline]
    pub fn has_reduction_call(&self) -> bool {
        !self.reduction_calls.is_empty()
    }

    /// The caller runs this with the engine released, and reports to the next method.
    pub fn take_reduction_call(&mut self) -> Option<ReductionCall> {
        self.reduction_calls.pop_front()
    }

    pub fn on_reduction_returned(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        returned: Returned,
    ) {
        let (Returned::Combined(number) | Returned::Panicked(number)) = returned else { return };
        self.waiting[number].task.on_reduced();
        if let Returned::Panicked(_) = returned {
            let error = Error::new(ErrorKind::Local, "the reduction's function panicked");
            self.give_up(core, number, error);
        }
        self.resume(core, courier, number);
        self.arm_stall_check(core, courier);
    }

    /// Uses up the turn of a collective that this rank has refused.
    #[cold]
    pub fn skip_turn(&mut self, core: &mut Core, comm: CommId) {
        if has_collectives(core, comm) {
            self.records.entry(comm).log.skip_turn(core, comm);
        }
    }

    /// Gives up a collective that cannot begin here, although the other ranks may be in it.
    #[cold]
    pub fn give_up_next(&mut self, core: &mut Core, comm: CommId) {
        self.fail_later_calls(core, comm, Reason::GaveUp);
    }

    /// Fails all later collectives, because the result of the latest shows that the calls differ.
    #[cold]
    pub fn report_mismatch(&mut self, core: &mut Core, comm: CommId) {
        self.fail_later_calls(core, comm, Reason::Mismatch);
    }

    fn fail_later_calls(&mut self, core: &mut Core, comm: CommId, reason: Reason) {
        if has_collectives(core, comm) {
            let log = &mut self.records.entry(comm).log;
            log.fail_from(core, comm, log.next_sequence(), reason);
        }
    }

    /// Notes a non-blocking collective that was refused without using up its turn.
    pub fn note_refused(&mut self, comm: CommId) {
        self.refused = Some(comm);
    }

    /// The communicator of the latest such refusal. A shared endpoint then skips the turn, because
    /// its caller hears too late to repeat the call.
    pub fn take_refused(&mut self) -> Option<CommId> {
        self.refused.take()
    }

    /// Allocates a new communicator's record now, while the admission of the communicator holds.
    pub fn on_created(&mut self, comm: CommId) {
        self.records.entry(comm);
    }

    /// The user is about to free a communicator.
    pub fn on_freed(&mut self, core: &mut Core, comm: CommId) {
        self.records.entry(comm).log.on_freed(core, comm);
    }

    pub fn dropouts(&mut self) -> &mut Dropouts {
        &mut self.dropouts
    }

    /// How many turns this rank has taken on a communicator.
    pub fn next_sequence(&self, comm: CommId) -> u64 {
        self.records.get(comm).map_or(0, |record| record.log.next_sequence())
    }

    /// The sequence number of the oldest open collective of all members.
    pub fn oldest_open(&self, comm: CommId) -> Option<u64> {
        self.open_calls(comm).map(|(sequence, _)| sequence).min()
    }

    /// The sequence number of the earliest collective that was given up, and a rank that did so.
    pub fn given_up_at(&self, comm: CommId) -> Option<(u64, u32)> {
        self.records.get(comm)?.log.given_up().map(|it| (it.sequence, it.rank))
    }

    /// The latest collective among a subset: the sequence number that was next, its tag, its ranks.
    pub fn last_subset(&self, comm: CommId) -> Option<(u64, u64, &[u32])> {
        self.records.get(comm)?.log.last_subset()
    }

    /// Leaks the open tasks, because a stopped peer may still write to their scratch.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.waiting));
    }
}

fn has_collectives(core: &mut Core, comm: CommId) -> bool {
    core.contexts.live(comm).is_ok_and(|context| context.redirect.is_none())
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
            return self.dropouts.on_frame(core, from, head, payload);
        }
        let frame = Frame::parse(head, payload)?;
        let comm = match core.contexts.look_up(head.subject) {
            Lookup::Known(comm) => comm,
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Freed => {
                if let Frame::Shown(shown) = frame {
                    let answer = Frame::Passed { sequence: shown.sequence, is_freed: true };
                    answer.send(core, from, head.subject);
                }
                return Ok(Heard::Handled);
            }
        };
        let open = self.find(comm, head.argument).map(|number| &mut self.waiting[number]);
        let log = &mut self.records.entry(comm).log;
        match frame {
            Frame::Passed { is_freed, .. } => {
                if let Some(Waiting { task, watch, .. }) = open {
                    log.on_passed(core, (task, watch), from, is_freed);
                }
            }
            _ if core.contexts[comm].members.get(head.source as usize) != Some(&from) => {
                return Err("it spoke of a collective in another rank's name");
            }
            Frame::Shown(shown) => log.on_shown(core, comm, shown, open.map(|it| &*it.task)),
            Frame::GivenUp(given_up) => log.on_given_up(core, given_up),
        }
        Ok(Heard::Handled)
    }

    #[inline]
    fn on_part_ended(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        transfer: u32,
        outcome: Result<Status>,
    ) {
        let number = Task::number_of(transfer);
        let task = &mut self.waiting[number].task;
        if let Err(error) = task.on_transfer_ended(transfer, outcome) {
            let log = &mut self.records.entry(task.comm()).log;
            log.on_transfer_failed(core, task, courier.driver.now(), error);
        }
        self.resume(core, courier, number);
        self.arm_stall_check(core, courier);
    }

    fn on_news(&mut self, core: &mut Core, _: &mut Courier, news: News) {
        match news {
            News::MemberFailed(_) | News::Revoked(_) if !self.waiting.is_empty() => {
                core.schedule(Family::Collective);
            }
            News::Alarm(now) if self.alarm().is_some_and(|at| at <= now) => {
                core.schedule(Family::Collective);
            }
            News::Destroyed(comm) => {
                self.records.remove(comm);
                self.dropouts.on_destroyed(comm);
            }
            _ => {}
        }
    }

    /// Fails the tasks that must fail by now, and checks for stalls.
    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        let now = courier.driver.now();
        for number in 0..self.waiting.capacity() {
            let Some(Waiting { task, watch, .. }) = self.waiting.get_mut(number) else { continue };
            self.records.entry(task.comm()).log.review(core, (task, watch), now);
            self.resume(core, courier, number);
        }
        let suspensions = self.waiting.iter().filter_map(|(_, it)| it.task.suspended_until());
        self.suspension_end = suspensions.min();
        if self.next_stall_check.is_some_and(|at| at <= now) {
            self.check_stalls(core, now);
        }
    }

    fn cancel(&mut self, core: &mut Core, number: u32) {
        // Only its deadline cancels a blocking call.
        let error = if self.waiting[number as usize].task.is_blocking() {
            Error::timed_out()
        } else {
            Error::new(ErrorKind::Abandoned, "this rank gave it up")
        };
        self.give_up(core, number as usize, error);
    }

    fn alarm(&self) -> Option<Instant> {
        self.suspension_end.into_iter().chain(self.next_stall_check).min()
    }
}
