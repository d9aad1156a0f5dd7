//! Sending, receiving and probing.

use tautline::{Comm, Failed, Gather, Payload, Request};

use crate::prelude::*;

#[inline]
fn isend<B: Payload>(
    comm: Comm<'static>,
    (to, tag, synchronous): (usize, u64, bool),
    data: B,
) -> Result<Request<'static, B>, Failed<B>> {
    if synchronous { comm.issend(to, tag, data) } else { comm.isend(to, tag, data) }
}

/// Sends a message, and returns once it will arrive without any further call by this rank. A
/// message that is large, or exceeds the receiver's eager budget, waits for its receive. `flags` is
/// 0 or `TAUTLINE_FLAG_SYNCHRONOUS`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_send(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    to: usize,
    tag: u64,
    data: In<c_void>,
    bytes: usize,
    flags: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        let data = data.span(bytes, "data")?;
        Ok(match has_flag(flags, TAUTLINE_FLAG_SYNCHRONOUS)? {
            true => comm.ssend(to, tag, data.bytes()),
            false => comm.send(to, tag, data.bytes()),
        }?)
    })
}

/// Starts a `tautline_comm_send`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_isend(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    to: usize,
    tag: u64,
    data: In<c_void>,
    bytes: usize,
    flags: u32,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let envelope = (to, tag, has_flag(flags, TAUTLINE_FLAG_SYNCHRONOUS)?);
        let data = data.span(bytes, "data")?.foreign();
        state.start(request, || isend(comm, envelope, data))
    })
}

/// As `tautline_comm_isend`, for several buffers that form one message. The array `parts` may be
/// reused on return.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_isend_gathered(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    to: usize,
    tag: u64,
    parts: In<tautline_slice>,
    count: usize,
    flags: u32,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let envelope = (to, tag, has_flag(flags, TAUTLINE_FLAG_SYNCHRONOUS)?);
        let part = |part: &tautline_slice| Ok(part.data.span(part.bytes, "data")?.foreign());
        let parts =
            Gather(heap::collect::<_, Error>(parts.slice(count, "parts")?.iter().map(part))?);
        state.start(request, || isend(comm, envelope, parts))
    })
}

/// Receives a message into the start of `into`. `from` may be `TAUTLINE_ANY_SOURCE`, and `flags` is
/// 0 or `TAUTLINE_FLAG_ANY_TAG`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_recv(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    from: usize,
    tag: u64,
    into: Out<c_void>,
    capacity: usize,
    flags: u32,
    status: Out<tautline_status>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        let ((from, tag), status) = (pattern(from, tag, flags)?, status.optional("status")?);
        status.write(comm.recv(from, tag, into.span(capacity, "into")?.bytes_mut())?.into());
        Ok(())
    })
}

/// Starts a `tautline_comm_recv`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_irecv(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    from: usize,
    tag: u64,
    into: Out<c_void>,
    capacity: usize,
    flags: u32,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let ((from, tag), into) = (pattern(from, tag, flags)?, into.span(capacity, "into")?);
        state.start(request, || comm.irecv(from, tag, into.foreign()))
    })
}

/// Sends and receives at once, so that ranks which exchange messages cannot deadlock. `flags`
/// applies to the receive.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_sendrecv(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    to: usize,
    send_tag: u64,
    data: In<c_void>,
    bytes: usize,
    from: usize,
    recv_tag: u64,
    into: Out<c_void>,
    capacity: usize,
    flags: u32,
    status: Out<tautline_status>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        let ((from, tag), status) = (pattern(from, recv_tag, flags)?, status.optional("status")?);
        let into = into.span(capacity, "into")?;
        let data = data.span_apart(bytes, "data", into)?;
        let received =
            comm.sendrecv((to, send_tag, data.bytes()), (from, tag, into.bytes_mut()))?;
        status.write(received.into());
        Ok(())
    })
}

/// Describes a message that could be received, or gives `TAUTLINE_PENDING`. If `message` is not
/// null, the call also takes the message, so that no other receive can match it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_probe(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    from: usize,
    tag: u64,
    flags: u32,
    timeout_ns: i64,
    status: Out<tautline_status>,
    message: Out<tautline_message>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let ((from, tag), status) = (pattern(from, tag, flags)?, status.optional("status")?);
        let (message, why) = (message.optional("message")?, "no such message has arrived");
        let found = if message.is_wanted() {
            state.check_owned()?;
            let wait = |timeout| comm.within(timeout).mprobe(from, tag);
            state.borrowers.messages.reserve()?;
            let taken = within(timeout_ns, why, || comm.try_mprobe(from, tag), wait)?;
            let found = taken.status();
            message.write(state.borrowers.messages.insert(|| Ok(taken))?);
            found
        } else {
            let wait = |timeout| comm.within(timeout).probe(from, tag);
            within(timeout_ns, why, || comm.try_probe(from, tag), wait)?
        };
        status.write(found.into());
        Ok(())
    })
}

/// Starts to receive a message that a probe has taken. The message's handle becomes stale.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_message_irecv(
    endpoint: Ptr<tautline_endpoint>,
    message: tautline_message,
    into: Out<c_void>,
    capacity: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        let into = into.span(capacity, "into")?;
        request.check("request")?;
        state.borrowers.requests.reserve()?;
        let message = state.borrowers.messages.remove(message)?;
        state.start(request, || message.irecv(into.foreign()))
    })
}

/// Gives back a message that a probe has taken, for the next receive that matches it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_message_free(
    endpoint: Ptr<tautline_endpoint>,
    message: tautline_message,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| state.borrowers.messages.remove(message).map(drop))
}
