//! Starts an endpoint's collectives, and drives those that have to wait.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use tautline_core::{
    Channel, CommId, Communicator, Dispatch, Error, ErrorKind, FrameContext, FrameHeader, Issued,
    Lookup, ProcessId, RequestId, Result, Service, ServiceContext, ServiceEvent, ServiceId, Status,
    Task as TaskId, Violation, admit,
};
use tautline_driver::contain;

use super::call::{Arguments, Memory};
use super::give_up::{CallLog, Frame, check_stall};
use super::mismatch::Reason;
use super::plan::Step;
use super::reduction::Reducer;
use super::reduction_call::{ReductionCall, Returned};
use super::table::CommTable;
use super::task::{Pause, SERVICE, Task};

/// A task that stays at one step from one check to the next has stalled.
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How much memory the idle tasks may keep, scratch included.
const IDLE_LIMIT_BYTES: usize = 32 << 20;

/// A task that could not finish in the call that started it.
struct Waiting {
    task: Box<Task>,
    request: RequestId,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "a task leaves this list and returns to it in every call")]
pub(crate) struct Collectives {
    logs: CommTable<CallLog>,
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
    /// Plans a call, takes its turn and starts it. After an error the turn is not used up.
    ///
    /// `call` is only borrowed, so that the caller drops a refused call's function, which is user
    /// code, after releasing the engine.
    #[inline(always)]
    pub fn start(
        &mut self,
        cx: &mut ServiceContext,
        call: &mut Arguments,
        memory: Memory,
    ) -> Result<Issued> {
        let mut task = match self.idle.pop() {
            Some(task) => {
                self.idle_bytes -= task.footprint_bytes();
                task
            }
            None => self.new_task(cx, call)?,
        };
        let mut no_scratch = None;
        let has_plan = call.plan_key(&memory).is_some_and(|key| task.has_plan_for(key));
        if !(has_plan && cx.comms().is_plain(call.comm)) {
            match self.plan(cx, &mut task, call, &memory) {
                Ok(()) => {}
                // The call is valid, so the other ranks are making it too and must hear of this.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => no_scratch = Some(error),
                Err(error) => {
                    self.recycle(task);
                    return Err(error);
                }
            }
        }
        let log = self.logs.entry(call.comm);
        let turn = match &call.subset {
            Some(subset) => log.add_subset_call(subset),
            None => log.take_turn(cx, call.comm, task.plan()),
        };
        task.bind(self.waiting.vacant_key(), call, &memory, turn);
        if let Some(error) = no_scratch {
            log.give_up(cx, &mut task, error);
        } else if let Some(error) = log.known_failure(cx, &task) {
            task.fail(cx, error);
        }
        Ok(self.launch(cx, task))
    }

    /// Only non-blocking calls can pile up, so only they can be refused.
    #[cold]
    fn new_task(&self, cx: &FrameContext, call: &Arguments) -> Result<Box<Task>> {
        if !call.blocking {
            // A plan has at most a few steps for each rank, and a full table doubles.
            let steps = 8 * cx.comms().live(call.comm)?.members().len();
            let is_full = self.waiting.len() == self.waiting.capacity();
            let slots = if is_full { 2 * self.waiting.len() } else { 0 };
            admit(steps * size_of::<Step>() + slots * size_of::<Waiting>())?;
        }
        Ok(Task::new(call.comm))
    }

    #[inline(never)]
    fn plan(
        &mut self,
        cx: &mut ServiceContext,
        task: &mut Task,
        call: &Arguments,
        memory: &Memory,
    ) -> Result<()> {
        let context = cx.comms().live(call.comm)?;
        check_fixed_members(context)?;
        let one_host = self.logs.entry(call.comm).is_on_one_host(|| {
            let here = cx.driver().address().host();
            let peers =
                context.members().iter().filter_map(|&member| cx.peers().driver_peer(member));
            peers.filter_map(|peer| cx.driver().peer_address(peer)).all(|it| it.host() == here)
        });
        task.prepare(call, memory, call.shape(memory, context, one_host)?)
    }

