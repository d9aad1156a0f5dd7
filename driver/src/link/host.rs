//! What an endpoint needs from its surroundings: a clock, sleep, and the making of links.
//!
//! `connect/` supplies these from the operating system, and `sim/` from a simulation.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use crate::link::peer::{Peers, State};
use crate::memory::KeyId;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::Route;
use crate::transport::AnyBackend;
use crate::types::{Address, Failure, LinkInfo, Peer, Result};

/// An endpoint's peers, the back ends that carry their links, and the completion queue.
pub(crate) struct LinkTable {
    pub peers: Peers,
    /// The fastest transport comes first.
    pub backends: Vec<AnyBackend>,
    pub cq: CompletionQueue,
}

impl LinkTable {
    /// Records that the link to an idle or dialing peer is up.
    pub fn link_up(&mut self, peer: Peer, route: Route, greeting: u64) {
        let info = self.backends[usize::from(route.backend)].info(route.qp);
        let Some(link) = self.peers.get_mut(peer) else { return };
        let awaited = matches!(link.state, State::Dialing);
        link.state = State::Up(route);
        link.max_payload_bytes = info.max_payload_bytes as u32;
        link.info = Some(Box::new(LinkInfo { greeting, ..info }));
        self.cq.push_back(Entry::Connected(peer));
        if awaited {
            self.cq.push_back(Entry::Credit(peer));
        }
    }
}

/// How long [`Host::poll`] may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sleep {
    No,
    Until(Instant),
    Indefinitely,
}

/// What a peer is told when this endpoint ends their link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Farewell {
    /// The peer sees [`crate::Cause::Departed`].
    Departing,
    /// The peer, if it lives, sees [`crate::Cause::Unreachable`].
    CutOff,
}

/// Wakes an endpoint from any thread.
#[derive(Clone)]
pub struct Waker(pub(crate) std::sync::Arc<dyn Fn() + Send + Sync>);

impl Waker {
    /// Makes the endpoint report [`crate::Event::Woken`], ending its sleep if need be.
    pub fn wake(&self) {
        (self.0)();
    }
}

impl std::fmt::Debug for Waker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}

pub(crate) trait Host: Send {
    fn address(&self) -> &Address;

    fn now(&self) -> Instant;

    /// Whether time is simulated. The endpoint polls such a host whenever it is idle, and never
    /// spins.
    fn is_virtual(&self) -> bool {
        false
    }

    /// Starts to make a link to a peer in state `Dialing`. The attempt ends in
    /// [`LinkTable::link_up`] or in [`Entry::Broken`].
    fn dial(&mut self, peer: Peer, table: &mut LinkTable);

    /// Whether a handshake is under way, so that the host should be polled more often.
    fn is_busy(&self) -> bool;

    /// Serves the slow sources: handshakes, deaths, timers and the back ends' descriptors. It may
    /// return early. Before any sleep the back ends have been armed.
    fn poll(&mut self, sleep: Sleep, table: &mut LinkTable);

    /// Drops all that the host holds for a peer that is dialing or up. The peer's state keeps the
    /// peer from connecting again.
    fn hang_up(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable);

    /// Tells the peer that its link has failed, and finds out whether its process lives. An
    /// [`Entry::Broken`] follows, with the crash or else with `failure`. `false` if the host cannot
    /// ask, and then nothing follows.
    fn check_for_crash(&mut self, _peer: Peer, _failure: &Failure) -> bool {
        false
    }

    /// Stops taking new links, as the endpoint closes.
    fn stop_listening(&mut self);

    /// Passes memory to a neighbour, which gets [`Entry::Shared`]. `false` if it cannot be passed.
    fn share(&mut self, _peer: Peer, _id: KeyId, _memory: BorrowedFd<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Puts all the memory that a neighbour has passed so far into the completion queue.
    fn collect_shared(&mut self, _peer: Peer, _table: &mut LinkTable) {}

    /// Replaces the time at which [`Entry::Alarm`] is due.
    fn set_alarm(&mut self, at: Option<Instant>);

    fn waker(&self) -> Waker;

    /// Readable whenever `poll` has something to do, timers included.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}
