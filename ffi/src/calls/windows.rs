//! One-sided windows.

use tautline::{Domain, Failed, Foreign, Lock, Op, RawWindow, Request};

use crate::prelude::*;

/// A window's updates and locks are made atomic by the CPU.
pub const TAUTLINE_DOMAIN_CPU: u32 = 1;
/// They are by the target's RDMA card.
pub const TAUTLINE_DOMAIN_CARD: u32 = 2;
/// They are by the target itself, within any call that it makes on its endpoint.
pub const TAUTLINE_DOMAIN_SOFTWARE: u32 = 3;

/// A lock that other shared locks may join.
pub const TAUTLINE_LOCK_SHARED: u32 = 1;
/// A lock for this rank alone.
pub const TAUTLINE_LOCK_EXCLUSIVE: u32 = 2;
/// No lock: the program knows that nobody holds or wants one that would conflict.
pub const TAUTLINE_LOCK_UNCHECKED: u32 = 3;

/// A flag for fences: open no further epoch.
pub const TAUTLINE_LAST: u32 = 1 << 8;
/// A flag for flushes: wait only until the buffers are free.
pub const TAUTLINE_LOCALLY: u32 = 1 << 9;

#[inline]
fn on_window(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
    body: impl FnOnce(RawWindow<'static>, &mut State) -> Result,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        body(endpoint.window(*state.kept.windows.get(window)?), state)
    })
}

/// Starts an access whose request the caller may decline.
fn start(
    state: &mut State,
    request: Out<tautline_request>,
    begin: impl FnOnce() -> Result<Request<'static, Foreign>, Failed<Foreign>>,
) -> Result {
    if request.optional("request")?.is_wanted() {
        return state.start(request, begin);
    }
    Ok(begin().map(drop)?)
}

fn one_or_all(target: usize) -> Option<usize> {
    (target != TAUTLINE_ALL_RANKS).then_some(target)
}

/// Makes a window over the caller's memory, which must stay valid until the window is freed or the
/// endpoint closed. Every rank calls it, each with a length of its own.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_create(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    memory: Out<c_void>,
    bytes: usize,
    window: Out<tautline_window>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        window.set("window", || {
            let made = comm.create_window(memory.memory(bytes, "memory")?.foreign())?;
            Ok(state.kept.windows.insert(made.into_raw().id()))
        })
    })
}

/// Makes a window of zeroed memory, which ranks of one host reach with plain loads and stores.
/// Every rank calls it, each with a length of its own.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_allocate(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    bytes: usize,
    window: Out<tautline_window>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        window.set("window", || {
            Ok(state.kept.windows.insert(comm.allocate_window::<u8>(bytes)?.into_raw().id()))
        })
    })
}

/// Where a rank's memory is in this process, and its length. The address is null if loads and
/// stores do not reach it; they always reach this rank's own.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_memory(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    rank: usize,
    address: Out<*mut c_void>,
    bytes: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        bytes.set("bytes", || {
            let bytes = window.bytes_at(rank)?;
            address.set("address", || Ok(window.address_of(rank)?.unwrap_or_default().cast()))?;
            Ok(bytes)
        })
    })
}

/// Gives one of the `TAUTLINE_DOMAIN_` values.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_domain(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    domain: Out<u32>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        domain.set("domain", || {
            Ok(match window.domain()? {
                Domain::Cpu => TAUTLINE_DOMAIN_CPU,
                Domain::Card => TAUTLINE_DOMAIN_CARD,
                _ => TAUTLINE_DOMAIN_SOFTWARE,
            })
        })
    })
}

/// Makes the group of its ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_group(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        made.set("made", || Ok(state.kept.groups.insert(window.group()?)))
    })
}

/// Serves other ranks' requests, and orders this rank's loads and stores with theirs.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_sync(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.sync()?))
}

/// Writes to a target, and returns once `data` may be reused. It is there when the epoch ends.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_put(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    data: In<c_void>,
    bytes: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.put(to, offset, data.memory(bytes, "data")?.bytes())?)
    })
}

/// Reads from a target, and returns once `into` is filled.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_get(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    from: usize,
    offset: usize,
    into: Out<c_void>,
    bytes: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.get(from, offset, into.memory(bytes, "into")?.bytes_mut())?)
    })
}

/// Starts a `tautline_window_put`. `request` may be null: the next flush or the epoch's end frees
/// the buffer too, and reports any error.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_iput(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    data: In<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        let data = data.memory(bytes, "data")?.foreign();
        start(state, request, || window.iput(to, offset, data))
    })
}

