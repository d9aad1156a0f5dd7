//! The one way from a public call to a running task.

use bytemuck::Pod;
use tautline_core::{CommId, ErrorKind, Issued, Result};

use super::input::{HeldInput, Input};
use crate::api::comm::Comm;
use crate::api::engine::{Engine, block_on};
use crate::api::request::{Failed, Request};
use crate::buffer::{BufferMut, Held, Seal, borrow, borrow_mut};
use crate::services::collective::{Arguments, Kind, Memory, Reason, Reduce, Subset};

/// A collective under way, or the refusal of its arguments.
pub(super) type Started<'e, B> = Result<Request<'e, B>, Failed<B>>;

impl Comm<'_> {
    /// Uses up the turn of a collective or a creation that a layer above has refused, or that has
    /// returned `Invalid` or `Retry` and will not be repeated.
    #[doc(hidden)]
    pub fn skip_collective(&self) {
        skip_turn(&mut self.endpoint().engine(), self.id());
    }
}

/// See [`Comm::skip_collective`].
#[cold]
pub(crate) fn skip_turn(engine: &mut Engine, comm: CommId) {
    let (cx, services) = engine.parts();
    services.collectives.skip_turn(cx, comm);
    engine.after_call();
}

/// Gives up a collective that cannot begin here, although the other ranks may be in it.
#[cold]
pub(crate) fn forgo(engine: &mut Engine, comm: CommId) {
    let (cx, services) = engine.parts();
    services.collectives.fail_later_calls(cx, comm, Reason::GaveUp);
    engine.after_call();
}

/// Collects the arguments of a collective, and starts it.
pub(crate) struct Call<'c, 'e> {
    comm: &'c Comm<'e>,
    arguments: Arguments<'c>,
}

impl<'c, 'e> Call<'c, 'e> {
    #[inline(always)]
    pub fn new(comm: &'c Comm<'e>, kind: Kind<'c>) -> Self {
        let (reducer, subset, blocking) = Default::default();
        let (id, byte_types) = (comm.id(), comm.types());
        let arguments = Arguments { comm: id, kind, reducer, subset, byte_types, blocking };
        Self { comm, arguments }
    }

    #[inline(always)]
    pub fn reducing<T>(&mut self, op: impl Reduce<T>) -> &mut Self {
        self.arguments.reducer = Some(op.reducer(Seal));
        self
    }

    pub fn among(&mut self, subset: Option<Subset>) -> &mut Self {
        self.arguments.subset = subset;
        self
    }

    /// Runs the collective to its end, on borrowed memory.
    #[inline]
    pub fn run<T: Pod>(&mut self, input: impl Input<T>, output: &mut [T]) -> Result<()> {
        self.run_inlined(input, output)
    }

    /// [`Call::run`] for the collectives that are short enough for constant arguments to matter.
    #[inline(always)]
    pub fn run_inlined<T: Pod>(&mut self, input: impl Input<T>, output: &mut [T]) -> Result<()> {
        self.arguments.blocking = true;
        let mut engine = self.comm.endpoint().engine();
        let deadline = self.comm.deadline().resolve(&engine);
        let input = input.slice(Seal);
        borrow(
            input.unwrap_or(&[]),
            #[inline(always)]
            |src| {
                borrow_mut(
                    output,
                    #[inline(always)]
                    |dst| {
                        let memory = Memory::of::<T>(input.map(|_| src), dst);
                        let (cx, services) = engine.parts();
                        match services.collectives.start(cx, &mut self.arguments, memory) {
                            Ok(Issued::Done(_)) => engine.after_call(),
                            Ok(Issued::Pending(id)) => _ = block_on(&mut engine, id, deadline)?,
                            Err(error) => return Err(error.during(self.arguments.kind.name())),
                        }
                        Ok(())
                    },
                )
            },
        )
    }

    /// Starts the collective, on an input and an output that its request holds.
    #[inline]
    pub fn start<I: HeldInput<O::Item>, O: BufferMut>(
        &mut self,
        input: I,
        output: O,
    ) -> Started<'e, (I, O)> {
        let memory = |(input, output): &mut (I, O)| {
            Memory::of::<O::Item>(input.held_source(Seal), output.dst(Seal))
        };
        self.start_on((input, output), memory)
    }

    /// Starts the collective, on the `memory` of whatever its request holds.
    #[inline]
    pub fn start_on<B: Held>(
        &mut self,
        held: B,
        memory: impl FnOnce(&mut B) -> Memory,
    ) -> Started<'e, B> {
        let (endpoint, comm) = (self.comm.endpoint(), self.comm.id());
        let started = Request::start(endpoint, self.arguments.kind.name(), held, |engine, held| {
            let (cx, services) = engine.parts();
            services.collectives.start(cx, &mut self.arguments, memory(held))
        });
        started.inspect_err(|failed| match failed.error.kind() {
            // The caller may repeat such a call, so it keeps its turn.
            ErrorKind::Invalid | ErrorKind::Retry => {
                endpoint.engine().parts().1.collectives.note_refused(comm);
            }
            _ => skip_turn(&mut endpoint.engine(), comm),
        })
    }
}
