//! Waiting for an event: spinning, then yielding, then sleeping.

use std::time::{Duration, Instant};

use super::Endpoint;
use crate::link::host::{LinkTable, Sleep};
use crate::types::Event;

/// Polls between two looks at the clock while spinning, if they make no system call.
const SPINS_PER_LOOK: u32 = 64;
/// After this long, a spinning wait lets whatever else wants its CPU run.
const POLITE_AFTER: Duration = Duration::from_micros(20);

#[inline]
pub(super) fn wait(endpoint: &mut Endpoint, deadline: Option<Instant>) -> Option<Event<'_>> {
    // A peer that is about to answer is worth a few polls before any look at the clock.
    endpoint.note_absence();
    for spin in 0..SPINS_PER_LOOK {
        endpoint.count_spin();
        // SAFETY: an event is returned at once, and borrows the endpoint.
        if let Some(event) = unsafe { endpoint.step() } {
            return Some(event);
        }
        if spin == 0 && !may_spin_blindly(endpoint) {
            break;
        }
    }
    wait_longer(endpoint, deadline)
}

fn wait_longer(endpoint: &mut Endpoint, deadline: Option<Instant>) -> Option<Event<'_>> {
    let (simulated, mut began) = (endpoint.simulated, endpoint.now());
    loop {
        let now = if simulated { endpoint.now() } else { endpoint.look_at_clock() };
        if deadline.is_some_and(|deadline| now >= deadline) {
            endpoint.links.poll_host(Sleep::No);
            return endpoint.step_once();
        }
        let polite = endpoint.crowded || now - began >= POLITE_AFTER;
        if simulated
            || now - began >= endpoint.spin
            || (polite && !endpoint.courtesy.yield_cpu(now))
        {
            if arm(endpoint) {
                endpoint.links.poll_host(deadline.map_or(Sleep::Indefinitely, Sleep::Until));
            } else if simulated {
                endpoint.links.poll_host(Sleep::No);
            }
            began = endpoint.now();
        }
        for _ in 0..if !polite && may_spin_blindly(endpoint) { SPINS_PER_LOOK } else { 1 } {
            // SAFETY: an event is returned at once, and borrows the endpoint.
            if let Some(event) = unsafe { endpoint.step() } {
                return Some(event);
            }
        }
    }
}

/// Whether [`SPINS_PER_LOOK`] polls are over so soon that they need no look at the clock.
fn may_spin_blindly(endpoint: &Endpoint) -> bool {
    let mut backends = endpoint.links.table.backends.iter();
    !(endpoint.crowded || endpoint.simulated || backends.any(|backend| backend.is_costly_to_poll()))
}

/// Prepares every back end for a sleep. `false` if there is something to do instead.
pub(super) fn arm(endpoint: &mut Endpoint) -> bool {
    let LinkTable { backends, cq, .. } = &mut endpoint.links.table;
    cq.is_empty()
        && !endpoint.one_sided.software.is_busy()
        && backends.iter_mut().all(|backend| backend.arm(cq))
        && cq.is_empty()
}
