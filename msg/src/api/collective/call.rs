//! The one way from a public call to a running task.

use bytemuck::Pod;

use super::{HeldInput, Input, Started};
use crate::api::block_on;
use crate::buffer::{BufferMut, Dst, Held, Seal, Src};
use crate::courier::Begun;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::services::collective::accord::{Kind, SUBSET_BIT, TYPE_BITS, mix};
use crate::services::collective::executor::{Collectives, forgo, judge_kept_claims, skip_turn};
use crate::services::collective::plan::{Area, Order, Piece, Plan, Shape, Step};
use crate::services::collective::reduction::Reducer;
use crate::services::collective::task::{Recipe, Repeatable, Task};
use crate::services::collective::{ElementType, Types};
use crate::{Comm, Reduce, Request};

/// A part of a communicator that runs a collective by itself.
pub(crate) struct Subset {
    /// The communicator's ranks that take part.
    pub ranks: Box<[u32]>,
    /// This rank's place among them.
    pub index: usize,
    pub tag: u64,
}

/// A collective that is about to start.
pub(super) struct Call<'c, 'e> {
    comm: &'c Comm<'e>,
    kind: Kind,
    root: usize,
    reducer: Option<Reducer>,
    subset: Option<Subset>,
    blocking: bool,
    repeatable: Option<Repeatable>,
}

/// The caller's memory. There is no input for a collective in place.
pub(super) struct Memory {
    input: Option<Src>,
    output: Dst,
    item_bytes: usize,
    item: ElementType,
}

impl Memory {
    #[inline]
    pub fn of<T: Pod>(input: Option<Src>, output: Dst) -> Self {
        Self { input, output, item_bytes: size_of::<T>(), item: ElementType::of::<T>() }
    }
}

impl<'c, 'e> Call<'c, 'e> {
    #[inline]
    pub fn new(comm: &'c Comm<'e>, kind: Kind) -> Self {
        let (root, reducer, subset, blocking, repeatable) = Default::default();
        Self { comm, kind, root, reducer, subset, blocking, repeatable }
    }

    #[inline]
    pub fn rooted(self, root: usize) -> Self {
        Self { root, ..self }
    }

    #[inline]
    pub fn reducing<T>(self, op: impl Reduce<T>) -> Self {
        Self { reducer: Some(op.reducer(Seal)), ..self }
    }

    /// For a barrier or an allreduce, whose plan can serve again unless the reduction is custom.
    #[inline]
    pub fn repeatable(self) -> Self {
        let repeatable = match self.reducer {
            None => Some(Repeatable::Barrier),
            Some(Reducer::BuiltIn(op, datatype)) => Some(Repeatable::Allreduce(op, datatype)),
            Some(Reducer::Custom(_)) => None,
        };
        Self { repeatable, ..self }
    }

    pub fn among(self, subset: Option<Subset>) -> Self {
        Self { subset, ..self }
    }

