//! What all collectives share: their buffers, and their blocking and non-blocking forms.

use tautline::{Blocks, Comm, ElementType, Types};

use crate::datatype::{self, too_large};
use crate::handler::Owner;
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::UserOpError;
use crate::request::{self};

/// Defines the blocking and the non-blocking call of each collective from one body. The body sees
/// the communicator as `view`, and passes `form` to [`run!`].
macro_rules! collectives {
    (|$view:ident, $form:ident| $(
        fn $blocking:ident / $start:ident($($name:ident: $type:ty),* $(,)?) $body:block
    )+) => {$(
        #[inline]
        pub fn $blocking($($name: $type,)* comm: MPI_Comm) -> Result {
            let $view = $crate::communicator::view(comm)?;
            let $form = $crate::collective::Form::Blocking;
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

/// Calls the blocking or the non-blocking method, as `form` says. `input` is an `Option<Memory>`,
/// which is `None` for `MPI_IN_PLACE`, and `output` is a `Memory`. In `arguments`, both names stand
/// for the buffer types that the chosen method takes.
///
/// An input that overlaps the output is copied whole. So an input with gaps must not overlap it.
macro_rules! run {
    ($form:ident, $input:ident, $output:ident, $view:ident.$($call:tt)+) => {
        run!($form, $input, $output, &$crate::reduction::UserOpError::NONE, $view.$($call)+)
    };
    (
        $form:ident, $input:ident, $output:ident, $failure:expr,
        $view:ident.$blocking:ident / $start:ident $arguments:tt
    ) => {{
        let (mut $input, target): (Option<$crate::memory::Memory>, _) = ($input, $output.span());
        if let Some(input) = $input.as_mut().filter(|input| input.span().overlaps(target)) {
            *input = $crate::memory::Memory::copy_of(input.span())?;
        }
        match ($form, $input.as_ref().map(|input| input.span())) {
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
                $crate::collective::finish_blocking($output)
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
    /// Blocking, but run as a request on raw pointers. A slice would also cover the gaps between
    /// the blocks, which the program has not lent.
    BlockingWithGaps,
    Started(MPI_Comm, Out<MPI_Request>),
}

impl Form {
    /// The form to use for a buffer with this layout.
    pub fn for_layout(self, layout: &BlockLayout) -> Self {
        match self {
            Self::Blocking if layout.offsets.is_some() => Self::BlockingWithGaps,
            _ => self,
        }
    }

    /// Starts a collective. A blocking form then waits for it, and the other stores its request.
    pub fn start<B: tautline::Held + 'static>(
        self,
        (input, output): (Option<Memory>, Memory),
        failure: &UserOpError,
        start: impl FnMut() -> Result<tautline::Request<'static, B>, tautline::Failed<B>>,
    ) -> Result {
        let (slot, failure) = (request::slot()?, failure.clone());
        let mut state = request::task(request::with_retry(start)?, move |outcome| {
            drop(input);
            outcome.map(|_| output.deliver()).map_err(|failed| failure.explain(failed))
        });
        match self {
            Self::Blocking | Self::BlockingWithGaps => {
                state.wait().error.map_or_else(|| finish_blocking(Memory::NONE), Err)
            }
            Self::Started(comm, request) => request.set(slot.open(Owner::of(comm)?, state)),
        }
    }
}

/// Returns a view that checks these types against the other ranks'. This rank sends a block to
/// itself, so the two types must also agree with each other.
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

/// Unpacks the output of a blocking collective, and any detached receive that has completed.
#[inline]
pub fn finish_blocking(output: Memory) -> Result {
    output.deliver();
    request::unpack_detached();
    Ok(())
}

/// Checks the root. Returns it, and whether this rank is the root.
#[inline]
pub fn root_of(comm: &Comm<'_>, root: c_int) -> Result<(usize, bool)> {
    let (rank, size) = (root as usize, comm.size());
    ensure!(rank < size, MPI_ERR_ROOT, "there is no rank {root} in a communicator of {size}");
    Ok((rank, rank == comm.rank()))
}

/// Returns a collective's input, or `None` for `MPI_IN_PLACE`, and how the output is then used.
#[inline]
pub fn input_of(data: Data) -> Result<(Option<Memory>, Use)> {
    if data.buf.is_in_place() {
        return Ok((None, Use::Update));
    }
    Ok((Some(Memory::new(data, Use::Read)?), Use::Write))
}

/// A buffer with `count` items for each rank.
pub fn for_all(comm: &Comm<'_>, data: Data, usage: Use) -> Result<Memory> {
    let count = natural(data.count, MPI_ERR_COUNT)? * comm.size();
    Memory::of(Items::of(data.buf, count, datatype::committed(data.datatype)?)?, usage)
}

/// Where each rank's block lies in a `Memory`, in bytes.
#[derive(Default)]
pub struct BlockLayout {
    counts: Vec<usize>,
    /// `None` if the blocks are contiguous. Otherwise the gaps may hold anything, such as unmapped
    /// pages or the blocks of the other buffer.
    offsets: Option<Vec<usize>>,
    /// The type of all blocks, unless `types` has one for each.
    pub element: ElementType,
    types: Vec<ElementType>,
}

impl BlockLayout {
    pub fn blocks(&self) -> Blocks<'_> {
        let blocks = match &self.offsets {
            Some(offsets) => Blocks::new(&self.counts, offsets),
            None => Blocks::packed(&self.counts),
        };
        blocks.typed(&self.types)
    }

    /// The element type of a rank's block. An empty block matches any type.
    pub fn type_of(&self, rank: usize) -> ElementType {
        let element = self.types.get(rank).copied().unwrap_or(self.element);
        if self.counts[rank] == 0 { ElementType::BYTES } else { element }
    }

    /// Lays out blocks of one datatype, whose displacements count extents. The blocks are packed
    /// into a copy if one has gaps, or if they overlap `avoided`.
    pub fn of_items(
        comm: &Comm<'_>,
        spread: Spread,
        datatype: MPI_Datatype,
        (usage, avoided): (Use, Span),
    ) -> Result<(Memory, Self)> {
        let (extent, element) =
            (datatype::map(datatype)?.extent(), datatype::element_type(datatype));
        let pieces = pieces(comm, spread, extent, |_| datatype)?;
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
        let layout = Self { counts: lengths(&pieces), offsets, element, types: Vec::new() };
        Ok((Memory::direct(whole), layout))
    }

    /// Packs blocks that each have their own datatype, and whose displacements count bytes.
    pub fn of_bytes(
        comm: &Comm<'_>,
        spread: Spread,
        datatypes: In<MPI_Datatype>,
        usage: Use,
    ) -> Result<(Memory, Self)> {
        let datatypes = datatypes.slice(comm.size())?;
        let pieces = pieces(comm, spread, 1, |rank| datatypes[rank])?;
        let types = pieces.iter().map(|piece| piece.map().element_type()).collect();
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
    Spread { buf, counts, displacements }: Spread,
    unit: isize,
    datatype: impl Fn(usize) -> MPI_Datatype,
) -> Result<Vec<Items>> {
    let blocks = counts.slice(comm.size())?.iter().zip(displacements.slice(comm.size())?);
    let piece = |(rank, (&count, &displacement)): (usize, (&c_int, &c_int))| {
        let offset = unit.checked_mul(displacement as isize).ok_or_else(too_large)?;
        // Programs often pass an invalid datatype for an empty block.
        let datatype = if count == 0 { MPI_BYTE } else { datatype(rank) };
        Items::new(Data { buf: buf.offset(offset), count, datatype })
    };
    heap::collect(blocks.enumerate().map(piece))
}

fn lengths(pieces: &[Items]) -> Vec<usize> {
    pieces.iter().map(|piece| piece.bytes()).collect()
}
