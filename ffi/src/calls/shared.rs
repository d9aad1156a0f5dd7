//! The thread-safe handle.

use std::os::fd::IntoRawFd;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use tautline::{Endpoint, Handle};

use super::collectives::tautline_collective;
use crate::operation::{Awaited, Kind};
use crate::pointer::{self, Context};
use crate::prelude::*;
use crate::state::{Comms, Kept, on_state};
use crate::table::Table;
use crate::turner::Turner;

/// A flag for sharing: start no progress thread, as the caller will call `tautline_shared_turn`.
pub const TAUTLINE_FLAG_NO_THREAD: u32 = 1 << 10;

/// Work for `tautline_shared_call`. It may make any call on `endpoint` that neither ends it nor
/// makes a request, a taken message, a queue or an export. It must return, must not keep
/// `endpoint`, and must not wait on, turn, close or free the shared handle.
pub type tautline_shared_callback = Option<
    extern "C-unwind" fn(
        endpoint: Ptr<tautline_endpoint>,
        context: Context,
        error: Out<tautline_error>,
    ) -> tautline_result,
>;

/// An endpoint that has been shared. Thread rule: any number of threads may use it at once, until
/// it is freed.
pub struct tautline_shared {
    handle: Handle,
    operations: Mutex<Table<Arc<Awaited>>>,
    /// One of these two drives the endpoint, until it has closed.
    turner: Option<Turner>,
    thread: Mutex<Option<JoinHandle<tautline::Result<()>>>>,
    estate: Arc<Estate>,
}

static_assertions::assert_impl_all!(tautline_shared: Sync);

/// The objects that came with the endpoint, or that callbacks have made since.
struct Estate {
    /// `None` while a callback has them.
    kept: Mutex<Option<Kept>>,
    /// A copy, so that no thread waits for a callback, and whether there was no memory to update it.
    comms: Mutex<(Comms, bool)>,
}

impl Estate {
    /// `None` if the callback wants to be called again.
    fn call(
        &self,
        endpoint: &Endpoint,
        callback: impl FnOnce(Ptr<tautline_endpoint>, Out<tautline_error>) -> tautline_result,
    ) -> Option<Result> {
        let kept = lock(&self.kept).take().expect("callbacks run one at a time");
        let mut error = Error::invalid("the callback has failed").describe();
        let (kept, result) = tautline_endpoint::lend(endpoint, kept, |lent| {
            pointer::lend(lent, &mut error, callback)
        });
        // What the callback has done stands. Without the memory, `find` copies later.
        {
            let (copy, is_behind) = &mut *lock(&self.comms);
            *is_behind = copy.mirror(&kept.comms).is_err();
        }
        *lock(&self.kept) = Some(kept);
        match result {
            TAUTLINE_PENDING => None,
            TAUTLINE_OK => Some(Ok(())),
            _ => Some(Err(Error::Relayed(Box::new(tautline_error { result, ..error })))),
        }
    }

    fn find(&self, comm: tautline_comm) -> Result<tautline::CommId> {
        let (copy, is_behind) = &mut *lock(&self.comms);
        if *is_behind && copy.get(comm).is_err() {
            let lack =
                || Error::new(TAUTLINE_ERROR_OUT_OF_MEMORY, "there was no memory to list it");
            copy.mirror(&lock(&self.kept).as_ref().ok_or_else(lack)?.comms)?;
            *is_behind = false;
        }
        Ok(copy.get(comm)?.0)
    }
}

impl tautline_shared {
    fn turner(&self) -> Result<&Turner> {
        self.turner.as_ref().ok_or_else(|| Error::invalid("a progress thread drives this handle"))
    }

    fn close(&self) -> tautline::Result<()> {
        self.await_close(self.handle.close())
    }

    fn await_close(
        &self,
        closing: tautline::Operation<tautline::Result<()>>,
    ) -> tautline::Result<()> {
        self.turner.iter().for_each(Turner::close);
        if let Some(thread) = lock(&self.thread).take() {
            // Its result is that of `closing`.
            _ = thread.join();
        }
        closing.wait()
    }
}

impl Drop for tautline_shared {
    fn drop(&mut self) {
        _ = self.close();
    }
}

/// Runs a call that submits an operation on a communicator.
fn submit(
    shared: Ptr<tautline_shared>,
    comm: tautline_comm,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
    begin: impl FnOnce(Handle, &Arc<Estate>) -> Result<Kind>,
) -> tautline_result {
    boundary(error, || {
        operation.set("operation", || {
            let shared = shared.get("shared")?;
            let id = shared.estate.find(comm)?;
            // An operation that has begun must get its handle, so the handle comes first.
            let awaited = Arc::<Awaited>::default();
            let operation = lock(&shared.operations).insert(|| Ok(awaited.clone()))?;
            let kind = begin(shared.handle.on(id), &shared.estate);
            awaited.set(kind.inspect_err(|_| _ = lock(&shared.operations).remove(operation))?);
            Ok(operation)
        })
    })
}