    /// Runs a task for the first time. It gets a request only if it does not succeed at once.
    #[inline(never)]
    fn launch(&mut self, cx: &mut ServiceContext, mut task: Box<Task>) -> Issued {
        let paused = task.run(cx, task.is_blocking());
        if matches!(paused, Ok(Pause::Ended)) && !task.has_failed() {
            self.recycle(task);
            return Issued::Done(Status::default());
        }
        Issued::Pending(self.open_request(cx, task, paused))
    }

    #[inline(never)]
    fn open_request(
        &mut self,
        cx: &mut ServiceContext,
        mut task: Box<Task>,
        paused: Result<Pause>,
    ) -> RequestId {
        let request = cx.open_request(task.comm(), SERVICE.task(self.waiting.vacant_key() as u32));
        task.reset_watch();
        let number = self.waiting.insert(Waiting { task, request });
        self.arm_stall_check(cx);
        self.on_paused(cx, number, paused);
        request
    }

    #[inline(always)]
    fn recycle(&mut self, mut task: Box<Task>) {
        if let Some(Reducer::Custom(custom)) = task.take_reducer()
            && let Some(function) = Arc::into_inner(custom.function)
        {
            self.reduction_calls.push_back(ReductionCall::Drop(function));
        }
        if self.idle_bytes + task.footprint_bytes() <= IDLE_LIMIT_BYTES {
            self.idle_bytes += task.footprint_bytes();
            self.idle.push(task);
        }
    }

    #[inline(never)]
    fn resume(&mut self, cx: &mut ServiceContext, number: usize) {
        let paused = self.waiting[number].task.run(cx, false);
        self.on_paused(cx, number, paused);
    }

    #[inline]
    fn on_paused(&mut self, cx: &mut FrameContext, number: usize, paused: Result<Pause>) {
        match paused {
            Ok(Pause::Waiting) => {}
            Ok(Pause::Reducing) => {
                self.reduction_calls.push_back(self.waiting[number].task.reduction_call());
            }
            Ok(Pause::Ended) => {
                let Waiting { mut task, request } = self.waiting.remove(number);
                let outcome = match task.take_error() {
                    Some(error) => Err(self.on_failed(cx, &task, error)),
                    None => Ok(Status::default()),
                };
                cx.finish(request, outcome);
                self.recycle(task);
            }
            Err(error) => self.give_up(cx, number, error),
        }
    }

    /// Cleans up after a task that has failed, and returns the error for its caller.
    #[cold]
    fn on_failed(&mut self, cx: &mut FrameContext, task: &Task, error: Error) -> Error {
        if self.logs.entry(task.comm()).fails_all_later() && self.waiting.is_empty() {
            // Nothing will receive these messages, and they would hold their senders' eager budget.
            cx.discard_unexpected(task.comm(), Channel::Library);
        }
        // The caller may evict a rank that the error names, so it names only a failed one.
        let error =
            if error.kind() == ErrorKind::RankFailed { error } else { error.without_rank() };
        error.without_delivery().during(task.name())
    }

    #[cold]
    fn give_up(&mut self, cx: &mut FrameContext, number: usize, error: Error) {
        let task = &mut self.waiting[number].task;
        self.logs.entry(task.comm()).give_up(cx, task, error);
    }

    /// Makes sure that a stall check is due, after a task has begun or moved.
    #[inline]
    fn arm_stall_check(&mut self, cx: &mut ServiceContext) {
        if self.next_stall_check.is_none() {
            self.next_stall_check = Some(cx.now() + STALL_CHECK_INTERVAL);
            cx.schedule(SERVICE);
        }
    }

