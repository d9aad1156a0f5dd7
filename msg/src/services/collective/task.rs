//! Runs one plan.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use tautline_driver::internal::heap::{self, Exhausted};

use super::accord::{Kind, MATCHED_BITS, TYPE_BITS, disagreement, mismatch};
use super::plan::{Area, LINE_BYTES, Piece, Plan, Step};
use super::reduction::Reducer;
use super::{Datatype, ElementType, Op, Types, combine};
use crate::Status;
use crate::buffer::{Dst, Segments, Src};
use crate::courier::{Begun, Courier, Envelope};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::matching::Pattern;
use crate::p2p::receive::Phase as Receiving;
use crate::p2p::send::Phase as Sending;
use crate::p2p::{self, Mode, receive};
use crate::protocol::Family;
use crate::state::{CommId, Core, Owner, ProcessId, RequestId, State};
use crate::wire::Channel;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES]);

/// Why a task has stopped running.
pub(crate) enum Pause {
    /// For its sends or receives, or for the reason of a failure.
    Waiting,
    /// For the caller's function: see [`Task::operands`].
    Reducing,
    /// For lack of memory. It must be given up.
    Starved,
    Ended,
}

/// All that decides the plan of a call with no other arguments than its buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Recipe {
    pub comm: CommId,
    pub algorithm: Repeatable,
    pub in_place: bool,
    pub input_bytes: usize,
    pub output_bytes: usize,
    pub item_bytes: usize,
}

/// The collectives that programs call again and again, and which are short enough for planning to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeatable {
    Barrier,
    Allreduce(Op, Datatype),
}

/// A collective under way. Its storage is used again for later ones.
pub(crate) struct Task {
    pub kind: Kind,
    pub comm: CommId,
    /// Its place among the communicator's collectives, unless only `among` take part.
    pub sequence: u64,
    pub digest: u32,
    /// Of its messages, without their type.
    pub tag: u64,
    /// `sent` takes in the type of all that this rank receives, since it may pass that on.
    pub types: Types,
    pub among: Option<Box<[u32]>>,
    /// Whether only a deadline can make the caller give it up.
    pub blocking: bool,
    /// Opened only if it has to wait.
    pub request: Option<RequestId>,
    pub plan: Plan,
    /// What the plan was made from, if it can serve again.
    pub recipe: Option<Recipe>,
    pub reducer: Option<Reducer>,
    /// The error with which it ends, once its parts have.
    pub doom: Option<Error>,
    /// A peer has given up a message, or has left. Until then, the task waits to hear why.
    pub suspense: Option<(Instant, Error)>,
    /// Whether a member that it waits for has just said that it has freed the communicator.
    pub is_deserted: bool,
    /// Set while the caller's function is due or running, and so may hold the memory.
    pub reducing: bool,
    input: Src,
    output: Dst,
    scratch: Dst,
    storage: Vec<Line>,
    next_step: usize,
    /// The step at which it was last seen waiting, and whether it has shown its call since.
    stall: Option<(usize, bool)>,
    /// Those started since none was open.
    parts: SmallVec<[RequestId; 4]>,
    open_sends: u32,
    open_receives: u32,
    awaited_bytes: usize,
}

/// Marks the parts that are receives, beside their task's number.
const RECEIVE: u32 = 1;

#[inline]
fn owner(number: usize, kind: u32) -> Owner {
    Owner::Protocol(Family::Collective, (number as u32) << 1 | kind)
}

impl Task {
    #[cold]
    pub fn new(comm: CommId) -> Box<Self> {
        let nothing = Dst::of::<u8>(&mut []);
        Box::new(Self {
            kind: Kind::Barrier,
            comm,
            sequence: 0,
            digest: 0,
            tag: 0,
            types: Types::default(),
            among: None,
            blocking: false,
            request: None,
            plan: Plan::default(),
            recipe: None,
            reducer: None,
            doom: None,
            suspense: None,
            is_deserted: false,
            reducing: false,
            input: nothing.as_src(),
            output: nothing,
            scratch: nothing,
            storage: Vec::new(),
            next_step: 0,
            stall: None,
            parts: SmallVec::new(),
            open_sends: 0,
            open_receives: 0,
            awaited_bytes: 0,
        })
    }

    /// Gives the finished plan the scratch that it needs.
    #[inline]
    pub fn find_scratch(&mut self) -> Result<()> {
        let bytes = self.plan.scratch_bytes;
        if bytes > self.scratch.len() {
            let refusal = || {
                let why = format!("there is no memory for {bytes} bytes of scratch");
                Error::new(ErrorKind::OutOfMemory, why)
            };
            heap::check(bytes).map_err(|_| refusal())?;
            self.storage = bytemuck::try_zeroed_vec(bytes / LINE_BYTES).map_err(|()| refusal())?;
            self.scratch = Dst::of(&mut self.storage);
        }
        Ok(())
    }

