//! Making, describing and freeing windows.

use tautline::{Domain, RawWindow};

use super::collectives::in_turn;
use crate::prelude::*;

/// What makes a window's updates and locks atomic: one of the `TAUTLINE_DOMAIN_` values.
pub type tautline_domain = u32;

/// The CPU makes updates and locks atomic.
pub const TAUTLINE_DOMAIN_CPU: u32 = 1;
/// The target's RDMA card makes updates and locks atomic.
pub const TAUTLINE_DOMAIN_CARD: u32 = 2;
/// The target applies updates and locks itself, during any call on its endpoint.
pub const TAUTLINE_DOMAIN_SOFTWARE: u32 = 3;

/// Runs a call on a window.
#[inline]
pub fn on_window(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
    body: impl FnOnce(RawWindow<'static>, &mut State) -> Result,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let (id, timeout) = *state.objects.windows.get(window)?;
        body(endpoint.window(id).within(timeout), state)
    })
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
            let memory = memory.span(bytes, "memory")?.foreign();
            let windows = &mut state.objects.windows;
            in_turn(comm, windows.reserve())?;
            windows.insert(|| Ok((comm.create_window(memory)?.into_raw().id(), None)))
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
            let windows = &mut state.objects.windows;
            in_turn(comm, windows.reserve())?;
            windows.insert(|| Ok((comm.allocate_window::<u8>(bytes)?.into_raw().id(), None)))
        })
    })
}

/// Sets the timeout of the window's calls. When it expires, the call returns
/// `TAUTLINE_ERROR_TIMED_OUT`, the window is broken, and its puts and gets end.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_set_timeout(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        state.objects.windows.get_mut(window)?.1 = timeout(timeout_ns);
        Ok(())
    })
}

/// Gives the address of a rank's memory in this process, and its length. The address is null if
/// loads and stores cannot reach that memory. They can always reach this rank's own.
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

/// Says what makes a window's updates and locks atomic.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_domain(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    domain: Out<tautline_domain>,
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

/// Makes the group of a window's ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_group(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    made: Out<tautline_group>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, state| {
        state.objects.groups.hand_out(made, "made", || Ok(window.group()?))
    })
}

/// Frees a window. Every rank calls it. Whatever the result, the window is gone and nothing
/// accesses its memory any more. The call never waits for a failed rank.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_free(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let (id, timeout) = state.objects.windows.remove(window)?;
        Ok(endpoint.window(id).within(timeout).free()?)
    })
}
