//! Collectives. One struct describes them for blocking, non-blocking and shared calls.

use bytemuck::Zeroable;
use tautline::{
    Blocks, Comm, Datatype, Failed, HeldInput, InPlace, Input, Op, Reduce, Reduction, Request,
    Unowned,
};

use crate::boundary::call_back;
use crate::pointer::Context;
use crate::prelude::*;

/// Which collective it is: one of the `TAUTLINE_COLLECTIVE_` values.
pub type tautline_collective_kind = u32;

/// Returns once every rank has called it.
pub const TAUTLINE_COLLECTIVE_BARRIER: u32 = 1;
/// Copies the root's `output` to every other rank's.
pub const TAUTLINE_COLLECTIVE_BROADCAST: u32 = 2;
/// Collects every rank's `input` in the root's `output`.
pub const TAUTLINE_COLLECTIVE_GATHER: u32 = 3;
/// As a gather, into the root's output blocks.
pub const TAUTLINE_COLLECTIVE_GATHERV: u32 = 4;
/// Splits the root's `input` into equal blocks, and sends block r to rank r.
pub const TAUTLINE_COLLECTIVE_SCATTER: u32 = 5;
/// As a scatter, from the root's input blocks.
pub const TAUTLINE_COLLECTIVE_SCATTERV: u32 = 6;
/// Collects every rank's `input` in every rank's `output`.
pub const TAUTLINE_COLLECTIVE_ALLGATHER: u32 = 7;
/// As an allgather, into the output blocks.
pub const TAUTLINE_COLLECTIVE_ALLGATHERV: u32 = 8;
/// Sends block r of `input` to rank r, and receives block r of `output` from it.
pub const TAUTLINE_COLLECTIVE_ALLTOALL: u32 = 9;
/// As an all-to-all, from the input blocks into the output blocks.
pub const TAUTLINE_COLLECTIVE_ALLTOALLV: u32 = 10;
/// Combines the inputs in the root's `output`.
pub const TAUTLINE_COLLECTIVE_REDUCE: u32 = 11;
/// Combines the inputs in every rank's `output`.
pub const TAUTLINE_COLLECTIVE_ALLREDUCE: u32 = 12;
/// Combines the inputs, splits the result into equal blocks, and gives block r to rank r.
pub const TAUTLINE_COLLECTIVE_REDUCE_SCATTER: u32 = 13;
/// As a reduce-scatter, with blocks as long as `output_lengths` says.
pub const TAUTLINE_COLLECTIVE_REDUCE_SCATTERV: u32 = 14;
/// Combines the inputs of this rank and all lower ones.
pub const TAUTLINE_COLLECTIVE_SCAN: u32 = 15;
/// Combines the inputs of all lower ranks. Rank 0's `output` is left alone.
pub const TAUTLINE_COLLECTIVE_EXCLUSIVE_SCAN: u32 = 16;

/// A flag for collectives: the input is in `output`, and `input` is ignored.
pub const TAUTLINE_FLAG_IN_PLACE: u32 = 1 << 4;
/// A flag for collectives: the order of the operands does not matter to `combine`.
pub const TAUTLINE_FLAG_COMMUTATIVE: u32 = 1 << 5;

/// A user-defined reduction, which must be associative. For each of `count` elements, it sets
/// `right` to `left` combined with `right`, where `left` comes from the lower ranks. It runs inside
/// some later call on the endpoint. It must return, and must not use that endpoint.
pub type tautline_combine = Option<
    extern "C-unwind" fn(left: *const c_void, right: *mut c_void, count: usize, context: Context),
>;