    /// Sets the plan to its first step, on the caller's memory.
    #[inline(always)]
    pub fn bind(&mut self, input: Src, output: Dst) {
        (self.input, self.output, self.next_step, self.awaited_bytes) = (input, output, 0, 0);
    }

    /// What keeping it for later costs.
    #[inline]
    pub fn footprint_bytes(&self) -> usize {
        size_of::<Self>() + self.scratch.len() + self.plan.steps.capacity() * size_of::<Step>()
    }

    /// The number of the task that a part belongs to.
    #[inline]
    pub fn number_of(part: u32) -> usize {
        (part >> 1) as usize
    }

    /// Takes the first steps of a blocking call, for as long as each ends on the spot and so needs
    /// no request. After an error it must be given up.
    #[inline(always)]
    pub fn sprint(&mut self, engine: &mut Engine, number: usize) -> Result<()> {
        while let (Some(&step), false) =
            (self.plan.steps.get(self.next_step), self.has_open_parts())
        {
            match step {
                Step::Send(to, data) => {
                    let (comm, tag, src) = (self.comm, self.tag_for(to), self.src(data));
                    let sent =
                        engine.send_directly(comm, Channel::Library, to as usize, tag, src.bytes());
                    if sent.is_none() {
                        self.send(&mut engine.core, &mut engine.courier, number, to, data)
                            .map_err(out_of_memory)?;
                    }
                }
                // Looking for a message takes a moment, which no other step must wait for.
                Step::Receive(from, into) if self.waits_after_this_step() => {
                    let (pattern, dst) = (self.pattern(from), self.dst(into));
                    match engine.receive_directly(self.comm, Channel::Library, pattern, dst) {
                        Some(status) if status.bytes == into.len => self.accept(status)?,
                        Some(_) => return Err(mismatch(LESS)),
                        None => break,
                    }
                }
                Step::AwaitReceives | Step::AwaitAll => {}
                Step::Reduce { left, right } => {
                    if !self.reduce_built_in(left, right) {
                        break;
                    }
                }
                Step::Copy { from, into } => self.copy(from, into),
                Step::Receive(..) => break,
            }
            self.next_step += 1;
        }
        Ok(())
    }

