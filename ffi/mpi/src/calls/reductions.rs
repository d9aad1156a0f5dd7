//! The collectives that combine data, and user-defined operations.

use tautline::Types;
use tautline_ffi_common::catch;

use super::collectives::rooted_input;
use crate::collective::{collectives, input_of, root_of, run};
use crate::datatype;
use crate::memory::{Items, Memory, Use};
use crate::prelude::*;
use crate::reduction::{OPERATIONS, Reducer, elements_per_item};
use crate::table::is_predefined;

/// As [`run!`]. In the arguments, `op` stands for the reduction that it does on `datatype`.
macro_rules! reduce {
    (
        $form:ident, $input:ident, $output:ident, $op:ident, $datatype:expr,
        $view:ident.$($call:tt)+
    ) => {
        match &Reducer::new($op, $datatype)? {
            &Reducer::BuiltIn(op, datatype) => {
                let $op = (op, datatype);
                run!($form, $input, $output, $view.$($call)+)
            }
            Reducer::Custom(reduction, failure) => {
                let ($view, $op) = ($view.typed(custom_types($op, $datatype)), reduction);
                run!($form, $input, $output, failure, $view.$($call)+)
            }
        }
    };
}

/// The types that ranks compare for a reduction that is not built into Tautline.
fn custom_types(op: MPI_Op, datatype: MPI_Datatype) -> Types {
    let operation = if is_predefined(op) { op.0 as u16 } else { 0 };
    Types { operation, ..Types::both(datatype::element_type(datatype)) }
}

collectives! {
    |view, form|

    fn MPI_Reduce / MPI_Ireduce(sendbuf: ConstBuf, recv: Data, op: MPI_Op, root: c_int) {
        let (root, is_root) = root_of(&view, root)?;
        let (input, output) = match is_root {
            true => operands(sendbuf, recv)?,
            false => (rooted_input(false, Data { buf: sendbuf, ..recv })?.0, Memory::NONE),
        };
        reduce!(form, input, output, op, recv.datatype,
            view.reduce / ireduce(root, input, output, op))
    }

    fn MPI_Allreduce / MPI_Iallreduce(sendbuf: ConstBuf, recv: Data, op: MPI_Op) {
        let (input, output) = operands(sendbuf, recv)?;
        reduce!(form, input, output, op, recv.datatype,
            view.allreduce / iallreduce(input, output, op))
    }

    fn MPI_Scan / MPI_Iscan(sendbuf: ConstBuf, recv: Data, op: MPI_Op) {
        let (input, output) = operands(sendbuf, recv)?;
        reduce!(form, input, output, op, recv.datatype, view.scan / iscan(input, output, op))
    }

    fn MPI_Exscan / MPI_Iexscan(sendbuf: ConstBuf, recv: Data, op: MPI_Op) {
        // Rank 0 gets no result, and need not have a buffer for one.
        let only = if sendbuf.is_in_place() { recv } else { Data { buf: sendbuf, ..recv } };
        let (input, output) = match view.rank() {
            0 => (None, Memory::new(only, Use::Read)?),
            _ => operands(sendbuf, recv)?,
        };
        reduce!(form, input, output, op, recv.datatype,
            view.exclusive_scan / iexclusive_scan(input, output, op))
    }

    fn MPI_Reduce_scatter_block / MPI_Ireduce_scatter_block(
        sendbuf: ConstBuf, recv: Data, op: MPI_Op,
    ) {
        let own = natural(recv.count, MPI_ERR_COUNT)?;
        let (input, output) =
            reduce_scatter_buffers((sendbuf, own * view.size()), (recv.buf, own), recv.datatype)?;
        reduce!(form, input, output, op, recv.datatype,
            view.reduce_scatter / ireduce_scatter(input, output, op))
    }

    fn MPI_Reduce_scatter / MPI_Ireduce_scatter(
        sendbuf: ConstBuf, recvbuf: Buf, recvcounts: In<c_int>, datatype: MPI_Datatype, op: MPI_Op,
    ) {
        let counts = recvcounts.slice(view.size())?.iter().map(|&n| natural(n, MPI_ERR_COUNT));
        let mut counts = heap::collect(counts)?;
        let (all, own) = (counts.iter().sum(), counts[view.rank()]);
        let (input, output) = reduce_scatter_buffers((sendbuf, all), (recvbuf, own), datatype)?;
        let elements = elements_per_item(op, datatype)?;
        counts.iter_mut().for_each(|count| *count *= elements);
        reduce!(form, input, output, op, datatype,
            view.reduce_scatterv / ireduce_scatterv(input, &counts, output, op))
    }
}

#[inline]
fn operands(sendbuf: Buf, recv: Data) -> Result<(Option<Memory>, Memory)> {
    let apart = sendbuf != recv.buf || recv.count == 0;
    ensure!(apart, MPI_ERR_BUFFER, "both buffers are the same; give MPI_IN_PLACE for the first");
    let (input, usage) = input_of(Data { buf: sendbuf, ..recv })?;
    Ok((input, Memory::new(recv, usage)?))
}

/// The input and output of a reduce-scatter.
fn reduce_scatter_buffers(
    (sendbuf, all): (Buf, usize),
    (recvbuf, own): (Buf, usize),
    datatype: MPI_Datatype,
) -> Result<(Option<Memory>, Memory)> {
    let memory = |buf, count, usage| {
        Memory::of(Items::of(buf, count, datatype::committed(datatype)?)?, usage)
    };
    if sendbuf.is_in_place() {
        return Ok((None, memory(recvbuf, all, Use::Update)?));
    }
    Ok((Some(memory(sendbuf, all, Use::Read)?), memory(recvbuf, own, Use::Write)?))
}

pub fn MPI_Reduce_local(inbuf: ConstBuf, inout: Data, op: MPI_Op) -> Result {
    let left = Memory::new(Data { buf: inbuf, ..inout }, Use::Read)?;
    let right = Memory::new(inout, Use::Update)?;
    let apart = (inbuf != inout.buf || inout.count == 0) && !left.span().overlaps(right.span());
    ensure!(apart, MPI_ERR_BUFFER, "the two buffers overlap");
    let (from, into) = (left.span().bytes(), right.span().bytes_mut());
    match Reducer::new(op, inout.datatype)? {
        Reducer::BuiltIn(op, datatype) => tautline::reduce_local(from, into, (op, datatype))?,
        Reducer::Custom(reduction, failure) => {
            let reduced = catch(|| tautline::reduce_local(from, into, &reduction));
            reduced.map_err(|why| failure.explain(Error::new(MPI_ERR_INTERN, why)))??;
        }
    }
    right.deliver();
    Ok(())
}

pub fn MPI_Op_create(
    function: Callback<MPI_User_function>,
    commute: c_int,
    op: Out<MPI_Op>,
) -> Result {
    op.set_with(|| OPERATIONS.insert((function.check()?, commute != 0)))
}

pub fn MPI_Op_free(op: Out<MPI_Op>) -> Result {
    let handle = op.get()?;
    ensure!(!is_predefined(handle), MPI_ERR_OP, "only an operation that was created can be freed");
    OPERATIONS.remove(handle)?;
    op.set(MPI_OP_NULL)
}

pub fn MPI_Op_commutative(op: MPI_Op, commute: Out<c_int>) -> Result {
    let commutes = match op {
        MPI_REPLACE | MPI_NO_OP => false,
        _ if (MPI_SUM.0..=MPI_MAXLOC.0).contains(&op.0) => true,
        _ => OPERATIONS.get(op)?.1,
    };
    commute.set(commutes.into())
}