/// Describes a collective. Fields that its kind does not need stay zero. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct tautline_collective {
    pub struct_bytes: usize,
    pub kind: tautline_collective_kind,
    /// `TAUTLINE_FLAG_IN_PLACE` and `TAUTLINE_FLAG_COMMUTATIVE`.
    pub flags: u32,
    pub root: usize,
    pub input: In<c_void>,
    pub input_bytes: usize,
    pub output: Out<c_void>,
    pub output_bytes: usize,
    /// A built-in reduction, unless `combine` is set.
    pub datatype: tautline_datatype,
    pub op: tautline_op,
    /// The length of each array below that is not null. It is the communicator's size.
    pub block_count: usize,
    /// The bytes in each rank's block of the input.
    pub input_lengths: In<usize>,
    /// The byte offset of each block, or null if the blocks are contiguous.
    pub input_offsets: In<usize>,
    pub output_lengths: In<usize>,
    pub output_offsets: In<usize>,
    pub combine: tautline_combine,
    /// The size of the elements that `combine` takes.
    pub element_bytes: usize,
    /// Passed to `combine`.
    pub context: Context,
}

// SAFETY: it holds only numbers, checked pointers and the caller's function, with no gap.
unsafe impl Tagged for tautline_collective {}

/// Lengths and offsets, copied so that the caller's arrays are free when the call returns.
struct Layout(Vec<usize>, Option<Vec<usize>>);

impl Layout {
    fn read(lengths: In<usize>, offsets: In<usize>, count: usize) -> Result<Self> {
        let copy = |array: In<usize>, name| {
            let copy = || Ok::<_, Error>(heap::concat(&[array.slice(count, name)?])?);
            (!array.is_null()).then(copy).transpose()
        };
        Ok(Self(copy(lengths, "lengths")?.unwrap_or_default(), copy(offsets, "offsets")?))
    }

    fn blocks(&self) -> Blocks<'_> {
        self.1.as_ref().map_or(Blocks::packed(&self.0), |offsets| Blocks::new(&self.0, offsets))
    }
}

enum Combiner {
    BuiltIn((Op, Datatype)),
    Own(Reduction),
}

/// A collective whose description has been checked.
pub struct Collective {
    kind: u32,
    root: usize,
    /// `None` with `TAUTLINE_FLAG_IN_PLACE`.
    input: Option<Span>,
    output: Span,
    sent: Layout,
    received: Layout,
    combiner: Combiner,
}

/// Calls a generic method with the types of the collective's input and reduction.
macro_rules! typed {
    ($self:ident.$method:ident($comm:ident), $input:expr) => {
        match ($input, &$self.combiner) {
            (Some(input), Combiner::BuiltIn(op)) => $self.$method($comm, input, *op),
            (Some(input), Combiner::Own(op)) => $self.$method($comm, input, op),
            (None, Combiner::BuiltIn(op)) => $self.$method($comm, InPlace, *op),
            (None, Combiner::Own(op)) => $self.$method($comm, InPlace, op),
        }
    };
}

impl tautline_collective {
    fn combiner(&self) -> Result<(Combiner, usize)> {
        let Self { element_bytes, context, .. } = *self;
        if !(TAUTLINE_COLLECTIVE_REDUCE..=TAUTLINE_COLLECTIVE_EXCLUSIVE_SCAN).contains(&self.kind) {
            // This kind combines nothing, so any reduction will do.
            return Ok((Combiner::BuiltIn((Op::NoOp, Datatype::U8)), 1));
        }
        let Some(combine) = self.combine else {
            let datatype = read_datatype(self.datatype)?;
            return Ok((Combiner::BuiltIn((read_op(self.op)?, datatype)), datatype.size()));
        };
        if element_bytes == 0 {
            return Err(Error::invalid("`combine` needs `element_bytes`"));
        }
        let own = Reduction::over_bytes(element_bytes, move |left, right| {
            let count = left.len() / element_bytes;
            call_back(|| combine(left.as_ptr().cast(), right.as_mut_ptr().cast(), count, context));
        });
        let commutative = self.flags & TAUTLINE_FLAG_COMMUTATIVE != 0;
        Ok((Combiner::Own(if commutative { own.commutative() } else { own }), element_bytes))
    }