    /// Runs it to its end, on borrowed memory.
    #[inline]
    pub fn run<T: Pod>(
        mut self,
        input: impl Input<T>,
        output: &mut [T],
        build: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<()> {
        self.blocking = true;
        let mut engine = self.comm.endpoint.engine();
        let deadline = self.comm.deadline.resolve(&engine);
        let memory = Memory::of::<T>(input.source(Seal), Dst::of(output));
        match self.begin(&mut engine, memory, build) {
            Ok(Begun::Ended(_)) => engine.after_call(),
            Ok(Begun::Open(id)) => drop(block_on(&mut engine, id, deadline)?),
            Err(error) => {
                if error.kind() == ErrorKind::OutOfMemory {
                    forgo(&mut engine, self.comm.id);
                }
                return Err(error.during(self.kind.name()));
            }
        }
        Ok(())
    }

    /// Starts it, on an input and an output that its request holds.
    #[inline]
    pub fn start<I: HeldInput<O::Item>, O: BufferMut>(
        self,
        input: I,
        output: O,
        build: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Started<'e, (I, O)> {
        let memory = |(input, output): &mut (I, O)| {
            Memory::of::<O::Item>(input.held_source(Seal), output.dst(Seal))
        };
        self.start_on((input, output), memory, build)
    }

    #[inline]
    pub fn start_on<B: Held>(
        mut self,
        held: B,
        memory: impl FnOnce(&mut B) -> Memory,
        build: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Started<'e, B> {
        let endpoint = self.comm.endpoint;
        let started = Request::start(endpoint, self.kind.name(), held, |engine, held| {
            self.begin(engine, memory(held), build)
        });
        started.inspect_err(|failed| match failed.error.kind() {
            ErrorKind::Invalid | ErrorKind::Retry => {
                endpoint.engine().protocols.collectives.refused = Some(self.comm.id);
            }
            _ => skip_turn(&mut endpoint.engine(), self.comm.id),
        })
    }

    /// An error leaves no trace: in particular, the sequence number is not used up.
    #[inline(always)]
    fn begin(
        &mut self,
        engine: &mut Engine,
        memory: Memory,
        build: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<Begun> {
        let input = memory.input.unwrap_or(memory.output.as_src());
        let recipe = self.repeatable.map(|algorithm| Recipe {
            comm: self.comm.id,
            algorithm,
            in_place: memory.input.is_none(),
            input_bytes: input.len(),
            output_bytes: memory.output.len(),
            item_bytes: memory.item_bytes,
        });
        let mut task = engine.protocols.collectives.blank(self.comm.id, self.comm.size())?;
        let planned = recipe.is_some() && task.recipe == recipe;
        let mut failure = None;
        if !(planned && engine.core.contexts.sound(self.comm.id).is_some()) {
            task.recipe = None;
            match self.plan(engine, &mut task, &memory, build) {
                Ok(()) => task.recipe = recipe,
                // The call is right, and so the others are in it already.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => failure = Some(error),
                Err(error) => {
                    engine.protocols.collectives.recycle(task);
                    return Err(error);
                }
            }
        }
        task.bind(input, memory.output);
        (task.kind, task.blocking) = (self.kind, self.blocking);
        if let Some(subset) = self.subset.take() {
            let record = &mut engine.core.contexts[self.comm.id].collectives;
            record.last_subset = Some((record.next_sequence(), subset.tag, subset.ranks.clone()));
            confine(&mut task, subset);
        } else {
            let signature = self.kind.signature(self.root, self.reducer.as_ref());
            let calls = &mut engine.core.contexts[self.comm.id].collectives.calls;
            (task.sequence, task.digest, task.tag) = calls.add(signature, task.plan.lengths);
            if calls.has_claims() {
                judge_kept_claims(&mut engine.core, self.comm.id);
            }
        }
        task.reducer = self.reducer.take();
        Ok(match failure {
            None => Collectives::start(engine, task),
            Some(error) => Collectives::start_failed(engine, task, error),
        })
    }

    #[inline(never)]
    fn plan(
        &self,
        engine: &mut Engine,
        task: &mut Task,
        memory: &Memory,
        build: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<()> {
        let shape = self.shape(engine, memory)?;
        task.plan.reset(shape);
        task.plan.lengths = match self.kind {
            Kind::Allgather | Kind::Alltoall => shape.output.len as u64,
            Kind::Gatherv | Kind::Scatterv | Kind::Alltoallv => 0,
            _ => shape.input.len as u64,
        };
        build(&mut task.plan)?;
        task.types = self.types(memory, &shape);
        if let Some(Reducer::Custom(_)) = self.reducer {
            let lengths = mix(task.plan.lengths, shape.element_bytes as u64);
            task.plan.lengths = mix(lengths, task.types.operation.into());
        }
        task.find_scratch()
    }

    /// The types of what this rank contributes and gets. Data that it only passes on has none here.
    #[inline]
    fn types(&self, memory: &Memory, shape: &Shape) -> Types {
        let mut types = match memory.item {
            // The call's signature has the type already.
            _ if matches!(self.reducer, Some(Reducer::BuiltIn(..))) => Types::default(),
            ElementType::BYTES => self.comm.types,
            item => Types::both(item),
        };
        match self.kind {
            _ if shape.rank == self.root => {}
            Kind::Broadcast | Kind::Scatter => types.sent = ElementType::BYTES,
            Kind::Gather => types.expected = ElementType::BYTES,
            _ => {}
        }
        types
    }

    #[inline]
    fn shape(&self, engine: &mut Engine, memory: &Memory) -> Result<Shape> {
        let context = engine.core.contexts.live(self.comm.id)?;
        context.check_fixed_members()?;
        let one_host = match context.collectives.one_host {
            Some(known) => known,
            None => self.survey_hosts(engine),
        };
        let output = Piece::whole(Area::Output, memory.output.len());
        let input = memory.input.map_or(output, |input| Piece::whole(Area::Input, input.len()));
        let (element_bytes, order) = match &self.reducer {
            Some(reducer) => reducer.terms()?,
            None => (memory.item_bytes, Order::default()),
        };
        if element_bytes != memory.item_bytes && !input.len.is_multiple_of(element_bytes) {
            return Err(Error::invalid(format!(
                "{} bytes are not a whole number of the reduction's elements of {element_bytes}",
                input.len
            )));
        }
        let (rank, size) = match &self.subset {
            Some(subset) => (subset.index, subset.ranks.len()),
            None => (self.comm.rank(), self.comm.size()),
        };
        Ok(Shape { rank, size, input, output, element_bytes, order, one_host })
    }

    #[cold]
    fn survey_hosts(&self, engine: &mut Engine) -> bool {
        let Engine { core, courier, .. } = engine;
        let context = &mut core.contexts[self.comm.id];
        let here = courier.driver.address().host();
        let peers = context.members.iter().filter_map(|&member| core.processes[member].peer);
        let mut addresses = peers.filter_map(|peer| courier.driver.peer_address(peer));
        *context.collectives.one_host.insert(addresses.all(|address| address.host() == here))
    }
}

/// Turns a plan among a subset into one in its communicator's ranks.
#[cold]
fn confine(task: &mut Task, subset: Subset) {
    for step in &mut task.plan.steps {
        if let Step::Send(rank, _) | Step::Receive(rank, _) = step {
            *rank = subset.ranks[*rank as usize];
        }
    }
    // What a failed attempt has left behind must not match one among other ranks.
    let mut hasher = blake3::Hasher::new();
    hasher.update(&subset.tag.to_le_bytes()).update(bytemuck::cast_slice(&subset.ranks));
    let [hash, ..]: [u64; 4] = bytemuck::cast(*hasher.finalize().as_bytes());
    (task.tag, task.among) = (hash & !TYPE_BITS | SUBSET_BIT, Some(subset.ranks));
}
