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

    fn MPI_Bcast / MPI_Ibcast(data: Data, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let memory = Memory::new(data, if is_root { Use::Read } else { Use::Write })?;
        let (span, view) = (memory.span(), view.typed(Types::both(element_type(data.datatype))));
        if let Form::Blocking = form {
            view.broadcast(root, span.bytes_mut())?;
            return finish_blocking(memory);
        }
        form.start((None, memory), &UserOpError::NONE, || view.ibroadcast(root, span.foreign()))
    }

    fn MPI_Gather / MPI_Igather(send: Data, recv: Data, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let (input, usage) = rooted_input(is_root, send)?;
        let output = if is_root { for_all(&view, recv, usage)? } else { Memory::NONE };
        let view = gather_view(&view, send, is_root.then_some(recv.datatype))?;
        run!(form, input, output, view.gather / igather(root, input, output))
    }

    fn MPI_Gatherv / MPI_Igatherv(send: Data, recv: Spread, recvtype: MPI_Datatype, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let (input, usage) = rooted_input(is_root, send)?;
        let (output, layout) = match is_root {
            true => BlockLayout::of_items(&view, recv, recvtype, (usage, Span::EMPTY))?,
            false => (Memory::NONE, BlockLayout::default()),
        };
        let form = form.for_layout(&layout);
        let view = gather_view(&view, send, is_root.then_some(recvtype))?;
        run!(form, input, output, view.gatherv / igatherv(root, input, output, layout.blocks()))
    }

    fn MPI_Scatter / MPI_Iscatter(send: Data, recv: Data, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let all = if is_root { for_all(&view, send, Use::Read)? } else { Memory::NONE };
        let (input, output) = scatter_buffers(all, scatter_output(is_root, recv)?);
        let view = scatter_view(&view, is_root.then_some(send.datatype), recv)?;
        run!(form, input, output, view.scatter / iscatter(root, input, output))
    }

    fn MPI_Scatterv / MPI_Iscatterv(send: Spread, sendtype: MPI_Datatype, recv: Data, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let own = scatter_output(is_root, recv)?;
        let usage = (Use::Read, own.as_ref().map_or(Span::EMPTY, |own| own.span()));
        let (all, layout) = match is_root {
            true => BlockLayout::of_items(&view, send, sendtype, usage)?,
            false => (Memory::NONE, BlockLayout::default()),
        };
        let ((input, output), form) = (scatter_buffers(all, own), form.for_layout(&layout));
        let view = scatter_view(&view, is_root.then_some(sendtype), recv)?;
        run!(form, input, output, view.scatterv / iscatterv(root, input, layout.blocks(), output))
    }

    fn MPI_Allgather / MPI_Iallgather(send: Data, recv: Data) {
        let (input, usage) = input_of(send)?;
        let output = for_all(&view, recv, usage)?;
        let view = gather_view(&view, send, Some(recv.datatype))?;
        run!(form, input, output, view.allgather / iallgather(input, output))
    }

    fn MPI_Allgatherv / MPI_Iallgatherv(send: Data, recv: Spread, recvtype: MPI_Datatype) {
        let (input, usage) = input_of(send)?;
        let (output, layout) = BlockLayout::of_items(&view, recv, recvtype, (usage, Span::EMPTY))?;
        let form = form.for_layout(&layout);
        let view = gather_view(&view, send, Some(recvtype))?;
        run!(form, input, output, view.allgatherv / iallgatherv(input, output, layout.blocks()))
    }

    fn MPI_Alltoall / MPI_Ialltoall(send: Data, recv: Data) {
        let (input, usage) = match send.buf.is_in_place() {
            true => (None, Use::Update),
            false => (Some(for_all(&view, send, Use::Read)?), Use::Write),
        };
        let output = for_all(&view, recv, usage)?;
        let view = gather_view(&view, send, Some(recv.datatype))?;
        run!(form, input, output, view.alltoall / ialltoall(input, output))
    }

    fn MPI_Alltoallv / MPI_Ialltoallv(
        send: Spread, sendtype: MPI_Datatype, recv: Spread, recvtype: MPI_Datatype,
    ) {
        let sent = |output| BlockLayout::of_items(&view, send, sendtype, (Use::Read, output));
        let got = |usage| BlockLayout::of_items(&view, recv, recvtype, (usage, Span::EMPTY));
        alltoallv(&view, form, (!send.buf.is_in_place()).then_some(sent), got)
    }

    fn MPI_Alltoallw / MPI_Ialltoallw(
        send: Spread, sendtypes: In<MPI_Datatype>, recv: Spread, recvtypes: In<MPI_Datatype>,
    ) {
        let sent = |_| BlockLayout::of_bytes(&view, send, sendtypes, Use::Read);
        let got = |usage| BlockLayout::of_bytes(&view, recv, recvtypes, usage);
        alltoallv(&view, form, (!send.buf.is_in_place()).then_some(sent), got)
    }
}

/// The input of a collective in which only the root may pass `MPI_IN_PLACE`.
pub fn rooted_input(is_root: bool, data: Data) -> Result<(Option<Memory>, Use)> {
    let is_allowed = is_root || !data.buf.is_in_place();
    ensure!(is_allowed, MPI_ERR_BUFFER, "only the root can give MPI_IN_PLACE");
    input_of(data)
}

/// The type of this rank's own block, or `None` for `MPI_IN_PLACE`. An empty block matches any
/// type.
#[inline]
fn own_type(Data { buf, count, datatype }: Data) -> Option<ElementType> {
    let element = || if count == 0 { ElementType::BYTES } else { element_type(datatype) };
    (!buf.is_in_place()).then(element)
}

/// The typed view for a gather. This rank sends its `own` block, and may receive `all` blocks.
#[inline]
fn gather_view<'e>(view: &Comm<'e>, own: Data, all: Option<MPI_Datatype>) -> Result<Comm<'e>> {
    let expected = all.map_or(ElementType::BYTES, element_type);
    typed(view, own_type(own).unwrap_or(expected), expected)
}

/// The typed view for a scatter. This rank may send `all` blocks, and receives its `own`.
#[inline]
fn scatter_view<'e>(view: &Comm<'e>, all: Option<MPI_Datatype>, own: Data) -> Result<Comm<'e>> {
    let sent = all.map_or(ElementType::BYTES, element_type);
    typed(view, sent, own_type(own).unwrap_or(sent))
}

/// This rank's output of a scatter, or `None` if the root passes `MPI_IN_PLACE`.
fn scatter_output(is_root: bool, data: Data) -> Result<Option<Memory>> {
    let in_place = is_root && data.buf.is_in_place();
    (!in_place).then(|| Memory::new(data, Use::Write)).transpose()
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
    let view = view.typed(Types { sent: sent.element, expected: received.element, operation: 0 });
    let (sent, received) = (sent.blocks(), received.blocks());
    run!(form, input, output, view.alltoallv / ialltoallv(input, sent, output, received))
}