    pub fn check(&self) -> Result<Collective> {
        let Self { kind, root, block_count, .. } = *self;
        check_flags(self.flags, TAUTLINE_FLAG_IN_PLACE | TAUTLINE_FLAG_COMMUTATIVE)?;
        if !(TAUTLINE_COLLECTIVE_BARRIER..=TAUTLINE_COLLECTIVE_EXCLUSIVE_SCAN).contains(&kind) {
            return Err(unknown("kind of collective", kind));
        }
        let output = self.output.span(self.output_bytes, "output")?;
        let input = match self.flags & TAUTLINE_FLAG_IN_PLACE {
            0 => Some(self.input.span_apart(self.input_bytes, "input", output)?),
            _ => None,
        };
        let sent = Layout::read(self.input_lengths, self.input_offsets, block_count)?;
        let mut received = Layout::read(self.output_lengths, self.output_offsets, block_count)?;
        let (combiner, element_bytes) = self.combiner()?;
        // A reduction's blocks are counted in its elements.
        for length in &mut received.0 {
            if !length.is_multiple_of(element_bytes) {
                let why = format!("a block of {length} bytes splits an element of {element_bytes}");
                return Err(Error::invalid(why));
            }
            *length /= element_bytes;
        }
        Ok(Collective { kind, root, input, output, sent, received, combiner })
    }
}

impl Collective {
    fn run(&self, comm: Comm<'_>) -> Result {
        Ok(typed!(self.run_as(comm), self.input.map(Span::bytes))?)
    }

    pub fn start<'e>(&self, comm: Comm<'e>) -> Result<Request<'e, ()>, Failed<()>> {
        typed!(self.start_as(comm), self.input.map(Span::foreign))
            .map_err(|error| Failed { error, buffer: () })
    }

    fn run_as(
        &self,
        comm: Comm<'_>,
        input: impl Input<u8>,
        op: impl Reduce<u8>,
    ) -> tautline::Result<()> {
        let (root, sent, received) = (self.root, self.sent.blocks(), self.received.blocks());
        let output = self.output.bytes_mut();
        match self.kind {
            TAUTLINE_COLLECTIVE_BARRIER => comm.barrier(),
            TAUTLINE_COLLECTIVE_BROADCAST => comm.broadcast(root, output),
            TAUTLINE_COLLECTIVE_GATHER => comm.gather(root, input, output),
            TAUTLINE_COLLECTIVE_GATHERV => comm.gatherv(root, input, output, received),
            TAUTLINE_COLLECTIVE_SCATTER => comm.scatter(root, input, output),
            TAUTLINE_COLLECTIVE_SCATTERV => comm.scatterv(root, input, sent, output),
            TAUTLINE_COLLECTIVE_ALLGATHER => comm.allgather(input, output),
            TAUTLINE_COLLECTIVE_ALLGATHERV => comm.allgatherv(input, output, received),
            TAUTLINE_COLLECTIVE_ALLTOALL => comm.alltoall(input, output),
            TAUTLINE_COLLECTIVE_ALLTOALLV => comm.alltoallv(input, sent, output, received),
            TAUTLINE_COLLECTIVE_REDUCE => comm.reduce(root, input, output, op),
            TAUTLINE_COLLECTIVE_ALLREDUCE => comm.allreduce(input, output, op),
            TAUTLINE_COLLECTIVE_REDUCE_SCATTER => comm.reduce_scatter(input, output, op),
            TAUTLINE_COLLECTIVE_REDUCE_SCATTERV => {
                comm.reduce_scatterv(input, &self.received.0, output, op)
            }
            TAUTLINE_COLLECTIVE_SCAN => comm.scan(input, output, op),
            _ => comm.exclusive_scan(input, output, op),
        }
    }

    fn start_as<'e>(
        &self,
        comm: Comm<'e>,
        input: impl HeldInput<u8> + Unowned,
        op: impl Reduce<u8>,
    ) -> tautline::Result<Request<'e, ()>> {
        let (root, sent, received) = (self.root, self.sent.blocks(), self.received.blocks());
        let output = self.output.foreign();
        let started = match self.kind {
            TAUTLINE_COLLECTIVE_BARRIER => return Ok(comm.ibarrier()?),
            TAUTLINE_COLLECTIVE_BROADCAST => return Ok(comm.ibroadcast(root, output)?.erase()),
            TAUTLINE_COLLECTIVE_GATHER => comm.igather(root, input, output),
            TAUTLINE_COLLECTIVE_GATHERV => comm.igatherv(root, input, output, received),
            TAUTLINE_COLLECTIVE_SCATTER => comm.iscatter(root, input, output),
            TAUTLINE_COLLECTIVE_SCATTERV => comm.iscatterv(root, input, sent, output),
            TAUTLINE_COLLECTIVE_ALLGATHER => comm.iallgather(input, output),
            TAUTLINE_COLLECTIVE_ALLGATHERV => comm.iallgatherv(input, output, received),
            TAUTLINE_COLLECTIVE_ALLTOALL => comm.ialltoall(input, output),
            TAUTLINE_COLLECTIVE_ALLTOALLV => comm.ialltoallv(input, sent, output, received),
            TAUTLINE_COLLECTIVE_REDUCE => comm.ireduce(root, input, output, op),
            TAUTLINE_COLLECTIVE_ALLREDUCE => comm.iallreduce(input, output, op),
            TAUTLINE_COLLECTIVE_REDUCE_SCATTER => comm.ireduce_scatter(input, output, op),
            TAUTLINE_COLLECTIVE_REDUCE_SCATTERV => {
                comm.ireduce_scatterv(input, &self.received.0, output, op)
            }
            TAUTLINE_COLLECTIVE_SCAN => comm.iscan(input, output, op),
            _ => comm.iexclusive_scan(input, output, op),
        };
        Ok(started?.erase())
    }
}