    /// Checks only the oldest task of each communicator, since the tags of later ones cover its
    /// call. Once all of those have shown their calls, no check is due until a task moves.
    fn check_stalls(&mut self, cx: &mut FrameContext, now: Instant) {
        let mut oldest = BTreeMap::new();
        for (number, Waiting { task, .. }) in &self.waiting {
            let Some(turn) = task.turn() else { continue };
            let entry = oldest.entry(task.comm().index()).or_insert((turn.sequence, number));
            *entry = (turn.sequence, number).min(*entry);
        }
        self.next_stall_check = None;
        for (_, number) in oldest.into_values() {
            let task = &mut self.waiting[number].task;
            check_stall(cx, task);
            if !task.has_shown_call() {
                self.next_stall_check = Some(now + STALL_CHECK_INTERVAL);
            }
        }
    }

    /// The sequence and task numbers of a communicator's open collectives of all members.
    fn open_calls(&self, comm: CommId) -> impl Iterator<Item = (u64, usize)> {
        let tasks = self.waiting.iter().filter(move |(_, it)| it.task.comm() == comm);
        tasks.filter_map(|(number, it)| Some((it.task.turn()?.sequence, number)))
    }

    #[inline]
    pub fn has_reduction_call(&self) -> bool {
        !self.reduction_calls.is_empty()
    }

    /// The caller runs this with the engine released, and reports to the next method.
    pub fn take_reduction_call(&mut self) -> Option<ReductionCall> {
        self.reduction_calls.pop_front()
    }

    pub fn on_reduction_returned(&mut self, cx: &mut ServiceContext, returned: Returned) {
        let (Returned::Combined(number) | Returned::Panicked(number)) = returned else { return };
        self.waiting[number].task.on_reduced();
        if let Returned::Panicked(_) = returned {
            let error = Error::new(ErrorKind::Local, "the reduction's function panicked");
            self.give_up(cx, number, error);
        }
        self.resume(cx, number);
        self.arm_stall_check(cx);
    }

    /// Uses up the turn of a collective that this rank has refused.
    #[cold]
    pub fn skip_turn(&mut self, cx: &mut FrameContext, comm: CommId) {
        if has_collectives(cx, comm) {
            self.logs.entry(comm).skip_turn(cx, comm);
        }
    }

    /// Fails this rank's next collective and all later ones, at every rank.
    #[cold]
    pub fn fail_later_calls(&mut self, cx: &mut FrameContext, comm: CommId, reason: Reason) {
        if has_collectives(cx, comm) {
            let log = self.logs.entry(comm);
            log.fail_from(cx, comm, log.next_sequence(), reason);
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

    /// Allocates a new communicator's log now, while the admission of the communicator holds.
    pub fn on_created(&mut self, comm: CommId) {
        self.logs.entry(comm);
    }

    /// The user is about to free a communicator.
    pub fn on_freed(&mut self, cx: &mut FrameContext, comm: CommId) {
        self.logs.entry(comm).on_freed(cx, comm);
    }

    /// How many turns this rank has taken on a communicator.
    pub fn next_sequence(&self, comm: CommId) -> u64 {
        self.logs.get(comm).map_or(0, CallLog::next_sequence)
    }

    /// The sequence number of the oldest open collective of all members.
    pub fn oldest_open(&self, comm: CommId) -> Option<u64> {
        self.open_calls(comm).map(|(sequence, _)| sequence).min()
    }

    /// The sequence number of the earliest collective that was given up, and a rank that did so.
    pub fn given_up_at(&self, comm: CommId) -> Option<(u64, u32)> {
        self.logs.get(comm)?.given_up().map(|it| (it.sequence, it.rank))
    }

    /// The latest collective among a subset: the sequence number that was next, its tag, its ranks.
    pub fn last_subset(&self, comm: CommId) -> Option<(u64, u64, &[u32])> {
        self.logs.get(comm)?.last_subset()
    }

    /// Leaks the open tasks, because a stopped peer may still write to their scratch.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.waiting));
    }
}

fn has_collectives(cx: &FrameContext, comm: CommId) -> bool {
    cx.comms().live(comm).is_ok_and(|context| !context.is_redirecting())
}

impl Service for Collectives {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        let frame = Frame::parse(header, payload)?;
        let comm = match cx.comms().look_up(header.subject) {
            Lookup::Known(comm) => comm,
            Lookup::Early => return Ok(Dispatch::Early),
            Lookup::Freed => {
                if let Frame::Shown(shown) = frame {
                    let answer = Frame::Passed { sequence: shown.sequence, is_freed: true };
                    answer.send(cx, from, header.subject);
                }
                return Ok(Dispatch::Handled);
            }
        };
        let open = self.open_calls(comm).find(|&(sequence, _)| sequence == header.argument);
        let open = open.map(|(_, number)| &mut *self.waiting[number].task);
        let log = self.logs.entry(comm);
        match frame {
            Frame::Passed { is_freed, .. } => {
                if let Some(task) = open {
                    log.on_passed(cx, task, from, is_freed);
                }
            }
            _ if cx.comms()[comm].members().get(header.source as usize) != Some(&from) => {
                return Err("it spoke of a collective in another rank's name");
            }
            Frame::Shown(shown) => log.on_shown(cx, comm, shown, open.as_deref()),
            Frame::GivenUp(given_up) => log.on_given_up(cx, given_up),
        }
        Ok(Dispatch::Handled)
    }

