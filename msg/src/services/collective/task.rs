//! A task runs one plan, as sends and receives on the library's channel.

use std::time::Instant;

use smallvec::SmallVec;
use tautline_core::{
    Channel, CommId, Dst, Envelope, Error, ErrorKind, FrameContext, Owner, Pattern, ProcessId,
    RequestId, Result, SendMode, ServiceContext, ServiceId, Src, Status, Wanted,
};
use tautline_driver::Posted;

use super::call::{Arguments, Memory, PlanKey};
use super::element::{ElementType, Types};
use super::kernels::combine;
use super::mismatch::{MATCHED_BITS, TYPE_BITS, Turn, disagreement, mismatch};
use super::plan::{Area, Piece, Plan, Shape, Step};
use super::reduction::Reducer;
use super::reduction_call::ReductionCall;
use crate::buffer::Scratch;

pub(crate) const SERVICE: ServiceId = ServiceId(1);

const TOO_SHORT: &str = "another rank sent less than this one expected";
const TOO_LONG: &str = "another rank sent more than this one expected";

/// A transfer is known by its task's number, shifted left. This bit marks a receive.
const RECEIVE: u32 = 1;

/// Why a task has stopped running.
pub(super) enum Pause {
    /// The task waits for transfers, for the user's function, or for the cause of a failure.
    Waiting,
    /// The next step needs the user's function. See [`Task::reduction_call`].
    Reducing,
    /// The task has succeeded or failed, and no transfer is open.
    Ended,
}

enum Health {
    Good,
    /// A peer has dropped a message or left. The task takes no step while it waits to hear why, and
    /// fails with this error if it has heard nothing by then.
    Suspended(Instant, Error),
    /// The task ends with this error once its transfers have ended.
    Failed(Error),
}

/// What is known of a task that may have stalled.
#[derive(Default)]
struct Watch {
    /// The step at which the last stall check found the task.
    step: Option<usize>,
    has_shown_call: bool,
    /// Whether a member that the task waits for has just said that it has freed the communicator.
    peer_has_freed: bool,
}

/// A collective under way. A task that has ended is used again, with its plan and scratch.
pub(super) struct Task {
    /// The task's place in the executor's table, should it have to wait.
    number: usize,
    name: &'static str,
    comm: CommId,
    turn: Turn,
    /// The ranks that take part, unless all do.
    subset: Option<Box<[u32]>>,
    blocking: bool,
    plan: Plan,
    /// The calls that the plan serves too.
    plan_key: Option<PlanKey>,
    reducer: Option<Reducer>,
    health: Health,
    watch: Watch,
    /// Set while a call of the user's function is due or running, and so may use the memory.
    is_reducing: bool,
    input: Src,
    output: Dst,
    scratch: Scratch,
    next_step: usize,
    /// The transfers that were started since the last time that none was open.
    transfers: SmallVec<[RequestId; 4]>,
    open_sends: u32,
    open_receives: u32,
    awaited_bytes: usize,
}

impl Task {
    #[cold]
    pub fn new(comm: CommId) -> Box<Self> {
        Box::new(Self {
            number: 0,
            name: "",
            comm,
            turn: Turn::default(),
            subset: None,
            blocking: false,
            plan: Plan::default(),
            plan_key: None,
            reducer: None,
            health: Health::Good,
            watch: Watch::default(),
            is_reducing: false,
            input: Dst::EMPTY.as_src(),
            output: Dst::EMPTY,
            scratch: Scratch::EMPTY,
            next_step: 0,
            transfers: SmallVec::new(),
            open_sends: 0,
            open_receives: 0,
            awaited_bytes: 0,
        })
    }

