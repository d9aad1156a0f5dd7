//! A link's life: made on first use, used, and ended exactly once.

pub(crate) mod host;
pub(crate) mod one_sided;
pub(crate) mod peer;
pub(crate) mod software;

use crate::link::host::{Farewell, Host, LinkTable, Sleep};
use crate::link::peer::State;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{Backend, Ending, QueuePairId, Route};
use crate::types::{Cause, Error, ErrorKind, Failure, Operation, Peer, Result};

pub(crate) struct Links {
    pub table: LinkTable,
    pub host: Box<dyn Host>,
}

impl Links {
    /// The route to a peer, or `None` while the link is being made.
    #[inline]
    pub fn route(&mut self, peer: Peer, operation: Operation) -> Result<Option<Route>> {
        match self.table.peers.get(peer).map(|entry| &entry.state) {
            Some(State::Up(route)) => Ok(Some(*route)),
            _ => self.dial(peer, operation).map(|()| None),
        }
    }

    /// The route to a peer whose link is up.
    pub fn route_if_up(&self, peer: Peer) -> Option<Route> {
        match self.table.peers.get(peer)?.state {
            State::Up(route) => Some(route),
            _ => None,
        }
    }

    pub fn backend(&self, route: Route) -> (&dyn Backend, QueuePairId) {
        (&*self.table.backends[usize::from(route.backend)], route.link)
    }

    #[cold]
    fn dial(&mut self, peer: Peer, operation: Operation) -> Result<()> {
        let refuse = |kind| Err(Error::on(peer, operation, kind));
        let peers = &self.table.peers;
        if peers.get(peer).is_some_and(|entry| peers.barred.contains(&entry.address.id)) {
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

    /// Serves the slow sources. Links found broken take no more work from here on.
    pub fn poll_host(&mut self, sleep: Sleep) {
        let mut next = self.table.cq.len();
        self.host.poll(sleep, &mut self.table);
        while let Some(report) = self.table.cq.get(next) {
            if let Entry::Broken(peer, failure) = report {
                let (peer, failure) = (*peer, failure.clone());
                self.end(peer, ending_for(failure.cause()), failure);
            }
            next += 1;
        }
    }

    /// Acts on a back end's word that a link is broken.
    pub fn broken(&mut self, peer: Peer, failure: Failure) {
        // A transport sees only that the other end went quiet. The host may know why.
        let vague = matches!(failure.cause(), Cause::Unreachable | Cause::Crashed);
        if vague && !self.host.is_virtual() && self.route_if_up(peer).is_some() {
            self.poll_host(Sleep::No);
        }
        self.end(peer, ending_for(failure.cause()), failure);
    }

    /// Starts to end a link. Its first failure is the one that counts.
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
                return backend.end(route.link, peer, how, first, &mut self.table.cq);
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
        // The farewell goes first, so that the peer learns the reason before the symptom.
        self.host.hang_up(peer, farewell, &mut self.table);
        let LinkTable { backends, cq, .. } = &mut self.table;
        match route {
            Some(route) => {
                backends[usize::from(route.backend)].end(route.link, peer, how, &failure, cq);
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

/// What a peer sent before it failed is still good, unless the peer itself is not.
pub(crate) fn ending_for(cause: Cause) -> Ending {
    match cause {
        Cause::Departed => Ending::Departed,
        Cause::Protocol | Cause::Evicted => Ending::Cut,
        Cause::Crashed | Cause::Vanished | Cause::Unreachable | Cause::LocalFault => Ending::Drain,
    }
}