    #[inline]
    fn on_part_ended(
        &mut self,
        cx: &mut ServiceContext,
        TaskId { number: transfer, .. }: TaskId,
        outcome: Result<Status>,
    ) {
        let number = Task::number_of(transfer);
        let task = &mut self.waiting[number].task;
        if let Err(error) = task.on_transfer_ended(transfer, outcome) {
            self.logs.entry(task.comm()).on_transfer_failed(cx, task, error);
        }
        self.resume(cx, number);
        self.arm_stall_check(cx);
    }

    fn on_event(&mut self, cx: &mut ServiceContext, event: ServiceEvent) {
        match event {
            ServiceEvent::MemberFailed(_) | ServiceEvent::Revoked(_)
                if !self.waiting.is_empty() =>
            {
                cx.schedule(SERVICE);
            }
            ServiceEvent::Alarm(now) if self.alarm().is_some_and(|at| at <= now) => {
                cx.schedule(SERVICE);
            }
            ServiceEvent::Destroyed(comm) => self.logs.remove(comm),
            _ => {}
        }
    }

    /// Fails the tasks that must fail by now, and checks for stalls.
    fn advance(&mut self, cx: &mut ServiceContext, _: ServiceId) {
        let now = cx.now();
        for number in 0..self.waiting.capacity() {
            let Some(Waiting { task, .. }) = self.waiting.get_mut(number) else { continue };
            self.logs.entry(task.comm()).review(cx, task, now);
            self.resume(cx, number);
        }
        let suspensions = self.waiting.iter().filter_map(|(_, it)| it.task.suspended_until());
        self.suspension_end = suspensions.min();
        if self.next_stall_check.is_some_and(|at| at <= now) {
            self.check_stalls(cx, now);
        }
    }

    fn cancel(&mut self, cx: &mut ServiceContext, TaskId { number, .. }: TaskId) {
        // Only its deadline cancels a blocking call.
        let error = if self.waiting[number as usize].task.is_blocking() {
            Error::timed_out()
        } else {
            Error::new(ErrorKind::Abandoned, "this rank gave it up")
        };
        self.give_up(cx, number as usize, error);
    }

    fn alarm(&self) -> Option<Instant> {
        self.suspension_end.into_iter().chain(self.next_stall_check).min()
    }
}

/// Refuses an operation of all members, which a replacement could not join half-way.
#[inline]
pub(crate) fn check_fixed_members(comm: &Communicator) -> Result<()> {
    if comm.is_redirecting() {
        return Err(Error::invalid("a redirecting communicator carries only sends and receives"));
    }
    Ok(())
}
