//! The calls on the thread-safe handle.

use std::os::fd::IntoRawFd;
use std::time::Duration;

use tautline::{Endpoint, Handle};

use super::collectives::tautline_collective;
use crate::boundary::report;
use crate::operation::Kind;
use crate::pointer::Context;
use crate::prelude::*;
use crate::shared::tautline_shared;
use crate::state::on_state;

/// A flag for sharing: start no progress thread, as the caller will call `tautline_shared_turn`.
pub const TAUTLINE_FLAG_NO_THREAD: u32 = 1 << 10;

/// A callback for `tautline_shared_call`. It may make any call on `endpoint`, except those that
/// close or share it, or that make a request, a taken message, a queue or an export. It must
/// return, must not keep `endpoint`, and must not wait on, turn, close or free the shared handle.
pub type tautline_shared_callback = Option<
    extern "C-unwind" fn(
        endpoint: Ptr<tautline_endpoint>,
        context: Context,
        error: Out<tautline_error>,
    ) -> tautline_result,
>;

/// Runs a call that submits an operation on a communicator.
fn submit(
    shared: Ptr<tautline_shared>,
    comm: tautline_comm,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
    start: impl FnOnce(Handle) -> Result<Kind>,
) -> tautline_result {
    boundary(error, || operation.set("operation", || shared.get("shared")?.submit(comm, start)))
}

/// Moves an endpoint into a handle that any thread may use. The endpoint must have no request,
/// taken message, queue or export. Its other handles stay valid. It then counts as closed, and must
/// still be freed. `flags` is 0 or `TAUTLINE_FLAG_NO_THREAD`. If a thread or a descriptor cannot be
/// created, this gives `TAUTLINE_ERROR_LOCAL`, and the endpoint has left its job.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_share(
    endpoint: Ptr<tautline_endpoint>,
    flags: u32,
    shared: Out<Ptr<tautline_shared>>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_state(endpoint, error, |state| {
        shared.set("shared", || {
            let is_manual = has_flag(flags, TAUTLINE_FLAG_NO_THREAD)?;
            if !state.borrowers.is_empty() {
                return Err(Error::invalid(
                    "the endpoint still has a request, a taken message, a queue or an export",
                ));
            }
            let (endpoint, objects) = state.take()?;
            Ok(Ptr::new(tautline_shared::new(endpoint, objects, is_manual)?))
        })
    })
}

/// As `tautline_comm_isend`. One thread's operations start in the order of its calls.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_isend(
    shared: Ptr<tautline_shared>,
    comm: tautline_comm,
    to: usize,
    tag: u64,
    data: In<c_void>,
    bytes: usize,
    flags: u32,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
) -> tautline_result {
    submit(shared, comm, operation, error, |handle| {
        let data = data.span(bytes, "data")?.foreign();
        Ok(Kind::Message(match has_flag(flags, TAUTLINE_FLAG_SYNCHRONOUS)? {
            true => handle.issend(to, tag, data)?,
            false => handle.isend(to, tag, data)?,
        }))
    })
}

/// As `tautline_comm_irecv`. An interrupted receive from any source ends with the failure that
/// interrupted it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_irecv(
    shared: Ptr<tautline_shared>,
    comm: tautline_comm,
    from: usize,
    tag: u64,
    into: Out<c_void>,
    capacity: usize,
    flags: u32,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
) -> tautline_result {
    submit(shared, comm, operation, error, |handle| {
        let ((from, tag), into) = (pattern(from, tag, flags)?, into.span(capacity, "into")?);
        Ok(Kind::Message(handle.irecv(from, tag, into.foreign())?))
    })
}

