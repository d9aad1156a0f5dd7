//! Closing an endpoint without losing a message or freeing memory that is still in use.

use std::time::Instant;

use super::Endpoint;
use crate::link::host::Sleep;
use crate::memory::Exports;
use crate::types::{Cause, Error, ErrorKind, Event, Failure, Result};
use crate::{Armed, Peer};

impl Endpoint {
    /// Does the part of [`Endpoint::shut_down`] that waits for live peers, as far as it goes without
    /// waiting. `None` once every link has drained. Until then, call it again after a wakeup, and
    /// take no events in between. `first_error` gets the first bad completion.
    #[doc(hidden)]
    pub fn try_drain(&mut self, first_error: &mut Option<Error>) -> Option<Armed> {
        let mut open = drain(self, Some(self.now()), first_error);
        let armed = self.arm();
        // Arming can itself finish what is awaited.
        open.retain(|&peer| !self.part(peer));
        let is_quiet = self.links.table.cq.is_empty();
        (!open.is_empty()).then_some(if is_quiet { armed } else { Armed::Busy })
    }
}

/// Ends each link once what was posted to it is sure to arrive. Returns the peers whose links had
/// not got that far by the deadline.
fn drain(
    endpoint: &mut Endpoint,
    deadline: Option<Instant>,
    first_error: &mut Option<Error>,
) -> Vec<Peer> {
    endpoint.links.host.stop_listening(&mut endpoint.links.table);
    // Serving a long read would hold the close up.
    endpoint.one_sided.exports.shut();

    let mut open = endpoint.links.table.peers.all();
    settle(endpoint, deadline, first_error, |endpoint| {
        open.retain(|&peer| !endpoint.part(peer));
        open.is_empty()
    });
    open
}

pub(super) fn run(endpoint: &mut Endpoint, deadline: Option<Instant>) -> Result<()> {
    endpoint.closed = true;
    let mut first_error = None;
    let open = drain(endpoint, deadline, &mut first_error);
    if !open.is_empty() {
        let peers = Vec::from_iter(open.iter().map(ToString::to_string)).join(", ");
        let why = format!("closing timed out, and messages to {peers} may be lost");
        first_error = Some(ErrorKind::TimedOut(why).into());
        for &peer in &open {
            endpoint.fence(peer, Failure::new(Cause::Evicted, "it took no data while closing"));
        }
        endpoint.undrained = open;
    }

    // No sooner: a card that meets a revoked key stops the link, with messages still on it.
    for id in endpoint.one_sided.exports.ids() {
        // It fails only for a key whose revocation is under way already.
        let _ = endpoint.one_sided.revoke(&mut endpoint.links.table, id, 0);
    }
    let released = settle(endpoint, deadline, &mut first_error, |endpoint| {
        is_released(endpoint) && endpoint.links.table.cq.is_empty()
    });
    if !released {
        let why = "closing timed out while a stopped peer or a device could still write to memory";
        first_error = first_error.or(Some(ErrorKind::TimedOut(why.into()).into()));
    }
    first_error.map_or(Ok(()), Err)
}

/// After a close that has timed out, waits for whoever can still write.
pub(super) fn await_release(endpoint: &mut Endpoint, deadline: Option<Instant>) {
    settle(endpoint, deadline, &mut None, |endpoint| is_released(endpoint));
}

/// For an endpoint that is being dropped. Whoever is still writing must find memory there.
pub(super) fn leak_what_is_in_use(endpoint: &mut Endpoint) {
    if !is_released(endpoint) {
        std::mem::forget(std::mem::take(&mut endpoint.links.table.backends));
        std::mem::forget(std::mem::replace(&mut endpoint.one_sided.exports, Exports::new([0; 32])));
    }
}

pub(super) fn is_released(endpoint: &Endpoint) -> bool {
    endpoint.one_sided.exports.is_empty()
        && !endpoint.links.table.backends.iter().any(|backend| backend.lingers())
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
        let has_reports = !endpoint.links.table.cq.is_empty();
        if !has_reports && deadline.is_some_and(|deadline| endpoint.now() >= deadline) {
            return false;
        }
        // Arming can itself finish what is awaited, so ask once more before sleeping.
        let idle = super::waiting::arm(endpoint);
        if done(endpoint) {
            return true;
        }
        let sleep = deadline.map_or(Sleep::Indefinitely, Sleep::Until);
        let idle = idle && endpoint.links.table.cq.is_empty();
        endpoint.links.poll_host(if idle { sleep } else { Sleep::No });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Access, Config, Lane, MemoryKind, Posted, Secret, Transport};

    #[test]
    fn an_endpoint_whose_closing_timed_out_can_still_be_polled_and_outwait_the_writer() {
        let config = Config { transport: Some(Transport::Tcp), ..Config::default() };
        let [mut a, mut b] = [(); 2].map(|()| Endpoint::open(&config, &Secret::new("a")).unwrap());
        let (to_b, began) = (a.add_peer(b.address()).unwrap(), a.now());
        while a.send(to_b, Lane::Data, [0; 3], &[], None).unwrap() == Posted::NoCredit {
            drop((a.poll(), b.poll()));
            assert!(began.elapsed() < Duration::from_secs(60), "no link came up");
        }
        let memory = a.allocate(8, MemoryKind::Host).unwrap().into_span();
        let key = a.export(memory, Access::ReadWrite).unwrap();
        // As if a stopped peer were in the middle of a write.
        assert_eq!(a.one_sided.exports.revoke(key.id, 0, |_| 1).unwrap(), crate::Posted::InFlight);
        let error = a.shut_down(Some(began)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::TimedOut(_)), "{error}");
        // The back end's timer is still to ring.
        assert!(a.wait(Some(a.now() + Duration::from_millis(20))).is_none());

        a.links.table.cq.push_back(crate::queue::completion_queue::Entry::Concealed(key.id));
        assert!(!is_released(&a));
        a.await_release(None);
        assert!(is_released(&a));
    }
}
