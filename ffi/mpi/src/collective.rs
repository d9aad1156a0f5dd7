//! What all collectives share: their buffers, and their blocking and non-blocking forms.

use tautline::{Blocks, Comm, ElementType, Types};

use crate::datatype::{self, too_large};
use crate::handler::Owner;
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::Failure;
use crate::request::{self, State, Task};

/// Defines both forms of each collective from one body, which sees the communicator as `view` and
/// hands `form` to [`run!`].
macro_rules! collectives {
    (|$view:ident, $form:ident| $(
        fn $blocking:ident / $start:ident($($name:ident: $type:ty),* $(,)?) $body:block
    )+) => {$(
        #[inline]
        pub fn $blocking($($name: $type,)* comm: MPI_Comm) -> Result {
            let ($view, $form) = ($crate::communicator::view(comm)?, $crate::collective::Form::Blocking);
            $crate::communicator::in_turn($view, tautline::Comm::skip_collective, move || $body)
        }

        pub fn $start($($name: $type,)* comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
            let $view = $crate::communicator::view(comm)?;
            let $form = $crate::collective::Form::Started(comm, request);
            $crate::communicator::in_turn($view, tautline::Comm::skip_collective, move || {
                request.check()?;
                $body
            })
        }
    )+};
}

/// Calls one of a pair of methods with `arguments`, in which `input` and `output` have become what
/// that method takes. They begin as an `Option<Memory>`, which is `None` in place, and a `Memory`.
///
/// An input that overlaps the output is copied whole, so one with gaps must be apart already.
macro_rules! run {
    ($form:ident, $input:ident, $output:ident, $view:ident.$($call:tt)+) => {
        run!($form, $input, $output, &$crate::reduction::Failure::NONE, $view.$($call)+)
    };
    (
        $form:ident, $input:ident, $output:ident, $failure:expr,
        $view:ident.$blocking:ident / $start:ident $arguments:tt
    ) => {{
        let (mut $input, target): (Option<$crate::memory::Memory>, _) = ($input, $output.span);
        if let Some(input) = $input.as_mut().filter(|input| input.span.overlaps(target)) {
            *input = $crate::memory::Memory::copy_of(input.span)?;
        }
        match ($form, $input.as_ref().map(|input| input.span)) {
            ($crate::collective::Form::Blocking, source) => {
                match (source, target.bytes_mut()) {
                    (Some($input), $output) => {
                        let $input = $input.bytes();
                        $view.$blocking $arguments.map_err(|error| $failure.explain(error))?
                    }
                    (None, $output) => {
                        let $input = tautline::InPlace;
                        $view.$blocking $arguments.map_err(|error| $failure.explain(error))?
                    }
                }
                $crate::collective::conclude($output)
            }
            (form, Some(source)) => form.start(($input, $output), $failure, || {
                let ($input, $output) = (source.foreign(), target.foreign());
                $view.$start $arguments
            }),
            (form, None) => form.start(($input, $output), $failure, || {
                let ($input, $output) = (tautline::InPlace, target.foreign());
                $view.$start $arguments
            }),
        }
    }};
}

pub(crate) use {collectives, run};

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    /// Blocking too, but on pointers: a slice must not span bytes that the program has not lent.
    Awaited,
    Started(MPI_Comm, Out<MPI_Request>),
}

impl Form {
    /// The form for memory that has these blocks.
    pub fn around(self, spread: &Spread) -> Self {
        match self {
            Self::Blocking if spread.offsets.is_some() => Self::Awaited,
            _ => self,
        }
    }

    /// Starts a collective, and leaves a request for it unless this form waits.
    pub fn start<B: tautline::Held + 'static>(
        self,
        (input, output): (Option<Memory>, Memory),
        failure: &Failure,
        start: impl FnMut() -> Result<tautline::Request<'static, B>, tautline::Failed<B>>,
    ) -> Result {
        let slot = request::slot()?;
        let mut state = request::task(request::with_retry(start)?, move || {
            drop(input);
            output.deliver();
        });
        if failure.is_possible() {
            state = State::Task(Box::new(Explained(state, failure.clone())));
        }
        match self {
            Self::Blocking | Self::Awaited => {
                state.wait().error.map_or_else(|| conclude(Memory::NONE), Err)
            }
            Self::Started(comm, request) => request.set(slot.open(Owner::of(comm)?, state)),
        }
    }
}

/// A collective under way that runs a function of the program's.
struct Explained(State, Failure);

impl Task for Explained {
    fn is_done(&mut self) -> bool {
        self.0.is_ready()
    }

    fn finish(mut self: Box<Self>) -> Result {
        self.0.wait().error.map_or(Ok(()), |error| Err(self.1.explain(error)))
    }
}

/// A view that compares these types with the other ranks'. This rank's own block goes from the one
/// to the other, so they must agree here too.
#[inline]
pub fn typed<'e>(view: &Comm<'e>, sent: ElementType, expected: ElementType) -> Result<Comm<'e>> {
    check_own_block(sent, expected).map(|()| view.typed(Types { sent, expected, operation: 0 }))
}

#[inline]
pub fn check_own_block(sent: ElementType, expected: ElementType) -> Result {
    let why = "this rank's own block is sent and received with different type signatures";
    ensure!(expected.takes(sent), MPI_ERR_NOT_SAME, "{why}");
    Ok(())
}

/// Ends a blocking collective.
#[inline]
pub fn conclude(output: Memory) -> Result {
    output.deliver();
    request::unpack_detached();
    Ok(())
}

