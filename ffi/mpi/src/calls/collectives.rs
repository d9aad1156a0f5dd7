//! The collectives that only move data.

use tautline::{Comm, ElementType, Types};

use crate::collective::{
    BlockLayout, Form, check_own_block, collectives, finish_blocking, for_all, input_of, root_of,
    run, typed,
};
use crate::datatype::element_type;
use crate::memory::{Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::UserOpError;

collectives! {
    |view, form|

    fn MPI_Barrier / MPI_Ibarrier() {
        if let Form::Blocking = form {
            view.barrier()?;
            return finish_blocking(Memory::NONE);
        }
        form.start((None, Memory::NONE), &UserOpError::NONE, || view.ibarrier())
    }

    fn MPI_Bcast / MPI_Ibcast(buffer: Buf, count: c_int, datatype: MPI_Datatype, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let usage = if is_root { Use::Read } else { Use::Write };
        let data = Memory::new(buffer, count, datatype, usage)?;
        let (span, view) = (data.span(), view.typed(Types::both(element_type(datatype))));
        if let Form::Blocking = form {
            view.broadcast(root, span.bytes_mut())?;
            return finish_blocking(data);
        }
        form.start((None, data), &UserOpError::NONE, || view.ibroadcast(root, span.foreign()))
    }

    fn MPI_Gather / MPI_Igather(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) {
        let (root, is_root) = root_of(&view, root)?;
        let (input, usage) = rooted_input(is_root, sendbuf, sendcount, sendtype)?;
        let output = match is_root {
            true => for_all(&view, recvbuf, recvcount, recvtype, usage)?,
            false => Memory::NONE,
        };
        let view = gather_view(&view, (sendbuf, sendcount, sendtype), is_root.then_some(recvtype))?;
        run!(form, input, output, view.gather / igather(root, input, output))
    }

    fn MPI_Gatherv / MPI_Igatherv(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcounts: In<c_int>, displs: In<c_int>, recvtype: MPI_Datatype, root: c_int,
    ) {
        let (root, is_root) = root_of(&view, root)?;
        let (input, usage) = rooted_input(is_root, sendbuf, sendcount, sendtype)?;
        let arguments = (recvbuf, recvcounts, displs);
        let (output, layout) = match is_root {
            true => BlockLayout::of_items(&view, arguments, recvtype, (usage, Span::EMPTY))?,
            false => (Memory::NONE, BlockLayout::default()),
        };
        let form = form.for_layout(&layout);
        let view = gather_view(&view, (sendbuf, sendcount, sendtype), is_root.then_some(recvtype))?;
        run!(form, input, output, view.gatherv / igatherv(root, input, output, layout.blocks()))
    }

    fn MPI_Scatter / MPI_Iscatter(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) {
        let (root, is_root) = root_of(&view, root)?;
        let all = match is_root {
            true => for_all(&view, sendbuf, sendcount, sendtype, Use::Read)?,
            false => Memory::NONE,
        };
        let own = scatter_output(is_root, recvbuf, recvcount, recvtype)?;
        let (input, output) = scatter_buffers(all, own);
        let view =
            scatter_view(&view, is_root.then_some(sendtype), (recvbuf, recvcount, recvtype))?;
        run!(form, input, output, view.scatter / iscatter(root, input, output))
    }

    fn MPI_Scatterv / MPI_Iscatterv(
        sendbuf: ConstBuf, sendcounts: In<c_int>, displs: In<c_int>, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) {
        let (root, is_root) = root_of(&view, root)?;
        let own = scatter_output(is_root, recvbuf, recvcount, recvtype)?;
        let usage = (Use::Read, own.as_ref().map_or(Span::EMPTY, |own| own.span()));
        let (all, layout) = match is_root {
            true => BlockLayout::of_items(&view, (sendbuf, sendcounts, displs), sendtype, usage)?,
            false => (Memory::NONE, BlockLayout::default()),
        };
        let ((input, output), form) = (scatter_buffers(all, own), form.for_layout(&layout));
        let view =
            scatter_view(&view, is_root.then_some(sendtype), (recvbuf, recvcount, recvtype))?;
        run!(form, input, output, view.scatterv / iscatterv(root, input, layout.blocks(), output))
    }

    fn MPI_Allgather / MPI_Iallgather(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcount: c_int, recvtype: MPI_Datatype,
    ) {
        let (input, usage) = input_of(sendbuf, sendcount, sendtype)?;
        let output = for_all(&view, recvbuf, recvcount, recvtype, usage)?;
        let view = gather_view(&view, (sendbuf, sendcount, sendtype), Some(recvtype))?;
        run!(form, input, output, view.allgather / iallgather(input, output))
    }

    fn MPI_Allgatherv / MPI_Iallgatherv(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcounts: In<c_int>, displs: In<c_int>, recvtype: MPI_Datatype,
    ) {
        let (input, usage) = input_of(sendbuf, sendcount, sendtype)?;
        let arguments = (recvbuf, recvcounts, displs);
        let (output, layout) =
            BlockLayout::of_items(&view, arguments, recvtype, (usage, Span::EMPTY))?;
        let form = form.for_layout(&layout);
        let view = gather_view(&view, (sendbuf, sendcount, sendtype), Some(recvtype))?;
        run!(form, input, output, view.allgatherv / iallgatherv(input, output, layout.blocks()))
    }

    fn MPI_Alltoall / MPI_Ialltoall(
        sendbuf: ConstBuf, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcount: c_int, recvtype: MPI_Datatype,
    ) {
        let (input, usage) = match sendbuf.is_in_place() {
            true => (None, Use::Update),
            false => (Some(for_all(&view, sendbuf, sendcount, sendtype, Use::Read)?), Use::Write),
        };
        let output = for_all(&view, recvbuf, recvcount, recvtype, usage)?;
        let view = gather_view(&view, (sendbuf, sendcount, sendtype), Some(recvtype))?;
        run!(form, input, output, view.alltoall / ialltoall(input, output))
    }

    fn MPI_Alltoallv / MPI_Ialltoallv(
        sendbuf: ConstBuf, sendcounts: In<c_int>, sdispls: In<c_int>, sendtype: MPI_Datatype,
        recvbuf: Buf, recvcounts: In<c_int>, rdispls: In<c_int>, recvtype: MPI_Datatype,
    ) {
        let (from, into) = ((sendbuf, sendcounts, sdispls), (recvbuf, recvcounts, rdispls));
        let sent = |output| BlockLayout::of_items(&view, from, sendtype, (Use::Read, output));
        let got = |usage| BlockLayout::of_items(&view, into, recvtype, (usage, Span::EMPTY));
        alltoallv(&view, form, (!sendbuf.is_in_place()).then_some(sent), got)
    }

    fn MPI_Alltoallw / MPI_Ialltoallw(
        sendbuf: ConstBuf, sendcounts: In<c_int>, sdispls: In<c_int>, sendtypes: In<MPI_Datatype>,
        recvbuf: Buf, recvcounts: In<c_int>, rdispls: In<c_int>, recvtypes: In<MPI_Datatype>,
    ) {
        let (from, into) = ((sendbuf, sendcounts, sdispls), (recvbuf, recvcounts, rdispls));
        let sent = |_| BlockLayout::of_bytes(&view, from, sendtypes, Use::Read);
        let got = |usage| BlockLayout::of_bytes(&view, into, recvtypes, usage);
        alltoallv(&view, form, (!sendbuf.is_in_place()).then_some(sent), got)
    }
}

/// The input of a collective in which only the root may pass `MPI_IN_PLACE`.
pub fn rooted_input(
    is_root: bool,
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
) -> Result<(Option<Memory>, Use)> {
    ensure!(is_root || !buf.is_in_place(), MPI_ERR_BUFFER, "only the root can give MPI_IN_PLACE");
    input_of(buf, count, datatype)
}

/// The type of this rank's own block, or `None` for `MPI_IN_PLACE`. An empty block matches any
/// type.
#[inline]
fn own_type((buf, count, datatype): (Buf, c_int, MPI_Datatype)) -> Option<ElementType> {
    let element = || if count == 0 { ElementType::BYTES } else { element_type(datatype) };
    (!buf.is_in_place()).then(element)
}

/// The typed view for a gather. This rank sends its `own` block, and may receive `all` blocks.
#[inline]
fn gather_view<'e>(
    view: &Comm<'e>,
    own: (Buf, c_int, MPI_Datatype),
    all: Option<MPI_Datatype>,
) -> Result<Comm<'e>> {
    let expected = all.map_or(ElementType::BYTES, element_type);
    typed(view, own_type(own).unwrap_or(expected), expected)
}

