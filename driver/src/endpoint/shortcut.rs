//! Short ways to and from a neighbour. None replaces [`Endpoint::poll`] or [`Endpoint::wait`].

use super::Endpoint;
use super::streak::Streak;
use crate::link::host::LinkTable;
use crate::link::peer::{Peers, State};
use crate::queue::queue_pair::Route;
use crate::transport::AnyBackend;
use crate::transport::shm::Link;
use crate::types::{Header, Peer};

/// An endpoint, for one call that either does what the general one would or does nothing.
pub struct Shortcut<'a>(pub(super) &'a mut Endpoint);

/// The shared-memory link to a peer, if that is how it is reached. That back end comes first.
#[inline(always)]
fn neighbour<'b>(
    peers: &Peers,
    backends: &'b mut [AnyBackend],
    peer: Peer,
) -> Option<&'b mut Link> {
    match (&peers.get(peer)?.state, backends) {
        (&State::Up(Route { backend: 0, link }), [AnyBackend::Shm(shm), ..]) => shm.link(link),
        _ => None,
    }
}

impl<'a> Shortcut<'a> {
    /// Counts a call that needs nothing else from the endpoint. `false`, with nothing counted, if
    /// the slow sources are due, and the caller must take a way that serves them.
    #[inline(always)]
    pub fn count_call(self) -> bool {
        self.0.pace.tick_unless_last()
    }

    /// Has the endpoint's calls leave [`Shortcut::read_coarse_clock`] to an owner that makes several
    /// of them in each of its own.
    pub fn leave_coarse_clock(self) {
        self.0.owner_reads_clock = true;
    }

    /// Makes the slow sources due if the caller has been away.
    #[inline(always)]
    pub fn read_coarse_clock(self) {
        self.0.read_coarse_clock();
    }

    /// As [`Shortcut::read_coarse_clock`], unless the call before has read it.
    #[inline(always)]
    pub fn glance_at_coarse_clock(self) {
        if self.0.pace.is_glance_due() {
            self.0.read_coarse_clock();
        }
    }

    /// Sends data to a neighbour. `true` stands for [`Posted::Done`](crate::Posted::Done). A send
    /// that `is_a_call` by itself may be the first after a pause.
    #[inline(always)]
    pub fn send(self, peer: Peer, header: Header, payload: &[u8], is_a_call: bool) -> bool {
        let LinkTable { peers, backends, .. } = &mut self.0.links.table;
        let Some(link) = neighbour(peers, backends, peer) else { return false };
        if is_a_call && self.0.pace.is_glance_due() {
            self.0.pace.read_coarse_clock();
        }
        self.0.pace.tick_unless_last() && link.offer(header, payload)
    }

    /// The messages of a neighbour, or else of the one that was heard last, if that is in order.
    #[inline(always)]
    pub fn streak(self, from: Option<Peer>) -> Option<Streak<'a>> {
        let LinkTable { peers, backends, cq } = &mut self.0.links.table;
        if self.0.streak == 0 || !cq.is_empty() {
            return None;
        }
        let (link, likely) = if let Some(peer) = from {
            (neighbour(peers, backends, peer)?, true)
        } else {
            let Some(AnyBackend::Shm(shm)) = backends.first_mut() else { return None };
            let alone = shm.polls_one_link() && self.0.heard_neighbour;
            (shm.current_link()?, alone)
        };
        let may_spin = likely && !self.0.crowded && !self.0.one_sided.software.is_busy();
        if link.carries_only_messages() {
            Some(Streak::new(link, &mut self.0.streak, may_spin))
        } else {
            None
        }
    }

    /// Whether this many bytes should go to a peer as messages rather than by its read. Only a read
    /// lets the peer go ahead while a sender that is not `attended` computes.
    pub fn relays_faster(self, peer: Peer, len: usize, attended: bool) -> bool {
        let is_readable = self.0.link(peer).is_none_or(|link| link.one_sided);
        let LinkTable { peers, backends, .. } = &mut self.0.links.table;
        match neighbour(peers, backends, peer) {
            Some(link) => link.relays_faster(len, attended, self.0.crowded),
            None => attended && !is_readable,
        }
    }

    /// How long the messages should be that carry this many bytes, if shorter ones are faster.
    pub fn piece_bytes(self, peer: Peer, len: usize) -> Option<usize> {
        let LinkTable { peers, backends, .. } = &mut self.0.links.table;
        neighbour(peers, backends, peer).map(|_| Link::piece_bytes(len))
    }
}