/// Uses up a collective's turn if preparing it ran out of memory. Otherwise the other ranks would
/// match this rank's next collective with the refused one.
pub fn in_turn<T>(comm: Comm<'_>, prepared: Result<T, impl Into<Error>>) -> Result<T> {
    let prepared = prepared.map_err(Into::into);
    if prepared.as_ref().is_err_and(|error| error.result() == TAUTLINE_ERROR_OUT_OF_MEMORY) {
        comm.skip_collective();
    }
    prepared
}

/// Runs a collective. Every rank must run or start the same collectives in the same order. If one
/// rank times out or cancels, this and all later collectives on the communicator fail at every
/// rank.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_collective(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    collective: In<tautline_collective>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        in_turn(comm, collective.tagged("collective")?.check())?.run(comm)
    })
}

/// Starts a `tautline_comm_collective`. The struct and its block arrays may be reused on return.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_icollective(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    collective: In<tautline_collective>,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let collective = in_turn(comm, collective.tagged("collective")?.check())?;
        in_turn(comm, state.borrowers.requests.reserve())?;
        state.start(request, || collective.start(comm))
    })
}

/// Short for a collective of the kind `TAUTLINE_COLLECTIVE_BARRIER`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_barrier(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| Ok(comm.barrier()?))
}

/// Short for a collective of the kind `TAUTLINE_COLLECTIVE_BROADCAST`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_broadcast(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    root: usize,
    data: Out<c_void>,
    bytes: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        Ok(comm.broadcast(root, data.span(bytes, "data")?.bytes_mut())?)
    })
}

/// Short for a collective of the kind `TAUTLINE_COLLECTIVE_ALLREDUCE`, in place.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_allreduce(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    data: Out<c_void>,
    bytes: usize,
    datatype: tautline_datatype,
    op: tautline_op,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        let op = (read_op(op)?, read_datatype(datatype)?);
        Ok(comm.allreduce(InPlace, data.span(bytes, "data")?.bytes_mut(), op)?)
    })
}