    /// Whether it has taken all of its steps, and waits for nothing.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.next_step == self.plan.steps.len() && !self.has_open_parts()
    }

    /// Takes every step that can be taken now.
    #[inline(never)]
    pub fn run(&mut self, core: &mut Core, courier: &mut Courier, number: usize) -> Pause {
        if self.reducing || self.suspense.is_some() {
            return Pause::Waiting;
        }
        self.take_steps(core, courier, number).unwrap_or(Pause::Starved)
    }

    #[inline(always)]
    fn take_steps(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        number: usize,
    ) -> Result<Pause, Exhausted> {
        while let (Some(step), None) = (self.plan.steps.get(self.next_step), &self.doom) {
            match *step {
                Step::Send(to, data) => self.send(core, courier, number, to, data)?,
                Step::Receive(from, into) => {
                    let (pattern, dst) = (self.pattern(from), self.dst(into));
                    let owner = owner(number, RECEIVE);
                    let id =
                        receive::start(core, self.comm, Channel::Library, pattern, dst, owner)?;
                    self.parts.push(id);
                    self.open_receives += 1;
                    self.awaited_bytes += into.len;
                }
                Step::AwaitReceives if self.open_receives > 0 => return Ok(Pause::Waiting),
                Step::AwaitAll if self.has_open_parts() => return Ok(Pause::Waiting),
                Step::AwaitReceives | Step::AwaitAll => {}
                Step::Copy { from, into } => self.copy(from, into),
                Step::Reduce { left, right } => {
                    if !self.reduce_built_in(left, right) {
                        self.reducing = true;
                        return Ok(Pause::Reducing);
                    }
                }
            }
            self.next_step += 1;
        }
        Ok(if self.has_open_parts() { Pause::Waiting } else { Pause::Ended })
    }

    /// Moves past the step at which it paused to reduce, and returns that step's operands.
    pub fn operands(&mut self) -> (Src, Dst) {
        let Step::Reduce { left, right } = self.plan.steps[self.next_step] else {
            unreachable!("a task pauses to reduce only at such a step")
        };
        self.next_step += 1;
        (self.src(left), self.dst(right))
    }

    /// Whether it has shown its call to the ranks that it is waiting for.
    pub fn has_shown_call(&self) -> bool {
        self.stall == Some((self.next_step, true))
    }

    /// Notes where it waits. If that is where it was last time, gives the processes that it waits
    /// for, once.
    pub fn look_for_stall(&mut self, core: &Core) -> Vec<ProcessId> {
        let is_new = self.stall == Some((self.next_step, false));
        self.stall = Some((self.next_step, is_new || self.has_shown_call()));
        let awaited = |&part| match &core.requests.get(part)?.state {
            State::Send(send) => Some(send.to),
            State::Receive(receive) => receive.needs(),
            _ => None,
        };
        self.parts.iter().filter(|_| is_new).filter_map(awaited).collect()
    }

    /// Whether one of its messages has yet to be matched by this process.
    pub fn awaits_match_by(&self, core: &Core, process: ProcessId) -> bool {
        self.parts.iter().filter_map(|&part| core.requests.get(part)).any(|part| {
            match &part.state {
                State::Send(send) => {
                    send.to == process && matches!(send.phase, Sending::Offered(_))
                }
                State::Receive(receive) => {
                    receive.needs() == Some(process)
                        && matches!(receive.phase, Receiving::Posted { .. })
                }
                _ => false,
            }
        })
    }

    pub fn forget_stall(&mut self) {
        (self.stall, self.is_deserted) = (None, false);
    }

    /// Counts a part as ended. An error is the part's own, or says that the calls differ.
    #[inline]
    pub fn part_ended(&mut self, part: u32, outcome: Result<Status>) -> Result<()> {
        let received = part & RECEIVE != 0;
        *(if received { &mut self.open_receives } else { &mut self.open_sends }) -= 1;
        if !self.has_open_parts() {
            self.parts.clear();
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::Truncated => Err(mismatch(MORE)),
            Ok(status) if received => {
                self.awaited_bytes -= status.bytes;
                self.accept(status)?;
                let whole = self.open_receives > 0 || self.awaited_bytes == 0;
                if whole || self.suspense.is_some() { Ok(()) } else { Err(mismatch(LESS)) }
            }
            outcome => outcome.map(drop),
        }
    }

    /// Takes no further step, and fails with `error` unless a better reason comes by then.
    #[cold]
    pub fn suspend(&mut self, until: Instant, error: Error) {
        if self.suspense.as_ref().is_none_or(|(known, _)| until < *known) {
            self.suspense = Some((until, error));
        }
    }

    /// Takes no further step, and ends the open parts as soon as their memory is safe.
    #[cold]
    pub fn fail(&mut self, core: &mut Core, error: Error) {
        if self.doom.is_none() {
            self.parts.iter().for_each(|&part| p2p::abort(core, part, &error));
            (self.doom, self.suspense) = (Some(error), None);
        }
    }

    #[inline(never)]
    fn send(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        number: usize,
        to: u32,
        data: Piece,
    ) -> Result<(), Exhausted> {
        let tag = self.tag_for(to);
        let envelope = Envelope { comm: self.comm, channel: Channel::Library, to, tag };
        let data = Segments::one(self.src(data));
        if let Begun::Open(id) =
            courier.send(core, envelope, data, Mode::Standard, owner(number, 0))?
        {
            let next = self.plan.steps.get(self.next_step + 1);
            if self.blocking && self.open_sends == 0 && !matches!(next, Some(Step::Send(..))) {
                p2p::send::attend(core, id);
            }
            self.parts.push(id);
            self.open_sends += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn copy(&self, from: Piece, into: Piece) {
        self.dst(into).write(0, self.src(from).bytes());
    }

    /// `false`, with nothing done, if the reduction is the caller's own.
    #[inline]
    fn reduce_built_in(&self, left: Piece, right: Piece) -> bool {
        let Some(Reducer::BuiltIn(op, datatype)) = self.reducer else { return false };
        combine(op, datatype, self.dst(right).bytes_mut(), self.src(left).bytes());
        true
    }

    #[inline]
    fn pattern(&self, from: u32) -> Pattern {
        Pattern { source: Some(from), tag: Some(self.tag & MATCHED_BITS) }
    }

    #[inline(always)]
    fn tag_for(&self, to: u32) -> u64 {
        self.tag | u64::from(self.types_for(to as usize).sent.0)
    }

    #[inline(always)]
    fn types_for(&self, rank: usize) -> &Types {
        self.plan.block_types.get(rank).unwrap_or(&self.types)
    }

    /// Checks that a message is from the same call as this one, and of a type that it takes.
    #[inline(always)]
    fn accept(&mut self, message: Status) -> Result<()> {
        let difference = message.tag ^ self.tag;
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
        // No rank passes on the blocks of this one, which may differ in type from pair to pair.
        if self.kind != Kind::Alltoallv {
            self.types.sent = self.types.sent.with(data);
        }
        Ok(())
    }

    #[inline]
    fn waits_after_this_step(&self) -> bool {
        let next = self.plan.steps.get(self.next_step + 1);
        matches!(next, None | Some(Step::AwaitReceives | Step::AwaitAll))
    }

    #[inline]
    fn has_open_parts(&self) -> bool {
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
        let area = if piece.area == Area::Scratch { self.scratch } else { self.output };
        area.part(piece.offset, piece.len)
    }
}

const LESS: &str = "another rank sent less than this one expected";
const MORE: &str = "another rank sent more than this one expected";
