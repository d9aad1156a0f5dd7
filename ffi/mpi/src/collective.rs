//! What all collectives share: their buffers, and their blocking and non-blocking forms.

use tautline::{Blocks, Comm};

use crate::datatype::{self, too_large};
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;

/// Defines both forms of each collective from one body, which sees the communicator as `view` and
/// hands `form` to [`run!`].
macro_rules! collectives {
    (|$view:ident, $form:ident| $(
        fn $blocking:ident / $start:ident($($name:ident: $type:ty),* $(,)?) $body:block
    )+) => {$(
        #[inline]
        pub fn $blocking($($name: $type,)* comm: MPI_Comm) -> Result {
            let ($view, $form) = ($crate::communicator::view(comm)?, $crate::collective::Form::Blocking);
            $body
        }

        pub fn $start($($name: $type,)* comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
            request.check()?;
            let $view = $crate::communicator::view(comm)?;
            let $form = $crate::collective::Form::Started(comm, request);
            $body
        }
    )+};
}

/// Calls one of a pair of methods with `arguments`, in which `input` and `output` have become what
/// that method takes. They begin as an `Option<Memory>`, which is `None` in place, and a `Memory`.
macro_rules! run {
    ($form:ident, $input:ident, $output:ident, $view:ident.$blocking:ident / $start:ident $arguments:tt) => {{
        let (source, target) = ($input.as_ref().map(|input| input.span), $output.span);
        match ($form, source) {
            ($crate::collective::Form::Blocking, _) => {
                let copy = source.and_then(|source| $crate::collective::copy_if_interleaved(source, target));
                match (source, target.bytes_mut()) {
                    (Some($input), $output) => {
                        let $input = copy.as_deref().unwrap_or_else(|| $input.bytes());
                        $view.$blocking $arguments?
                    }
                    (None, $output) => {
                        let $input = tautline::InPlace;
                        $view.$blocking $arguments?
                    }
                }
                $crate::collective::conclude($output)
            }
            (form, Some(source)) => form.start($input, $output, || {
                let ($input, $output) = (source.foreign(), target.foreign());
                $view.$start $arguments
            }),
            (form, None) => form.start($input, $output, || {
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
    Started(MPI_Comm, Out<MPI_Request>),
}

impl Form {
    /// Starts a collective, and leaves a request for it unless this form waits.
    pub fn start<B: tautline::Held + 'static>(
        self,
        input: Option<Memory>,
        output: Memory,
        start: impl FnMut() -> Result<tautline::Request<'static, B>, tautline::Failed<B>>,
    ) -> Result {
        let mut state = crate::request::task(crate::request::admitted(start)?, move || {
            drop(input);
            output.deliver();
        });
        match self {
            Self::Blocking => state.wait().error.map_or(Ok(()), Err),
            Self::Started(comm, request) => {
                request.set(crate::request::open(crate::handler::Owner::of(comm)?, state))
            }
        }
    }
}

/// A span includes the gaps between its blocks, in which the other span's blocks may lie. Two
/// slices must not overlap, so the input is then copied.
#[inline]
pub fn copy_if_interleaved(source: Span, target: Span) -> Option<Vec<u8>> {
    source.overlaps(target).then(|| source.bytes().to_vec())
}

/// Ends a blocking collective.
#[inline]
pub fn conclude(output: Memory) -> Result {
    output.deliver();
    crate::request::deliver_strays();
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
    offsets: Option<Vec<usize>>,
}

/// The program's description of a block for each rank.
pub type Described = (Buf, In<c_int>, In<c_int>);

impl Spread {
    pub fn blocks(&self) -> Blocks<'_> {
        match &self.offsets {
            Some(offsets) => Blocks::new(&self.counts, offsets),
            None => Blocks::packed(&self.counts),
        }
    }

    /// Blocks of one datatype, displaced by multiples of its extent.
    pub fn of_items(
        comm: &Comm<'_>,
        described: Described,
        datatype: MPI_Datatype,
        usage: Use,
    ) -> Result<(Memory, Self)> {
        let extent = datatype::map(datatype)?.extent;
        let pieces = pieces(comm, described, extent, |_| datatype)?;
        let Some(spans) = pieces.iter().map(Items::dense).collect::<Option<Vec<_>>>() else {
            return Self::packed(pieces, usage);
        };
        let filled = || spans.iter().filter(|span| span.len() > 0);
        let first = *filled().min_by_key(|span| span.address()).unwrap_or(&Span::EMPTY);
        let offset =
            |span: &Span| if span.len() > 0 { span.address() - first.address() } else { 0 };
        let len = filled().map(|span| offset(span) + span.len()).max().unwrap_or(0);
        let counts = spans.iter().map(|span| span.len()).collect();
        let spread = Self { counts, offsets: Some(spans.iter().map(offset).collect()) };
        Ok((Memory::direct(Buf::from(first).span(len)?), spread))
    }

    /// Blocks with a datatype each, displaced in bytes.
    pub fn of_bytes(
        comm: &Comm<'_>,
        described: Described,
        datatypes: In<MPI_Datatype>,
        usage: Use,
    ) -> Result<(Memory, Self)> {
        let datatypes = datatypes.slice(comm.size())?;
        Self::packed(pieces(comm, described, 1, |rank| datatypes[rank])?, usage)
    }

    fn packed(pieces: Vec<Items>, usage: Use) -> Result<(Memory, Self)> {
        let counts = pieces.iter().map(|piece| piece.bytes).collect();
        Ok((Memory::staged(pieces, usage)?, Self { counts, offsets: None }))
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
    blocks.enumerate().map(piece).collect()
}
