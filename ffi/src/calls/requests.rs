//! Waiting for requests, alone or through a completion queue.

use bytemuck::Zeroable;
use tautline::{CompletionQueue, Request, Waited};

use crate::boundary::report;
use crate::objects::{Borrowers, Held};
use crate::prelude::*;

/// How a request in a queue has ended.
#[repr(C)]
pub struct tautline_completion {
    /// The value that was given to `tautline_queue_push`.
    pub value: u64,
    pub result: tautline_result,
    /// For later versions.
    pub reserved: u32,
    /// Zero unless the result is `TAUTLINE_OK`.
    pub status: tautline_status,
}

fn held_by_caller(held: &Held) -> Result<&Request<'static, ()>> {
    match held {
        Held::Caller(request) => Ok(request),
        Held::Queue { .. } => Err(queued()),
    }
}

fn queued() -> Error {
    Error::invalid("the request is in a queue")
}

/// Waits for a request and returns its outcome. The handle then becomes stale, and the buffers may
/// be reused. After `TAUTLINE_PENDING` or `TAUTLINE_INTERRUPTED` the request stays open. A timeout
/// of 0 makes this a test.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_request_wait(
    endpoint: Ptr<tautline_endpoint>,
    request: tautline_request,
    timeout_ns: i64,
    status: Out<tautline_status>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        let status = status.optional("status")?;
        state.borrowers.requests.update(request, |held| {
            let Held::Caller(request) = held else { return (Some(held), Err(queued())) };
            let waited = if timeout_ns == 0 {
                request.test()
            } else {
                request.wait_until(timeout(timeout_ns))
            };
            let (request, why) = match waited {
                Waited::Done(outcome) => {
                    return (
                        None,
                        outcome.map(|(_, done)| status.write(done.into())).map_err(Error::from),
                    );
                }
                Waited::Pending(request) => (request, Error::pending("the request is still open")),
                Waited::Interrupted(request, why) => {
                    (request, Error::Library(TAUTLINE_INTERRUPTED, why))
                }
            };
            (Some(Held::Caller(request)), Err(why))
        })
    })
}

/// Finds the index of a request for which `tautline_request_wait` would return at once, or gives
/// `TAUTLINE_PENDING`. It skips `TAUTLINE_NONE`. It scans the whole array, so use a queue for many
/// requests.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_request_wait_any(
    endpoint: Ptr<tautline_endpoint>,
    requests: In<tautline_request>,
    count: usize,
    timeout_ns: i64,
    index: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        index.set("index", || {
            let handles = requests.slice(count, "requests")?.iter().enumerate();
            let (table, mut requests) = (&state.borrowers.requests, Vec::new());
            for (index, &handle) in handles.filter(|(_, handle)| **handle != TAUTLINE_NONE) {
                heap::push(&mut requests, (index, held_by_caller(table.get(handle)?)?))?;
            }
            if requests.is_empty() {
                return Err(Error::invalid("there is no request to wait for"));
            }
            let deadline =
                timeout(timeout_ns).and_then(|timeout| endpoint.now().checked_add(timeout));
            endpoint.progress();
            loop {
                if let Some((index, _)) =
                    requests.iter().find(|(_, each)| each.is_done() || each.is_interrupted())
                {
                    return Ok(*index);
                }
                if deadline.is_some_and(|deadline| endpoint.now() >= deadline) {
                    return Err(Error::pending("the requests are all still open"));
                }
                endpoint.wait_for_progress(deadline);
            }
        })
    })
}

/// Tries to cancel a request, which may be in a queue. The request must still be waited for. If the
/// cancellation succeeds, the request ends with `TAUTLINE_ERROR_CANCELLED`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_request_cancel(
    endpoint: Ptr<tautline_endpoint>,
    request: tautline_request,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let Borrowers { requests, queues, .. } = &mut state.borrowers;
        match requests.get(request)? {
            Held::Caller(request) => request.start_cancel(),
            Held::Queue { queue, ticket, .. } => queues.get_mut(*queue)?.cancel(endpoint, *ticket),
        }
        Ok(())
    })
}

/// Makes a queue, which collects the outcomes of requests at constant cost each.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_queue_create(
    endpoint: Ptr<tautline_endpoint>,
    queue: Out<tautline_queue>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.check_owned()?;
        state.borrowers.queues.hand_out(queue, "queue", || Ok(CompletionQueue::new(endpoint)))
    })
}

/// Moves a request into a queue, which will report its outcome with `value`. Until then, the handle
/// can only be used to cancel it. An interrupted receive from any source ends with the failure that
/// interrupted it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_queue_push(
    endpoint: Ptr<tautline_endpoint>,
    queue: tautline_queue,
    request: tautline_request,
    value: u64,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let Borrowers { requests, queues, .. } = &mut state.borrowers;
        let target = queues.get_mut(queue)?;
        target.try_reserve(endpoint, 1)?;
        requests.update(request, |held| match held {
            Held::Caller(own) => {
                (Some(Held::Queue { queue, ticket: target.push(own, request), value }), Ok(()))
            }
            Held::Queue { .. } => (Some(held), Err(queued())),
        })
    })
}

/// Takes up to `capacity` outcomes and says how many, or gives `TAUTLINE_PENDING` if there is none
/// by the timeout or the queue is empty. A failed request ends the batch: the call still returns
/// `TAUTLINE_OK`, and `error` describes that last completion.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_queue_wait(
    endpoint: Ptr<tautline_endpoint>,
    queue: tautline_queue,
    timeout_ns: i64,
    completions: Out<tautline_completion>,
    capacity: usize,
    count: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        count.set("count", || {
            if capacity == 0 {
                return Err(Error::invalid("there is no room for a completion"));
            }
            let mut completions = completions.list(capacity, "completions")?;
            let Borrowers { requests, queues, .. } = &mut state.borrowers;
            let queue = queues.get_mut(queue)?;
            let outcomes: &mut dyn Iterator<Item = _> = match timeout_ns {
                0 => &mut queue.poll(endpoint),
                _ => &mut queue.wait(endpoint, timeout(timeout_ns)),
            };
            let mut count = 0;
            for (request, outcome) in outcomes.take(capacity) {
                let Ok(Held::Queue { value, .. }) = requests.remove(request) else {
                    unreachable!("a request in a queue keeps its handle");
                };
                let (result, status) = match outcome {
                    Ok((_, status)) => (TAUTLINE_OK, status.into()),
                    Err(failed) => (report(failed.into(), error), Zeroable::zeroed()),
                };
                count =
                    completions.fill([tautline_completion { value, result, reserved: 0, status }]);
                if result != TAUTLINE_OK {
                    break;
                }
            }
            if count == 0 { Err(Error::pending("no request has ended")) } else { Ok(count) }
        })
    })
}

/// Gives the number of requests in a queue, ended or not.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_queue_size(
    endpoint: Ptr<tautline_endpoint>,
    queue: tautline_queue,
    size: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        size.set("size", || Ok(state.borrowers.queues.get(queue)?.len()))
    })
}

/// Frees a queue, which must be empty.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_queue_free(
    endpoint: Ptr<tautline_endpoint>,
    queue: tautline_queue,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| match state.borrowers.queues.get(queue)?.len() {
        0 => state.borrowers.queues.remove(queue).map(drop),
        held => Err(Error::invalid(format!("the queue still holds {held} requests"))),
    })
}