/// As `tautline_comm_icollective`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_icollective(
    shared: Ptr<tautline_shared>,
    comm: tautline_comm,
    collective: In<tautline_collective>,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
) -> tautline_result {
    let result = submit(shared, comm, operation, error, |handle| {
        let collective = collective.tagged("collective")?.check()?;
        Ok(Kind::Collective(handle.start((), move |comm, ()| collective.start(comm))?))
    });
    if result != TAUTLINE_ERROR_OUT_OF_MEMORY {
        return result;
    }
    // This result tells the caller that the turn is used up. If the skip cannot be submitted
    // either, the caller must repeat the call instead.
    let skip_turn = || {
        let shared = shared.get("shared")?;
        let id = shared.comm_id(comm)?;
        let skip = move |endpoint: &Endpoint| endpoint.comm(id).map(|comm| comm.skip_collective());
        shared.handle().call(skip).map(drop).map_err(Error::from)
    };
    let retry =
        |_| report(Error::new(TAUTLINE_ERROR_RETRY, "there is no memory for it yet"), error);
    skip_turn().map_or_else(retry, |()| result)
}

/// Runs `callback` on the thread that drives the endpoint. The callback's result and error become
/// the operation's. If it returns `TAUTLINE_PENDING`, it is called again whenever anything may have
/// changed. While it blocks, no other operation starts or ends.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_call(
    shared: Ptr<tautline_shared>,
    callback: tautline_shared_callback,
    context: Context,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
) -> tautline_result {
    submit(shared, TAUTLINE_WORLD, operation, error, |handle| {
        let callback = callback.ok_or(Error::new(TAUTLINE_ERROR_POINTER, "`callback` is null"))?;
        let objects = shared.get("shared")?.objects();
        Ok(Kind::Call(handle.until(move |endpoint| {
            objects.run_callback(endpoint, |lent, error| callback(lent, context, error))
        })?))
    })
}

/// Waits for an operation and returns its outcome, or gives `TAUTLINE_PENDING`. After the outcome,
/// the handle is stale and the buffers may be reused. If several threads wait, only one gets the
/// outcome.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_operation_wait(
    shared: Ptr<tautline_shared>,
    operation: tautline_operation,
    timeout_ns: i64,
    status: Out<tautline_status>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let (shared, status) = (shared.get("shared")?, status.optional("status")?);
        shared.wait(operation, timeout(timeout_ns)).map(|done| status.write(done))
    })
}

/// As `tautline_request_cancel`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_operation_cancel(
    shared: Ptr<tautline_shared>,
    operation: tautline_operation,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || shared.get("shared")?.cancel(operation))
}

/// Waits until it is worth trying again after `TAUTLINE_ERROR_RETRY`, or gives `TAUTLINE_PENDING`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_wait_room(
    shared: Ptr<tautline_shared>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let mut room = shared.get("shared")?.handle().room();
        let room = room.wait_timeout(timeout(timeout_ns).unwrap_or(Duration::MAX));
        room.ok_or(Error::pending("too many operations are still open"))
    })
}

/// Drives a handle that has no progress thread. It starts the submitted operations, and makes
/// progress. If `idle` is true, the caller may check its operations and then sleep on the
/// descriptor. Once any thread has closed the handle, the descriptor stays readable and this gives
/// `TAUTLINE_ERROR_CLOSED`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_turn(
    shared: Ptr<tautline_shared>,
    idle: Out<bool>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || idle.set("idle", || shared.get("shared")?.manual_pump()?.turn()))
}

/// Makes the descriptor for `tautline_shared_turn`. The caller closes it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_descriptor(
    shared: Ptr<tautline_shared>,
    descriptor: Out<c_int>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        descriptor.set("descriptor", || {
            Ok(shared.get("shared")?.manual_pump()?.descriptor()?.into_raw_fd())
        })
    })
}

/// Closes the endpoint as `tautline_endpoint_close` does. Every operation has ended afterwards, and
/// can still be waited for. Regions live until the handle is freed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_close(
    shared: Ptr<tautline_shared>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || Ok(shared.get("shared")?.close()?))
}

/// As `tautline_shared_close`, with a timeout. The timeout also limits a close that another thread
/// has begun. If it expires, the error says what was not delivered.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_close_within(
    shared: Ptr<tautline_shared>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let shared = shared.get("shared")?;
        Ok(shared.finish_close(shared.handle().close_by(timeout(timeout_ns)))?)
    })
}

/// Closes a shared handle, ignoring the result, and frees it. No other thread may be using it. Null
/// is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_free(shared: Ptr<tautline_shared>) {
    shared.free(|_| Ok(()));
}