/// The typed view for a scatter. This rank may send `all` blocks, and receives its `own`.
#[inline]
fn scatter_view<'e>(
    view: &Comm<'e>,
    all: Option<MPI_Datatype>,
    own: (Buf, c_int, MPI_Datatype),
) -> Result<Comm<'e>> {
    let sent = all.map_or(ElementType::BYTES, element_type);
    typed(view, sent, own_type(own).unwrap_or(sent))
}

/// This rank's output of a scatter, or `None` if the root passes `MPI_IN_PLACE`.
fn scatter_output(
    is_root: bool,
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
) -> Result<Option<Memory>> {
    let in_place = is_root && buf.is_in_place();
    (!in_place).then(|| Memory::new(buf, count, datatype, Use::Write)).transpose()
}

/// The input and output of a scatter. With `MPI_IN_PLACE`, the root's blocks are passed as the
/// output.
fn scatter_buffers(all: Memory, own: Option<Memory>) -> (Option<Memory>, Memory) {
    match own {
        Some(own) => (Some(all), own),
        None => (None, all),
    }
}

/// Runs an all-to-all with uneven blocks. `sent` gets the output's span, and is `None` for
/// `MPI_IN_PLACE`.
fn alltoallv(
    view: &Comm<'static>,
    form: Form,
    sent: Option<impl FnOnce(Span) -> Result<(Memory, BlockLayout)>>,
    received: impl FnOnce(Use) -> Result<(Memory, BlockLayout)>,
) -> Result {
    let (output, received) = received(if sent.is_some() { Use::Write } else { Use::Update })?;
    let (input, sent) = sent.map(|sent| sent(output.span())).transpose()?.unzip();
    let form = sent.iter().fold(form.for_layout(&received), Form::for_layout);
    let sent = sent.as_ref().unwrap_or(&received);
    check_own_block(sent.type_of(view.rank()), received.type_of(view.rank()))?;
    let view =
        view.typed(Types { sent: sent.element(), expected: received.element(), operation: 0 });
    let (sent, received) = (sent.blocks(), received.blocks());
    run!(form, input, output, view.alltoallv / ialltoallv(input, sent, output, received))
}
