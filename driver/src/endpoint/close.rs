//! Closes links and endpoints without losing a message or freeing memory that is still in use.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::progress::Progress;
use crate::link::host::{LinkTable, Sleep};
use crate::memory::Exports;
use crate::queue::queue_pair::Ending;
use crate::types::{Cause, Error, ErrorKind, Event, Failure, Peer, Result};

/// The most events between two checks of the deadline. A peer that keeps sending must not delay it.
const EVENTS_PER_CHECK: usize = 4096;

#[derive(Default)]
pub(super) struct Closer {
    is_closed: bool,
    /// Peers whose links take no more posts, and have yet to drain.
    parting: FxHashSet<Peer>,
    /// Peers whose links had not drained at the deadline of closing.
    undrained: Vec<Peer>,
}

impl Closer {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn undrained(&self) -> &[Peer] {
        &self.undrained
    }

    pub fn forget(&mut self, peer: Peer) {
        self.parting.remove(&peer);
    }

    /// Ends a link if all that was posted on it is sure to arrive, and says whether it has ended.
    pub fn part(&mut self, progress: &mut Progress, peer: Peer) -> bool {
        let LinkTable { peers, backends, cq } = &mut progress.links.table;
        if let Some(route) = peers.route(peer) {
            // First send the replies that the peer is owed. Reads and writes that it asks for after
            // draining has begun fail with the link.
            if progress.one_sided.software.owes(peer) && !self.parting.contains(&peer) {
                return false;
            }
            if !backends[usize::from(route.backend)].drained(route.qp, cq) {
                self.parting.insert(peer);
                return false;
            }
        }
        self.forget(peer);
        let failure = Failure::new(Cause::Departed, "this endpoint closed the link");
        progress.links.end(peer, Ending::Cut, failure);
        true
    }

    /// Parts from every peer. Returns the peers whose links had not drained by the deadline.
    pub fn drain(
        &mut self,
        progress: &mut Progress,
        deadline: Option<Instant>,
        first_error: &mut Option<Error>,
    ) -> Vec<Peer> {
        progress.links.host.stop_listening();
        // Refuse further reads, since serving a long one would delay the close.
        progress.one_sided.exports.shut();

        let mut open = progress.links.table.peers.all();
        poll_until(progress, deadline, first_error, |progress| {
            open.retain(|&peer| !self.part(progress, peer));
            open.is_empty()
        });
        open
    }

    /// Drains every link and revokes every key. A second call does nothing.
    pub fn close(&mut self, progress: &mut Progress, deadline: Option<Instant>) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        let mut first_error = None;
        let open = self.drain(progress, deadline, &mut first_error);
        if !open.is_empty() {
            let peers = Vec::from_iter(open.iter().map(ToString::to_string)).join(", ");
            let why = format!("closing timed out, and messages to {peers} may be lost");
            first_error = Some(ErrorKind::TimedOut(why).into());
            for &peer in &open {
                let failure = Failure::new(Cause::Evicted, "it took no data while closing");
                progress.links.fence(peer, failure);
            }
            self.undrained = open;
        }

        // Revoke the keys only now. A card that meets a revoked key stops its queue pair, and the
        // messages on that queue pair would be lost.
        for id in progress.one_sided.exports.ids() {
            // This fails only for a key that is being revoked already.
            let _ = progress.one_sided.revoke(&mut progress.links.table, id, 0);
        }
        let is_done = |progress: &mut Progress| is_released(progress) && !progress.has_entries();
        if !poll_until(progress, deadline, &mut first_error, is_done) {
            let why =
                "closing timed out while a stopped peer or a device could still write to memory";
            first_error = first_error.or(Some(ErrorKind::TimedOut(why.into()).into()));
        }
        first_error.map_or(Ok(()), Err)
    }
}

/// Whether no peer or device can write to any memory.
pub(super) fn is_released(progress: &Progress) -> bool {
    progress.one_sided.exports.is_empty()
        && !progress.links.table.backends.iter().any(|backend| backend.lingers())
}

pub(super) fn await_release(progress: &mut Progress, deadline: Option<Instant>) {
    poll_until(progress, deadline, &mut None, |progress| is_released(progress));
}

/// Leaks the memory of an endpoint that is being dropped, if a peer or device may still write to
/// it.
pub(super) fn leak_what_is_in_use(progress: &mut Progress) {
    if !is_released(progress) {
        std::mem::forget(std::mem::take(&mut progress.links.table.backends));
        std::mem::forget(std::mem::replace(&mut progress.one_sided.exports, Exports::new([0; 32])));
    }
}

/// Polls and drops events until `done`, or returns `false` at the deadline. It asks `done` after
/// every wakeup, since a link can drain without an event.
fn poll_until(
    progress: &mut Progress,
    deadline: Option<Instant>,
    first_error: &mut Option<Error>,
    mut done: impl FnMut(&mut Progress) -> bool,
) -> bool {
    loop {
        for _ in 0..EVENTS_PER_CHECK {
            match progress.step() {
                Some(Event::Completed(completion)) => {
                    *first_error = first_error.take().or(completion.check().err());
                }
                Some(_) => {}
                None => break,
            }
        }
        if done(progress) {
            return true;
        }
        if !progress.has_entries() && deadline.is_some_and(|deadline| progress.now() >= deadline) {
            return false;
        }
        // Arming can finish the awaited work, so ask once more before sleeping.
        let is_armed = progress.arm();
        if done(progress) {
            return true;
        }
        let sleep = deadline.map_or(Sleep::Indefinitely, Sleep::Until);
        let is_idle = is_armed && !progress.has_entries();
        progress.links.poll_host(if is_idle { sleep } else { Sleep::No });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::queue::completion_queue::Entry;
    use crate::{Access, Config, Endpoint, ErrorKind, Lane, MemoryKind, Posted, Secret, Transport};

    #[test]
    fn an_endpoint_whose_closing_timed_out_can_still_be_polled_and_wait_for_the_writer() {
        let config = Config { transport: Some(Transport::Tcp), ..Config::default() };
        let [mut a, mut b] = [(); 2].map(|()| Endpoint::open(&config, &Secret::new("a")).unwrap());
        let (to_b, began) = (a.add_peer(b.address()).unwrap(), a.now());
        while a.send(to_b, Lane::Data, [0; 3], &[], None).unwrap() == Posted::NoCredit {
            drop((a.poll(), b.poll()));
            assert!(began.elapsed() < Duration::from_secs(60), "no link came up");
        }
        let memory = a.allocate(8, MemoryKind::Host).unwrap().into_span();
        let key = a.export(memory, Access::ReadWrite).unwrap();
        // Pretend that a stopped peer is in the middle of a write.
        assert_eq!(
            a.progress.one_sided.exports.revoke(key.id, 0, |_| 1).unwrap(),
            crate::Posted::InFlight
        );
        let error = a.shut_down(Some(began)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::TimedOut(_)), "{error}");
        // The back end's close timer fires during this wait.
        assert!(a.wait(Some(a.now() + Duration::from_millis(20))).is_none());

        a.progress.links.table.cq.push_back(Entry::Concealed(key.id));
        assert!(!a.is_released());
        a.await_release(None);
        assert!(a.is_released());
    }
}
