//! Closing an endpoint without losing a message or freeing memory that is still in use.

use std::time::Instant;

use super::Endpoint;
use crate::error::{Cause, Error, ErrorKind, Failure, Result};
use crate::event::Event;
use crate::host::Sleep;
use crate::memory::Exports;

pub(super) fn run(endpoint: &mut Endpoint, deadline: Option<Instant>) -> Result<()> {
    endpoint.closed = true;
    endpoint.links.host.stop_listening(&mut endpoint.links.wiring);
    for id in endpoint.one_sided.exports.ids() {
        // It fails only for a key whose revocation is under way already.
        let _ = endpoint.one_sided.revoke(&mut endpoint.links.wiring, id, 0);
    }

    let mut first_error = None;
    let mut open = endpoint.links.wiring.peers.all();
    let drained = settle(endpoint, deadline, &mut first_error, |endpoint| {
        open.retain(|&peer| !endpoint.part(peer));
        open.is_empty()
    });
    if !drained {
        let why = format!("closing timed out, and messages to {} may be lost", open[0]);
        first_error = Some(ErrorKind::TimedOut(why).into());
        for peer in open {
            endpoint.fence(peer, Failure::new(Cause::Evicted, "it took no data while closing"));
        }
    }

    let released = settle(endpoint, deadline, &mut first_error, |endpoint| {
        let wiring = &endpoint.links.wiring;
        endpoint.one_sided.exports.is_empty()
            && wiring.reports.is_empty()
            && !wiring.backends.iter().any(|backend| backend.lingers())
    });
    if !released {
        // Whoever is still writing must find memory there, so it is leaked with its holders.
        std::mem::forget(std::mem::take(&mut endpoint.links.wiring.backends));
        std::mem::forget(std::mem::replace(&mut endpoint.one_sided.exports, Exports::new(0)));
        let why = "closing timed out while a stopped peer or a device could still write to memory";
        first_error = first_error.or(Some(ErrorKind::TimedOut(why.into()).into()));
    }
    first_error.map_or(Ok(()), Err)
}

/// Turns the endpoint until `done`. Unlike a wait, it asks again after every wakeup, since a link
/// can drain without an event. `false` if the deadline came first.
fn settle(
    endpoint: &mut Endpoint,
    deadline: Option<Instant>,
    first_error: &mut Option<Error>,
    mut done: impl FnMut(&mut Endpoint) -> bool,
) -> bool {
    loop {
        // Bounded, so that a peer that keeps sending cannot hold the deadline off.
        for _ in 0..4096 {
            match endpoint.step_once() {
                Some(Event::Completed(completion)) => {
                    *first_error = first_error.take().or(completion.check().err());
                }
                Some(_) => {}
                None => break,
            }
        }
        if done(endpoint) {
            return true;
        }
        let has_reports = !endpoint.links.wiring.reports.is_empty();
        if !has_reports && deadline.is_some_and(|deadline| endpoint.now() >= deadline) {
            return false;
        }
        // Arming can itself finish what is awaited, so ask once more before sleeping.
        let idle = endpoint.arm_backends();
        if done(endpoint) {
            return true;
        }
        let sleep = deadline.map_or(Sleep::Indefinitely, Sleep::Until);
        let idle = idle && endpoint.links.wiring.reports.is_empty();
        endpoint.links.poll_host(if idle { sleep } else { Sleep::No });
    }
}
