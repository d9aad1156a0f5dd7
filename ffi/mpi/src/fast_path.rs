//! The calls that move messages, and the allreduce, for contiguous data and plain arguments.
//!
//! Each function does all that the function of the same name in `calls` would. For any other
//! arguments it does nothing and returns `None`, so only `calls` checks and words them.

use tautline::Comm;
use tautline::raw::{self, RawRequest, RawSend, Reaper, SendMode};

use crate::communicator::{find_view, in_turn};
use crate::datatype::{Predefined, dense_size};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::{UserOpError, built_in};
use crate::request::{self, COMPLETE, Completion, Direction};
use crate::runtime::find_endpoint;

#[inline(always)]
fn dense(Data { buf, count, datatype }: Data) -> Option<Span> {
    let len = usize::try_from(count).ok()? * dense_size(datatype)?;
    buf.try_span(len)
}

/// Converts a rank and a tag. Returns `None` for a wildcard, `MPI_PROC_NULL` or a wrong value.
#[inline(always)]
fn named(view: &Comm<'_>, Envelope { rank, tag, .. }: Envelope) -> Option<(usize, u64)> {
    // A negative rank becomes one that is too high.
    let rank = rank as u32 as usize;
    (rank < view.size() && tag >= 0).then_some((rank, tag as u32 as u64))
}

#[inline(always)]
pub fn MPI_Send(data: Data, to: Envelope) -> Option<Result> {
    let (data, view) = (dense(data)?, find_view(to.comm)?);
    let (to, tag) = named(&view, to)?;
    Some(raw::send(&view, to, tag, data.bytes()).map_err(Error::from))
}

#[inline(always)]
pub fn MPI_Isend(data: Data, to: Envelope, request: Out<MPI_Request>) -> Option<Result> {
    start_send(dense(data)?, to, SendMode::Standard, request)
}

#[inline(always)]
pub fn MPI_Issend(data: Data, to: Envelope, request: Out<MPI_Request>) -> Option<Result> {
    start_send(dense(data)?, to, SendMode::Synchronous, request)
}

#[inline(always)]
fn start_send(
    data: Span,
    envelope: Envelope,
    mode: SendMode,
    request: Out<MPI_Request>,
) -> Option<Result> {
    let view = find_view(envelope.comm)?;
    let to = named(&view, envelope).filter(|_| !request.is_null())?;
    let cookie = request::cookie_of(envelope.comm, Direction::Send)?;
    Some(request.set(match RawRequest::send(&view, to, (data.foreign(), mode), cookie)? {
        RawSend::Done => COMPLETE,
        RawSend::Pending(raw) => request::handle_of(raw),
    }))
}

#[inline(always)]
pub fn MPI_Recv(data: Data, from: Envelope, status: Out<MPI_Status>) -> Option<Result> {
    let (into, view) = (dense(data)?, find_view(from.comm)?);
    let (from, tag) = named(&view, from).filter(|_| !request::has_detached_data())?;
    Some(match raw::recv(&view, from, tag, into.bytes_mut()) {
        Ok(received) => {
            status.report(received.into());
            Ok(())
        }
        Err(error) => report_failure(error, status),
    })
}

#[cold]
fn report_failure(error: tautline::Error, status: Out<MPI_Status>) -> Result {
    Completion::received(Err(error), None).report(status)
}

#[inline(always)]
pub fn MPI_Irecv(data: Data, envelope: Envelope, request: Out<MPI_Request>) -> Option<Result> {
    let (into, view) = (dense(data)?, find_view(envelope.comm)?);
    let from = named(&view, envelope).filter(|_| !request.is_null())?;
    let cookie = request::cookie_of(envelope.comm, Direction::Receive)?;
    let raw = RawRequest::receive(&view, from, into.foreign(), cookie)?;
    Some(request.set(request::handle_of(raw)))
}

#[inline(always)]
pub fn MPI_Wait(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Option<Result> {
    let request = request.slice(1).ok().filter(|_| !request::has_detached_data())?;
    request::complete_fast(&mut request[0], status, |raw| raw.reap_soon(find_endpoint()?)).map(Ok)
}

#[inline(always)]
pub fn MPI_Test(
    request: Out<MPI_Request>,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Option<Result> {
    let request = &mut request.slice(1).ok().filter(|_| !request::has_detached_data())?[0];
    let (endpoint, raw) =
        (find_endpoint()?, request::raw_of(*request).filter(|_| !flag.is_null())?);
    let is_done = raw.test(endpoint)?;
    if is_done {
        request::complete_fast(request, status, |raw| Reaper::new(endpoint).reap(raw))?;
    }
    Some(flag.set(is_done.into()))
}

#[inline(always)]
pub fn MPI_Allreduce(sendbuf: ConstBuf, recv: Data, op: MPI_Op, comm: MPI_Comm) -> Option<Result> {
    let (input, output) = (dense(Data { buf: sendbuf, ..recv })?, dense(recv)?);
    let (view, op) = (find_view(comm)?, built_in(op, Predefined::get(recv.datatype)?)?);
    (recv.count > 0 && !input.overlaps(output) && !request::has_detached_data()).then_some(())?;
    Some(in_turn(view, Comm::skip_collective, || {
        let reduced = view.allreduce(input.bytes(), output.bytes_mut(), op);
        reduced.map_err(|error| UserOpError::NONE.explain(error))
    }))
}
