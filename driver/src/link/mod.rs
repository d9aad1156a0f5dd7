//! A peer's link: made on first use, and ended exactly once.

pub(crate) mod host;
pub(crate) mod one_sided;
pub(crate) mod peer;
pub(crate) mod software;

use crate::link::host::{Farewell, Host, LinkTable, Sleep};
use crate::link::peer::State;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{Ending, Route};
use crate::transport::AnyBackend;
use crate::types::{Cause, Error, ErrorKind, Failure, Operation, Peer, Result};

/// An endpoint's links, and the host that makes them.
pub(crate) struct Links {
    pub table: LinkTable,
    pub host: Box<dyn Host>,
    /// The peer that is this endpoint itself, once it has been asked for.
    loopback: Option<Peer>,
}

impl Links {
    pub fn new(host: Box<dyn Host>, backends: Vec<AnyBackend>) -> Self {
        let table = LinkTable { peers: Default::default(), backends, cq: Default::default() };
        Self { table, host, loopback: None }
    }

    /// The route to a peer, or `None` while the link is being made. The first call starts that.
    #[inline]
    pub fn route(&mut self, peer: Peer, operation: Operation) -> Result<Option<Route>> {
        match self.table.peers.route(peer) {
            None => self.dial(peer, operation).map(|()| None),
            up => Ok(up),
        }
    }

    /// Whether `peer` is known, and is not the loopback.
    pub fn is_remote(&self, peer: Peer) -> bool {
        self.table.peers.get(peer).is_some() && Some(peer) != self.loopback
    }

    /// Links the endpoint to itself through its card, if it has a card.
    pub fn loopback(&mut self) -> Result<Option<Peer>> {
        if self.loopback.is_none() {
            let peer = self.table.peers.add(self.host.address());
            let made = self.table.backends.iter_mut().zip(0..).find_map(|(backend, index)| {
                Some(backend.loopback(peer)?.map(|qp| Route { backend: index, qp }))
            });
            let Some(Ok(route)) = made else {
                self.table.peers.remove(peer);
                return made.transpose().map(|_| None);
            };
            self.table.link_up(peer, route, 0);
            self.loopback = Some(peer);
        }
        Ok(self.loopback)
    }

    #[cold]
    fn dial(&mut self, peer: Peer, operation: Operation) -> Result<()> {
        let refuse = |kind| Err(Error::on(peer, operation, kind));
        let peers = &self.table.peers;
        if peers.get(peer).is_some_and(|entry| peers.is_barred(&entry.address.id)) {
            self.end(peer, Ending::Cut, Failure::new(Cause::Evicted, "it has been fenced off"));
        }
        let Some(entry) = self.table.peers.get_mut(peer) else {
            return refuse(ErrorKind::Invalid("this peer has been removed".into()));
        };
        match &entry.state {
            State::Idle => {
                entry.state = State::Dialing;
                self.host.dial(peer, &mut self.table);
                Ok(())
            }
            State::Dialing | State::Up(_) => Ok(()),
            State::Ending(_, failure) | State::Ended(failure) => {
                refuse(ErrorKind::Link(failure.clone()))
            }
        }
    }

    /// Serves the slow sources. A link that turns out to be broken takes no more work from here on.
    pub fn poll_host(&mut self, sleep: Sleep) {
        let mut next = self.table.cq.len();
        self.host.poll(sleep, &mut self.table);
        while let Some(entry) = self.table.cq.get(next) {
            if let Entry::Broken(peer, failure) = entry {
                let (peer, failure) = (*peer, failure.clone());
                self.end(peer, ending_for(failure.cause()), failure);
            }
            next += 1;
        }
    }

    /// Ends a link that its back end has reported as broken.
    pub fn broken(&mut self, peer: Peer, failure: Failure) {
        if failure.may_hide_a_crash() && self.host.check_for_crash(peer, &failure) {
            // The queue pair takes no more work meanwhile. This poll starts the host's timer.
            return self.poll_host(Sleep::No);
        }
        // A transport sees only that the other end went quiet, so first ask the host for the
        // reason.
        let is_vague = matches!(failure.cause(), Cause::Unreachable | Cause::Crashed);
        if is_vague && !self.host.is_virtual() && self.table.peers.route(peer).is_some() {
            self.poll_host(Sleep::No);
        }
        self.end(peer, ending_for(failure.cause()), failure);
    }

    /// Ends a link because this endpoint has decided to.
    pub fn fence(&mut self, peer: Peer, failure: Failure) {
        // If the peer has gone already, report that instead of a fault of this endpoint.
        if failure.cause() == Cause::LocalFault && !self.host.is_virtual() {
            self.poll_host(Sleep::No);
        }
        self.end(peer, ending_for(failure.cause()), failure);
    }

    /// Starts to end a link. The first failure of a link is the one that is reported.
    pub fn end(&mut self, peer: Peer, how: Ending, failure: Failure) {
        let Some(entry) = self.table.peers.get_mut(peer) else { return };
        let farewell = match failure.cause() {
            Cause::Departed => Farewell::Departing,
            _ => Farewell::CutOff,
        };
        let route = match &entry.state {
            State::Ended(_) => return,
            State::Ending(route, first) if how == Ending::Cut => {
                let backend = &mut self.table.backends[usize::from(route.backend)];
                return backend.end(route.qp, peer, how, first, &mut self.table.cq);
            }
            State::Ending(..) => return,
            State::Idle | State::Dialing => None,
            State::Up(route) => Some(*route),
        };
        crate::log!(debug, %peer, %failure, "link ends");
        entry.state = match route {
            Some(route) => State::Ending(route, failure.clone()),
            None => State::Ended(failure.clone()),
        };
        // Tell the peer first, so that it learns the reason before its queue pair fails.
        self.host.hang_up(peer, farewell, &mut self.table);
        let LinkTable { backends, cq, .. } = &mut self.table;
        match route {
            Some(route) => {
                backends[usize::from(route.backend)].end(route.qp, peer, how, &failure, cq);
            }
            None => cq.push_back(Entry::Ended(peer)),
        }
    }

    /// Records that the link's last message has been handed up, and says why it ended.
    pub fn ended(&mut self, peer: Peer) -> Option<Failure> {
        let entry = self.table.peers.get_mut(peer)?;
        let (State::Ending(_, failure) | State::Ended(failure)) = &entry.state else { return None };
        let failure = failure.clone();
        entry.state = State::Ended(failure.clone());
        entry.info = None;
        Some(failure)
    }
}

/// Messages that a peer sent before it failed are still delivered, unless the peer is distrusted.
fn ending_for(cause: Cause) -> Ending {
    match cause {
        Cause::Departed => Ending::Departed,
        Cause::Protocol | Cause::Evicted => Ending::Cut,
        Cause::Crashed | Cause::Vanished | Cause::Unreachable | Cause::LocalFault => Ending::Drain,
    }
}