/// Starts a `tautline_window_get`. `request` may be null, as for `tautline_window_iput`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_iget(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    from: usize,
    offset: usize,
    into: Out<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        let into = into.memory(bytes, "into")?.foreign();
        start(state, request, || window.iget(from, offset, into))
    })
}

/// Combines `operand` into a target's elements, each atomically and in the order of this rank's
/// calls. Unless `earlier` is null, it gets the values that were there. `TAUTLINE_NO_OP` needs no
/// operand.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_accumulate(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    operand: In<c_void>,
    earlier: Out<c_void>,
    bytes: usize,
    datatype: tautline_datatype,
    op: tautline_op,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let how = (read_datatype(datatype)?, read_op(op)?);
        if !earlier.optional("earlier")?.is_wanted() {
            return Ok(window.accumulate(
                to,
                offset,
                operand.memory(bytes, "operand")?.bytes(),
                how,
            )?);
        }
        let mut earlier = earlier.memory(bytes, "earlier")?;
        let operand =
            operand.memory(if how.1 == Op::NoOp { 0 } else { bytes }, "operand")?.apart(earlier)?;
        Ok(window.get_accumulate(to, offset, operand.bytes(), earlier.bytes_mut(), how)?)
    })
}

/// Atomically stores `desired` in one element if it has the bits of `expected`. `earlier` gets the
/// value that was there.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_compare_and_swap(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    to: usize,
    offset: usize,
    expected: In<c_void>,
    desired: In<c_void>,
    earlier: Out<c_void>,
    datatype: tautline_datatype,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let datatype = read_datatype(datatype)?;
        let mut earlier = earlier.memory(datatype.size(), "earlier")?;
        let expected = expected.memory(datatype.size(), "expected")?.apart(earlier)?;
        let desired = desired.memory(datatype.size(), "desired")?.apart(earlier)?;
        let values = (expected.bytes(), desired.bytes());
        Ok(window.compare_and_swap(to, offset, values, earlier.bytes_mut(), datatype)?)
    })
}

/// Ends the present fence epoch, if there is one, and opens the next unless `flags` is
/// `TAUTLINE_LAST`. Every rank calls it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_fence(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    flags: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(if has_flag(flags, TAUTLINE_LAST)? { window.last_fence() } else { window.fence() }?)
    })
}

/// Exposes this rank's memory to one `tautline_window_start` of each of these ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_post(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    origins: In<usize>,
    count: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.post(origins.slice(count, "origins")?)?)
    })
}

/// Opens an epoch on these ranks, once each has posted to this one.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_start(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    targets: In<usize>,
    count: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(window.start(targets.slice(count, "targets")?)?)
    })
}

/// Ends the epoch that `tautline_window_start` opened.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_complete(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.complete()?))
}

/// Ends the exposure, once each origin has completed and all of its data is here.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_wait(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| Ok(window.wait()?))
}

/// As `tautline_window_wait`, but gives `TAUTLINE_PENDING` instead of waiting.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_test(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        window.test()?.then_some(()).ok_or(Error::pending("an origin has yet to complete"))
    })
}

/// Opens an epoch on one rank or `TAUTLINE_ALL_RANKS`, under one of the `TAUTLINE_LOCK_` kinds.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_lock(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    kind: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        let lock = match kind {
            TAUTLINE_LOCK_SHARED => Lock::Shared,
            TAUTLINE_LOCK_EXCLUSIVE => Lock::Exclusive,
            TAUTLINE_LOCK_UNCHECKED => Lock::Unchecked,
            _ => return Err(unknown("kind of lock", kind)),
        };
        Ok(one_or_all(target)
            .map_or_else(|| window.lock_all(lock), |one| window.lock(one, lock))?)
    })
}

/// Ends the epoch that `tautline_window_lock` opened, once all of its accesses are complete.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_unlock(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(one_or_all(target).map_or_else(|| window.unlock_all(), |one| window.unlock(one))?)
    })
}

/// Waits until the accesses so far to a locked rank or `TAUTLINE_ALL_RANKS` are complete there.
/// `flags` is 0 or `TAUTLINE_LOCALLY`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_flush(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    target: usize,
    flags: u32,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        Ok(match has_flag(flags, TAUTLINE_LOCALLY)? {
            true => window.flush_local(one_or_all(target)),
            false => window.flush(one_or_all(target)),
        }?)
    })
}

/// Frees a window, which every rank must do. Whatever the outcome, it is gone and nothing touches
/// its memory any more. This never waits for the dead.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_free(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        Ok(endpoint.window(state.kept.windows.remove(window)?).free()?)
    })
}
