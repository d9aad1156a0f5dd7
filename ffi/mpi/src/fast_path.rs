//! The fast path of the calls that move small messages: contiguous data, valid arguments, and no
//! long wait.
//!
//! Each function either does all that the function of the same name in `calls` would, or does
//! nothing and returns `None`. So only `calls` reports errors.

use tautline::RawRequest;

use crate::communicator::find_view;
use crate::datatype::dense_size;
use crate::pointer::Span;
use crate::prelude::*;
use crate::request::{self, COMPLETE};
use crate::runtime::find_endpoint;

#[inline(always)]
fn dense(buf: Buf, count: c_int, datatype: MPI_Datatype) -> Option<Span> {
    let len = usize::try_from(count).ok()? * dense_size(datatype)?;
    buf.try_span(len)
}

/// Converts a rank and a tag. Returns `None` for a wildcard or `MPI_PROC_NULL`.
#[inline(always)]
fn named(rank: c_int, tag: c_int) -> Option<(u32, u64)> {
    Some((rank.try_into().ok()?, tag.try_into().ok()?))
}

#[inline(always)]
pub fn MPI_Send(
    buf: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
) -> Option<()> {
    let (data, (to, tag)) = (dense(buf, count, datatype)?, named(dest, tag)?);
    find_view(comm)?.send_inlined(to as usize, tag, data.bytes()).map(drop)
}

#[inline(always)]
pub fn MPI_Isend(
    buf: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Option<()> {
    (!request.is_null()).then_some(())?;
    MPI_Send(buf, count, datatype, dest, tag, comm)?;
    request.set(COMPLETE).ok()
}

#[inline(always)]
pub fn MPI_Recv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Option<()> {
    let (into, (source, tag)) = (dense(buf, count, datatype)?, named(source, tag)?);
    let view = find_view(comm).filter(|_| !request::has_detached_data())?;
    status
        .report(view.recv_inlined((source as usize).into(), tag.into(), into.bytes_mut())?.into());
    Some(())
}

#[inline(always)]
pub fn MPI_Irecv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Option<()> {
    let (into, from) = (dense(buf, count, datatype)?, named(source, tag)?);
    let view = find_view(comm).filter(|_| !request.is_null())?;
    let raw = RawRequest::post(&view, from, into.foreign(), request::mark_of(comm)?)?;
    request.set(request::handle_of(raw)).ok()
}

#[inline(always)]
pub fn MPI_Wait(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Option<()> {
    let request = request.slice(1).ok().filter(|_| !request::has_detached_data())?;
    request::complete_fast(&mut request[0], status, |raw| raw.reap_soon(find_endpoint()?))
}
