//! The one way from a public call to a running task.

use bytemuck::Pod;

use super::input::{HeldInput, Input};
use crate::api::comm::{Comm, block_on};
use crate::api::request::Request;
use crate::api::values::Status;
use crate::buffer::{BufferMut, Dst, Held, Seal};
use crate::courier::{Begun, Courier, Envelope};
use crate::engine::Engine;
use crate::error::{ErrorKind, Failed, Result};
use crate::matching::Pattern;
use crate::services::collective::{
    Arguments, Kind, Memory, Messaging, Plan, Reduce, Subset, Task, Types,
};
use crate::state::{CommId, Core};
use crate::wire::Channel;

/// A collective under way, or the refusal of its arguments.
pub(super) type Started<'e, B> = Result<Request<'e, B>, Failed<B>>;

impl Comm<'_> {
    /// A view whose collectives take buffers of bytes to hold these types.
    #[doc(hidden)]
    #[inline]
    pub fn typed(&self, types: Types) -> Self {
        let mut view = *self;
        view.types = types;
        view
    }

    /// Uses up the turn of a collective or a creation that a layer above has refused, or that has
    /// returned `Invalid` or `Retry` and will not be repeated.
    #[doc(hidden)]
    pub fn skip_collective(&self) {
        skip_turn(&mut self.endpoint.engine(), self.id);
    }
}

/// See [`Comm::skip_collective`].
#[cold]
pub(crate) fn skip_turn(engine: &mut Engine, comm: CommId) {
    engine.protocols.collectives.skip_turn(&mut engine.core, comm);
    engine.after_call();
}

/// Gives up a collective that cannot begin here, although the other ranks may be in it.
#[cold]
pub(crate) fn forgo(engine: &mut Engine, comm: CommId) {
    engine.protocols.collectives.give_up_next(&mut engine.core, comm);
    engine.after_call();
}

/// Collects the arguments of a collective, and starts it.
pub(crate) struct Call<'c, 'e> {
    comm: &'c Comm<'e>,
    arguments: Arguments,
}

impl<'c, 'e> Call<'c, 'e> {
    #[inline]
    pub fn new(comm: &'c Comm<'e>, kind: Kind) -> Self {
        let (root, reducer, subset, blocking) = Default::default();
        let (id, byte_types) = (comm.id, comm.types);
        let arguments = Arguments { comm: id, kind, root, reducer, subset, byte_types, blocking };
        Self { comm, arguments }
    }

    #[inline]
    pub fn rooted(mut self, root: usize) -> Self {
        self.arguments.root = root;
        self
    }

    #[inline]
    pub fn reducing<T>(mut self, op: impl Reduce<T>) -> Self {
        self.arguments.reducer = Some(op.reducer(Seal));
        self
    }

    pub fn among(mut self, subset: Option<Subset>) -> Self {
        self.arguments.subset = subset;
        self
    }

    /// Runs the collective to its end, on borrowed memory.
    #[inline]
    pub fn run<T: Pod>(
        mut self,
        input: impl Input<T>,
        output: &mut [T],
        algorithm: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<()> {
        self.arguments.blocking = true;
        let mut engine = self.comm.endpoint.engine();
        let deadline = self.comm.deadline.resolve(&engine);
        let memory = Memory::of::<T>(input.source(Seal), Dst::of(output));
        match begin(&mut engine, &mut self.arguments, memory, algorithm) {
            Ok(Begun::Ended(_)) => engine.after_call(),
            Ok(Begun::Open(id)) => drop(block_on(&mut engine, id, deadline)?),
            Err(error) => return Err(error.during(self.arguments.kind.name())),
        }
        Ok(())
    }

    /// Starts the collective, on an input and an output that its request holds.
    #[inline]
    pub fn start<I: HeldInput<O::Item>, O: BufferMut>(
        self,
        input: I,
        output: O,
        algorithm: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Started<'e, (I, O)> {
        let memory = |(input, output): &mut (I, O)| {
            Memory::of::<O::Item>(input.held_source(Seal), output.dst(Seal))
        };
        self.start_on((input, output), memory, algorithm)
    }

    /// Starts the collective, on the `memory` of whatever its request holds.
    #[inline]
    pub fn start_on<B: Held>(
        mut self,
        held: B,
        memory: impl FnOnce(&mut B) -> Memory,
        algorithm: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Started<'e, B> {
        let (endpoint, comm) = (self.comm.endpoint, self.comm.id);
        let started = Request::start(endpoint, self.arguments.kind.name(), held, |engine, held| {
            begin(engine, &mut self.arguments, memory(held), algorithm)
        });
        started.inspect_err(|failed| match failed.error.kind() {
            // The caller may repeat such a call, so it keeps its turn.
            ErrorKind::Invalid | ErrorKind::Retry => {
                endpoint.engine().protocols.collectives.note_refused(comm);
            }
            _ => skip_turn(&mut endpoint.engine(), comm),
        })
    }
}

/// `call` is only borrowed, so that a refused call drops the user's function after the engine has
/// been released.
#[inline(always)]
fn begin(
    engine: &mut Engine,
    call: &mut Arguments,
    memory: Memory,
    algorithm: impl FnOnce(&mut Plan) -> Result<()>,
) -> Result<Begun> {
    let Engine { core, courier, protocols, .. } = engine;
    let task = protocols.collectives.prepare((core, courier), call, memory, algorithm)?;
    Ok(if call.blocking { launch::<true>(engine, task) } else { launch::<false>(engine, task) })
}

#[inline(never)]
fn launch<const BLOCKING: bool>(engine: &mut Engine, mut task: Box<Task>) -> Begun {
    let paused = if BLOCKING {
        task.run(engine)
    } else {
        task.run(&mut (&mut engine.core, &mut engine.courier))
    };
    engine.protocols.collectives.track((&mut engine.core, &engine.courier), task, paused)
}

impl Messaging for Engine {
    #[inline(always)]
    fn core(&mut self) -> (&mut Core, &mut Courier) {
        (&mut self.core, &mut self.courier)
    }

    #[inline(always)]
    fn send_at_once(&mut self, envelope: Envelope, data: &[u8]) -> Option<Status> {
        let Envelope { comm, channel, to, tag } = envelope;
        self.send_directly(comm, channel, to as usize, tag, data)
    }

    #[inline(always)]
    fn receive_at_once(&mut self, comm: CommId, pattern: Pattern, into: Dst) -> Option<Status> {
        self.receive_directly(comm, Channel::Library, pattern, into)
    }
}