/// The root as a rank, and whether it is this one.
#[inline]
pub fn root_of(comm: &Comm<'_>, root: c_int) -> Result<(usize, bool)> {
    let (rank, size) = (root as usize, comm.size());
    ensure!(rank < size, MPI_ERR_ROOT, "there is no rank {root} in a communicator of {size}");
    Ok((rank, rank == comm.rank()))
}

/// A collective's input, unless it is in place, and what that makes of the output.
#[inline]
pub fn input_of(buf: Buf, count: c_int, datatype: MPI_Datatype) -> Result<(Option<Memory>, Use)> {
    if buf.is_in_place() {
        return Ok((None, Use::Update));
    }
    Ok((Some(Memory::new(buf, count, datatype, Use::Read)?), Use::Write))
}

/// A buffer with `count` items for each rank.
pub fn for_all(
    comm: &Comm<'_>,
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    usage: Use,
) -> Result<Memory> {
    let count = natural(count, MPI_ERR_COUNT)? * comm.size();
    Memory::of(Items::of(buf, count, datatype::committed(datatype)?)?, usage)
}

/// Where each rank's block lies in a `Memory`, in bytes.
#[derive(Default)]
pub struct Spread {
    counts: Vec<usize>,
    /// Absent if they follow one another. Otherwise there may be anything between them: unmapped
    /// pages, or the blocks of the other buffer.
    offsets: Option<Vec<usize>>,
    /// The type of all blocks, unless `types` has one for each.
    pub element: ElementType,
    types: Vec<ElementType>,
}

/// The program's description of a block for each rank.
pub type Described = (Buf, In<c_int>, In<c_int>);

impl Spread {
    pub fn blocks(&self) -> Blocks<'_> {
        let blocks = match &self.offsets {
            Some(offsets) => Blocks::new(&self.counts, offsets),
            None => Blocks::packed(&self.counts),
        };
        blocks.typed(&self.types)
    }

    /// An empty block has no type.
    pub fn type_of(&self, rank: usize) -> ElementType {
        let element = self.types.get(rank).copied().unwrap_or(self.element);
        if self.counts[rank] == 0 { ElementType::BYTES } else { element }
    }

    /// Blocks of one datatype, displaced by multiples of its extent. They are packed into a copy
    /// if they reach into `avoided`.
    pub fn of_items(
        comm: &Comm<'_>,
        described: Described,
        datatype: MPI_Datatype,
        (usage, avoided): (Use, Span),
    ) -> Result<(Memory, Self)> {
        let (extent, element) = (datatype::map(datatype)?.extent, datatype::element_type(datatype));
        let pieces = pieces(comm, described, extent, |_| datatype)?;
        if pieces.iter().any(|piece| piece.dense().is_none()) {
            return Self::packed(pieces, usage, (element, Vec::new()));
        }
        let filled = |piece: &Items| piece.dense().filter(|span| span.len() > 0);
        let spans = || pieces.iter().filter_map(filled);
        let first = spans().min_by_key(|span| span.address()).unwrap_or(Span::EMPTY);
        let offset = |span: Span| span.address() - first.address();
        let len = spans().map(|span| offset(span).saturating_add(span.len())).max().unwrap_or(0);
        isize::try_from(len).map_err(|_| too_large())?;
        let whole = Buf::from(first).span(len)?;
        if whole.overlaps(avoided) {
            return Self::packed(pieces, usage, (element, Vec::new()));
        }
        let end = spans().try_fold(0, |end, span| (offset(span) == end).then(|| end + span.len()));
        let offsets = pieces.iter().map(|piece| filled(piece).map_or(0, offset));
        let offsets = end.is_none().then(|| offsets.collect());
        Ok((
            Memory::direct(whole),
            Self { counts: lengths(&pieces), offsets, element, types: Vec::new() },
        ))
    }

    /// Blocks with a datatype each, displaced in bytes.
    pub fn of_bytes(
        comm: &Comm<'_>,
        described: Described,
        datatypes: In<MPI_Datatype>,
        usage: Use,
    ) -> Result<(Memory, Self)> {
        let datatypes = datatypes.slice(comm.size())?;
        let pieces = pieces(comm, described, 1, |rank| datatypes[rank])?;
        let types = pieces.iter().map(|piece| piece.map.element_type()).collect();
        Self::packed(pieces, usage, (ElementType::BYTES, types))
    }

    fn packed(
        pieces: Vec<Items>,
        usage: Use,
        (element, types): (ElementType, Vec<ElementType>),
    ) -> Result<(Memory, Self)> {
        let counts = lengths(&pieces);
        Ok((Memory::staged(pieces, usage)?, Self { counts, offsets: None, element, types }))
    }
}

fn pieces(
    comm: &Comm<'_>,
    (buf, counts, displacements): Described,
    unit: isize,
    datatype: impl Fn(usize) -> MPI_Datatype,
) -> Result<Vec<Items>> {
    let blocks = counts.slice(comm.size())?.iter().zip(displacements.slice(comm.size())?);
    let piece = |(rank, (&count, &displacement)): (usize, (&c_int, &c_int))| {
        let offset = unit.checked_mul(displacement as isize).ok_or_else(too_large)?;
        // Programs give no real datatype for a block that is empty.
        Items::new(buf.offset(offset), count, if count == 0 { MPI_BYTE } else { datatype(rank) })
    };
    heap::collect(blocks.enumerate().map(piece))
}

fn lengths(pieces: &[Items]) -> Vec<usize> {
    pieces.iter().map(|piece| piece.bytes).collect()
}