/// Moves an endpoint behind a handle that any thread may use. It must have no request, taken
/// message, queue or export; its other handles stay good. The endpoint then counts as closed, and
/// must still be freed. `flags` is 0 or `TAUTLINE_FLAG_NO_THREAD`. If no thread or descriptor can
/// be had, this gives `TAUTLINE_ERROR_LOCAL` and the endpoint has left its job.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_share(
    endpoint: Ptr<tautline_endpoint>,
    flags: u32,
    shared: Out<Ptr<tautline_shared>>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_state(endpoint, error, |state| {
        shared.set("shared", || {
            let turned = has_flag(flags, TAUTLINE_FLAG_NO_THREAD)?;
            if !state.open.is_empty() {
                return Err(Error::invalid(
                    "the endpoint still has a request, a taken message, a queue or an export",
                ));
            }
            let mut comms = Comms::new();
            comms.mirror(&state.kept.comms)?;
            let (endpoint, kept) = state.take()?;
            let (handle, pump) = endpoint.share();
            let (turner, thread) =
                if turned { (Some(Turner::new(pump)?), None) } else { (None, Some(pump.spawn()?)) };
            Ok(Ptr::new(tautline_shared {
                handle,
                operations: Mutex::new(Table::new("operation")),
                turner,
                thread: Mutex::new(thread),
                estate: Arc::new(Estate {
                    comms: Mutex::new((comms, false)),
                    kept: Mutex::new(Some(kept)),
                }),
            }))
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
    submit(shared, comm, operation, error, |handle, _| {
        let data = data.span(bytes, "data")?.foreign();
        Ok(Kind::Message(match has_flag(flags, TAUTLINE_FLAG_SYNCHRONOUS)? {
            true => handle.issend(to, tag, data)?,
            false => handle.isend(to, tag, data)?,
        }))
    })
}

/// As `tautline_comm_irecv`. A receive from any source that is interrupted ends with that failure.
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
    submit(shared, comm, operation, error, |handle, _| {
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
    let result = submit(shared, comm, operation, error, |handle, _| {
        let collective = collective.tagged("collective")?.check()?;
        Ok(Kind::Collective(handle.start((), move |comm, ()| collective.start(comm))?))
    });
    if result != TAUTLINE_ERROR_OUT_OF_MEMORY {
        return result;
    }
    // That result says that the turn is used up. If it cannot be, the call is to be repeated.
    let skip_turn = || {
        let shared = shared.get("shared")?;
        let id = shared.estate.find(comm)?;
        let skip = move |endpoint: &Endpoint| endpoint.comm(id).map(|comm| comm.skip_collective());
        shared.handle.call(skip).map(drop).map_err(Error::from)
    };
    let retry = |_| Error::new(TAUTLINE_ERROR_RETRY, "there is no memory for it yet").report(error);
    skip_turn().map_or_else(retry, |()| result)
}

/// Has the thread that drives the endpoint run `callback`, whose result and error become the
/// operation's. If it returns `TAUTLINE_PENDING`, it is called again whenever anything may have
/// changed. While it blocks, no other operation starts or ends.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_call(
    shared: Ptr<tautline_shared>,
    callback: tautline_shared_callback,
    context: Context,
    operation: Out<tautline_operation>,
    error: Out<tautline_error>,
) -> tautline_result {
    submit(shared, TAUTLINE_WORLD, operation, error, |handle, estate| {
        let callback = callback.ok_or(Error::new(TAUTLINE_ERROR_POINTER, "`callback` is null"))?;
        let estate = estate.clone();
        Ok(Kind::Call(handle.until(move |endpoint| {
            estate.call(endpoint, |lent, error| callback(lent, context, error))
        })?))
    })
}

/// Waits for an operation and returns its outcome, which ends the handle and frees the buffers, or
/// gives `TAUTLINE_PENDING`. Of several threads that wait for it, one gets the outcome.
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
        let awaited = lock(&shared.operations).get(operation)?.clone();
        let Poll::Ready(outcome) = awaited.wait(timeout(timeout_ns)) else {
            return Err(Error::pending("the operation is still open"));
        };
        // Another waiter may have been here first.
        _ = lock(&shared.operations).remove(operation);
        outcome.map(|done| status.write(done))
    })
}

/// As `tautline_request_cancel`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_operation_cancel(
    shared: Ptr<tautline_shared>,
    operation: tautline_operation,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let awaited = lock(&shared.get("shared")?.operations).get(operation)?.clone();
        awaited.cancel();
        Ok(())
    })
}

/// Waits until it is worth trying again after `TAUTLINE_ERROR_RETRY`, or gives `TAUTLINE_PENDING`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_wait_room(
    shared: Ptr<tautline_shared>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let room = shared
            .get("shared")?
            .handle
            .room()
            .wait_timeout(timeout(timeout_ns).unwrap_or(Duration::MAX));
        room.ok_or(Error::pending("too many operations are still open"))
    })
}

/// Drives a handle that has no progress thread: it starts what has been submitted, and makes
/// progress. If `idle` is true, the caller may sleep on the descriptor, after looking at its
/// operations. Once any thread has closed the handle, the descriptor stays readable and this gives
/// `TAUTLINE_ERROR_CLOSED`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_turn(
    shared: Ptr<tautline_shared>,
    idle: Out<bool>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || idle.set("idle", || shared.get("shared")?.turner()?.turn()))
}

/// Makes the descriptor for `tautline_shared_turn`. The caller closes it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_descriptor(
    shared: Ptr<tautline_shared>,
    descriptor: Out<c_int>,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        descriptor
            .set("descriptor", || Ok(shared.get("shared")?.turner()?.descriptor()?.into_raw_fd()))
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

/// As `tautline_shared_close`, with a timeout of the caller's. That also limits a close that another
/// thread has begun. If it passes, the error says what was not delivered.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_close_within(
    shared: Ptr<tautline_shared>,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    boundary(error, || {
        let shared = shared.get("shared")?;
        Ok(shared.await_close(shared.handle.close_by(timeout(timeout_ns)))?)
    })
}

/// Closes a shared handle, ignoring the result, and frees it. No other thread may be using it. Null
/// is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_shared_free(shared: Ptr<tautline_shared>) {
    shared.free(|_| Ok(()));
}