    /// The number of the task that a transfer belongs to.
    #[inline]
    pub fn number_of(transfer: u32) -> usize {
        (transfer >> 1) as usize
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    #[inline(always)]
    pub fn comm(&self) -> CommId {
        self.comm
    }

    #[inline(always)]
    pub fn is_blocking(&self) -> bool {
        self.blocking
    }

    #[inline(always)]
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether the plan of an earlier call serves the calls with this key.
    #[inline(always)]
    pub fn has_plan_for(&self, key: PlanKey) -> bool {
        self.plan_key == Some(key)
    }

    pub fn includes(&self, rank: u32) -> bool {
        self.subset.as_ref().is_none_or(|ranks| ranks.contains(&rank))
    }

    /// `None` for a collective among a subset, which takes no turn.
    pub fn turn(&self) -> Option<Turn> {
        self.subset.is_none().then_some(self.turn)
    }

    /// The memory that keeping this task for later takes.
    #[inline]
    pub fn footprint_bytes(&self) -> usize {
        size_of::<Self>() + self.scratch.buffer().len() + self.plan.footprint_bytes()
    }

    /// Plans a call and allocates its scratch. `OutOfMemory` means that the call itself is valid.
    #[inline]
    pub fn prepare(&mut self, call: &Arguments, memory: &Memory, shape: Shape) -> Result<()> {
        (self.name, self.plan_key) = (call.kind.name(), None);
        call.plan(&mut self.plan, memory, shape)?;
        let bytes = self.plan.scratch_bytes();
        if bytes > self.scratch.buffer().len() {
            self.scratch = Scratch::allocate(bytes).ok_or_else(|| {
                let why = format!("there is no memory for {bytes} bytes of scratch");
                Error::new(ErrorKind::OutOfMemory, why)
            })?;
        }
        self.plan_key = call.plan_key(memory);
        Ok(())
    }

    /// Sets the task to the first step of its plan, for this call.
    #[inline(always)]
    pub fn bind(&mut self, number: usize, call: &mut Arguments, memory: &Memory, turn: Turn) {
        (self.number, self.comm, self.turn) = (number, call.comm, turn);
        (self.input, self.output) = (memory.input(), memory.output);
        (self.next_step, self.awaited_bytes, self.blocking) = (0, 0, call.blocking);
        self.subset = call.subset.take().map(|subset| subset.ranks);
        self.reducer = call.reducer.take();
    }

    /// Takes every step that can be taken now. After an error the task must be given up. Only the
    /// blocking call that has started the task `may_spin` for a message.
    #[inline(always)]
    pub fn run(&mut self, cx: &mut ServiceContext, may_spin: bool) -> Result<Pause> {
        if self.is_reducing || matches!(self.health, Health::Suspended(..)) {
            return Ok(Pause::Waiting);
        }
        while let (Some(step), Health::Good) = (self.plan.steps().get(self.next_step), &self.health)
        {
            match *step {
                Step::Send(to, data) => self.send(cx, to as usize, data)?,
                Step::Receive(from, into) => self.receive(cx, from, into, may_spin)?,
                Step::AwaitReceives if self.open_receives > 0 => return Ok(Pause::Waiting),
                Step::AwaitAll if self.has_open_transfers() => return Ok(Pause::Waiting),
                Step::AwaitReceives | Step::AwaitAll => {}
                Step::Copy { from, into } => self.dst(into).write(0, self.src(from).bytes()),
                Step::Reduce { left, right } => {
                    let Some(Reducer::BuiltIn(op, datatype)) = self.reducer else {
                        return Ok(Pause::Reducing);
                    };
                    combine(op, datatype, self.dst(right).bytes_mut(), self.src(left).bytes());
                }
            }
            self.next_step += 1;
        }
        Ok(if self.has_open_transfers() { Pause::Waiting } else { Pause::Ended })
    }

    #[inline(always)]
    fn send(&mut self, cx: &mut ServiceContext, to: usize, data: Piece) -> Result<()> {
        let tag = self.turn.tag | u64::from(self.types_for(to).sent.0);
        // A caller that has other messages to send has no time to copy this one.
        let is_blocking = self.blocking
            && self.open_sends == 0
            && !matches!(self.following_step(), Some(Step::Send(..)));
        let (comm, channel, mode) = (self.comm, Channel::Library, SendMode::Standard);
        let envelope = Envelope { comm, channel, to, tag, mode, is_blocking };
        let posted = cx.try_send(envelope, self.src(data));
        if posted != Posted::Done {
            let request = cx.open_send(envelope, &[self.src(data)], self.owner(0), posted)?;
            self.transfers.push(request);
            self.open_sends += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn receive(
        &mut self,
        cx: &mut ServiceContext,
        from: u32,
        into: Piece,
        may_spin: bool,
    ) -> Result<()> {
        let pattern = Pattern { source: Some(from), tag: Some(self.turn.tag & MATCHED_BITS) };
        let wanted =
            Wanted { comm: self.comm, channel: Channel::Library, pattern, into: self.dst(into) };
        // A blocking receive spins for a moment, which must not hold up other steps or transfers.
        let may_spin = may_spin
            && !self.has_open_transfers()
            && matches!(self.following_step(), None | Some(Step::AwaitReceives | Step::AwaitAll));
        match if may_spin { cx.try_receive(wanted) } else { None } {
            Some(status) if status.bytes == into.len => self.check_tag(status),
            Some(_) => Err(mismatch(TOO_SHORT)),
            None => {
                self.transfers.push(cx.open_receive(wanted, self.owner(RECEIVE))?);
                self.open_receives += 1;
                self.awaited_bytes += into.len;
                Ok(())
            }
        }
    }

    /// Counts a transfer as ended. An error is the transfer's own, or says that the calls differ.
    #[inline]
    pub fn on_transfer_ended(&mut self, transfer: u32, outcome: Result<Status>) -> Result<()> {
        let is_receive = transfer & RECEIVE != 0;
        *(if is_receive { &mut self.open_receives } else { &mut self.open_sends }) -= 1;
        if !self.has_open_transfers() {
            self.transfers.clear();
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::Truncated => Err(mismatch(TOO_LONG)),
            Ok(status) if is_receive => {
                self.awaited_bytes -= status.bytes;
                self.check_tag(status)?;
                // A suspended task lacks the bytes of the receive that failed.
                let is_short = self.open_receives == 0 && self.awaited_bytes > 0;
                if is_short && self.suspended_until().is_none() {
                    Err(mismatch(TOO_SHORT))
                } else {
                    Ok(())
                }
            }
            outcome => outcome.map(drop),
        }
    }

    /// Checks that a message comes from the same call, and has a type that this rank accepts.
    #[inline(always)]
    fn check_tag(&mut self, message: Status) -> Result<()> {
        let difference = message.tag ^ self.turn.tag;
        if difference > TYPE_BITS {
            return Err(disagreement());
        }
        // An empty message has no elements, and so no type.
        if difference == 0 || message.bytes == 0 {
            return Ok(());
        }
        let data = ElementType(difference as u16);
        if !self.types_for(message.source).expected.takes(data) {
            return Err(mismatch("another rank's elements are of another type"));
        }
        if !self.plan.is_pairwise {
            self.plan.types.sent = self.plan.types.sent.with(data);
        }
        Ok(())
    }

    /// Takes the step of [`Pause::Reducing`]. The task waits until [`Task::on_reduced`].
    pub fn reduction_call(&mut self) -> ReductionCall {
        let (Step::Reduce { left, right }, Some(Reducer::Custom(custom))) =
            (self.plan.steps()[self.next_step], &self.reducer)
        else {
            unreachable!("a task pauses to reduce only for the user's function")
        };
        (self.next_step, self.is_reducing) = (self.next_step + 1, true);
        let (task, function) = (self.number, custom.function.clone());
        ReductionCall::Combine { task, function, left: self.src(left), right: self.dst(right) }
    }

    /// The user's function has returned or panicked, and no longer uses the memory.
    pub fn on_reduced(&mut self) {
        self.is_reducing = false;
    }

    #[inline(always)]
    pub fn take_reducer(&mut self) -> Option<Reducer> {
        self.reducer.take()
    }

    /// Forgets what the stall checks of an earlier call have found.
    #[inline]
    pub fn reset_watch(&mut self) {
        self.watch = Watch::default();
    }

    /// Records a stall check. Returns whether the call must be shown now: the task has not moved
    /// since the last check, and has not shown its call at this step.
    pub fn on_stall_check(&mut self) -> bool {
        let has_stalled = self.watch.step.replace(self.next_step) == Some(self.next_step);
        let had_shown_call = std::mem::replace(&mut self.watch.has_shown_call, has_stalled);
        has_stalled && !had_shown_call
    }

    pub fn has_shown_call(&self) -> bool {
        self.watch.has_shown_call
    }

    /// Notes that a member which the task waits for has freed the communicator.
    pub fn note_peer_freed(&mut self) {
        self.watch.peer_has_freed = true;
    }

    pub fn take_peer_freed(&mut self) -> bool {
        std::mem::take(&mut self.watch.peer_has_freed)
    }

    /// The peer of each open transfer.
    pub fn awaited_peers(&self, cx: &FrameContext) -> Vec<ProcessId> {
        self.transfers.iter().filter_map(|&id| cx.requests().get(id)?.partner()).collect()
    }

    /// Whether a transfer with this peer has yet to be matched.
    pub fn awaits_match_by(&self, cx: &FrameContext, peer: ProcessId) -> bool {
        let mut transfers = self.transfers.iter().filter_map(|&id| cx.requests().get(id));
        transfers.any(|it| it.partner() == Some(peer) && it.is_unmatched())
    }

    /// Stops the task until it is known why `error` happened. The earliest suspension counts.
    #[cold]
    pub fn suspend(&mut self, until: Instant, error: Error) {
        if !self.has_failed() && self.suspended_until().is_none_or(|known| until < known) {
            self.health = Health::Suspended(until, error);
        }
    }

    pub fn suspended_until(&self) -> Option<Instant> {
        if let Health::Suspended(until, _) = self.health { Some(until) } else { None }
    }

    /// The error that the task was suspended with, if the suspension has run out.
    pub fn overdue_error(&self, now: Instant) -> Option<&Error> {
        match &self.health {
            Health::Suspended(until, error) if *until <= now => Some(error),
            _ => None,
        }
    }

    /// Takes the error of a task that has ended, which leaves the task fit for another call.
    #[inline]
    pub fn take_error(&mut self) -> Option<Error> {
        match std::mem::replace(&mut self.health, Health::Good) {
            Health::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Stops the task, and aborts its transfers. Each ends as soon as its memory is safe.
    #[cold]
    pub fn fail(&mut self, cx: &mut FrameContext, error: Error) {
        if !self.has_failed() {
            self.transfers.iter().for_each(|&transfer| cx.abort(transfer, &error));
            self.health = Health::Failed(error);
        }
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        matches!(self.health, Health::Failed(_))
    }

    #[inline(always)]
    fn following_step(&self) -> Option<&Step> {
        self.plan.steps().get(self.next_step + 1)
    }

    #[inline]
    fn owner(&self, mark: u32) -> Owner {
        Owner::Service(SERVICE.task((self.number as u32) << 1 | mark))
    }

    #[inline(always)]
    fn types_for(&self, rank: usize) -> &Types {
        self.plan.block_types.get(rank).unwrap_or(&self.plan.types)
    }

    #[inline]
    fn has_open_transfers(&self) -> bool {
        self.open_sends + self.open_receives > 0
    }

    #[inline]
    fn src(&self, piece: Piece) -> Src {
        match piece.area {
            Area::Input => self.input.part(piece.offset, piece.len),
            _ => self.dst(piece).as_src(),
        }
    }

    #[inline]
    fn dst(&self, piece: Piece) -> Dst {
        debug_assert!(piece.area != Area::Input, "a plan never writes its input");
        let area = if piece.area == Area::Scratch { self.scratch.buffer() } else { self.output };
        area.part(piece.offset, piece.len)
    }
}
