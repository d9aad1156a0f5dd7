//! The connection manager turns dials and incoming requests into links. Two endpoints get exactly
//! one link, even if both dial at once.

use std::os::fd::AsFd;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::channel::{Connection, ReceivedFds};
use super::dial::{Dial, Purpose};
use super::lifelines::Lifelines;
use super::local::Local;
use super::paths::{Destination, Paths};
use super::timers::Deadlines;
use super::wire::{self, Binding, Message, Offer, Refusal};
use super::{fallback, listeners};
use crate::link::host::{Farewell, LinkTable};
use crate::link::peer::State;
use crate::os::interfaces;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{Route, Terms};
use crate::transport::{AnyBackend, probe};
use crate::types::{Address, EndpointId, Peer, Transport};

pub(super) struct ConnectionManager {
    pub local: Local,
    pub lifelines: Lifelines,
    /// Indexed by [`Peer::index`], which is also the key of a dial's sockets and of its deadline.
    dials: FxHashMap<usize, Box<Dial>>,
    pub deadlines: Deadlines,
}

impl ConnectionManager {
    pub fn new(local: Local, lifelines: Lifelines) -> Self {
        Self { local, lifelines, dials: FxHashMap::default(), deadlines: Deadlines::default() }
    }

    pub fn is_dialing(&self) -> bool {
        !self.dials.is_empty()
    }

    pub fn dial(&mut self, peer: Peer, table: &mut LinkTable) {
        let Some(address) = table.peers.get(peer).map(|entry| &entry.address) else { return };
        let destinations = if self.is_neighbour(address) {
            vec![Destination::Unix]
        } else {
            address.ips.iter().map(|&ip| Destination::Ip((ip, address.port).into())).collect()
        };
        self.start_dial(peer, address.id, Purpose::Link(Box::default()), destinations, table);
    }

    /// Whether the peer is on this host. The host id alone can mislead: it differs between
    /// neighbours that see different parts of `/proc`, and is equal in clones of a running virtual
    /// machine. So unless the addresses confirm the id, this tries the peer's Unix socket.
    fn is_neighbour(&mut self, peer: &Address) -> bool {
        if self.local.own_ips.is_empty() && !peer.ips.is_empty() {
            self.local.own_ips = interfaces::own_ips();
        }
        let has_own_ips = peer.ips.iter().all(|ip| self.local.own_ips.contains(ip));
        (peer.host == self.local.address.host && has_own_ips) || listeners::listens_here(&peer.id)
    }

    /// Advances the dial with this key, and acts on its outcome.
    pub fn advance(&mut self, key: usize, table: &mut LinkTable) {
        let Some(dial) = self.dials.get_mut(&key) else { return };
        let peer = dial.peer;
        let (route, connection) = match dial.advance(&mut self.local, table) {
            Ok(None) => return self.deadlines.set(key, dial.next_due()),
            Ok(Some(granted)) => granted,
            Err(failure) => {
                self.end_dial(peer, Farewell::CutOff, table);
                // If this dial was for a data stream, the lifeline may have a more exact cause.
                let known = self.lifelines.read(key, &mut table.cq);
                let failure = known.map_or(failure, |(_, known)| known);
                return table.cq.push_back(Entry::Broken(peer, failure));
            }
        };
        let Purpose::Link(negotiation) = &dial.purpose else {
            self.end_dial(peer, Farewell::CutOff, table);
            return attach_stream(route, connection, table);
        };
        let (greeting, fallback) = (negotiation.acceptor.greeting, negotiation.fallback());
        let (lifeline, binding) = (dial.paths.kept(), connection.session.binding());
        self.end_dial(peer, Farewell::CutOff, table);
        table.link_up(peer, route, greeting);
        fallback::report(peer, &fallback, &self.local, table);
        self.lifelines.add(peer, connection, None, &mut table.cq);
        if needs_stream(route, table)
            && let Some(address) = table.peers.get(peer).map(|entry| &entry.address)
        {
            let destination = match lifeline {
                Destination::Unix => Destination::Ip((self.local.loopback, address.port).into()),
                remote => remote,
            };
            let purpose = Purpose::Stream(route, binding);
            self.start_dial(peer, address.id, purpose, vec![destination], table);
        }
    }

    /// Reads the lifeline with this key.
    pub fn read_lifeline(&mut self, key: usize, table: &mut LinkTable) {
        if let Some((peer, failure)) = self.lifelines.read(key, &mut table.cq) {
            // Finish attaching the data stream first, because the peer may already have sent
            // messages on it.
            self.take_answer(peer, table);
            self.hang_up(peer, Farewell::CutOff, table);
            table.cq.push_back(Entry::Broken(peer, failure));
        }
    }

    pub fn hang_up(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable) {
        // Send the farewell first, so the peer reads the reason before it sees other sockets close.
        self.lifelines.hang_up(peer, farewell);
        self.end_dial(peer, farewell, table);
    }

    /// Answers an offer. Returns the connection if the offer was declined, since another may
    /// follow.
    pub fn answer_offer(
        &mut self,
        mut connection: Connection,
        offer: Offer,
        received: ReceivedFds,
        table: &mut LinkTable,
    ) -> Option<Connection> {
        // More input means that the connector has withdrawn its offer.
        if connection.channel.has_input() || offer.from.id == self.local.address.id {
            return None;
        }
        let known = table.peers.find(&offer.from.id);
        let fenced = table.peers.is_barred(&offer.from.id).then_some(Message::Fenced);
        if let Some(rejection) = fenced.or_else(|| self.rejection(known?, &offer.from.id, table)) {
            connection.close_with(&rejection);
            return None;
        }
        let peer = table.peers.add(&offer.from);
        let (greeting, fallback) = (offer.greeting, offer.fallback.clone());
        let next = match self.accept(peer, &mut connection, offer, received, table) {
            Ok(Some(route)) => {
                self.end_dial(peer, Farewell::CutOff, table);
                table.link_up(peer, route, greeting);
                fallback::report(peer, &fallback, &self.local, table);
                let unattached = needs_stream(route, table).then_some(route);
                self.lifelines.add(peer, connection, unattached, &mut table.cq);
                return None;
            }
            Ok(None) => None,
            Err(why) => connection.send(&Message::Decline(why), &[]).is_ok().then_some(connection),
        };
        if known.is_none() {
            table.peers.remove(peer);
        }
        next
    }

    /// Makes a connection the data stream of the link that it names.
    pub fn attach(
        &mut self,
        mut connection: Connection,
        from: &EndpointId,
        binding: &Binding,
        table: &mut LinkTable,
    ) {
        let awaited =
            table.peers.find(from).and_then(|peer| self.lifelines.unattached(peer, binding));
        let Some(awaited @ &mut Some(route)) = awaited else {
            return connection.close_with(&Message::Fenced);
        };
        let is_usable = connection.channel.neighbour.is_none() && !connection.channel.has_input();
        if is_usable && connection.send(&Message::Attached, &[]).is_ok() {
            *awaited = None;
            attach_stream(route, connection, table);
        }
    }

    /// Returns the message that rejects a known peer's offer, if any. On `None`, this side has
    /// withdrawn its own offer.
    fn rejection(&mut self, peer: Peer, id: &EndpointId, table: &mut LinkTable) -> Option<Message> {
        self.take_answer(peer, table);
        match (&table.peers.get(peer)?.state, self.dials.get_mut(&peer.index())) {
            (State::Idle, _) => None,
            // If both sides have an offer open, the lower id wins.
            (State::Dialing, Some(dial))
                if dial.has_open_offer() && self.local.address.id < *id =>
            {
                Some(Message::Crossed)
            }
            (State::Dialing, Some(dial)) => {
                dial.yield_to_peer(table);
                self.deadlines.set(peer.index(), dial.next_due());
                None
            }
            // Let the peer retry: once the old link has ended, the user may remove the peer, which
            // admits it again.
            (State::Up(_) | State::Ending(..), _) => Some(Message::Crossed),
            // `Dialing` without a dial means that the dial has failed, and the link is about to
            // end.
            (State::Dialing, None) | (State::Ended(_), _) => Some(Message::Fenced),
        }
    }

    /// Accepts an offer. Returns `None` if the answer could not be sent, and an error with the
    /// reason to decline.
    fn accept(
        &self,
        peer: Peer,
        connection: &mut Connection,
        offer: Offer,
        ReceivedFds { mut fds, is_truncated }: ReceivedFds,
        table: &mut LinkTable,
    ) -> Result<Option<Route>, String> {
        if is_truncated {
            return Err(Refusal::OutOfDescriptors.to_string());
        }
        let transport = Transport::REAL.into_iter().find(|&it| wire::bit(it) == offer.transport);
        let is_offered = |backend: &AnyBackend| Some(backend.transport()) == transport;
        let index = match transport {
            Some(Transport::Verbs) => probe::offered_backend(&offer.terms, &mut table.backends),
            _ => table.backends.iter().position(is_offered),
        };
        let why_broken = transport.and_then(|transport| self.local.why_broken(transport));
        let index = index.ok_or(why_broken.unwrap_or("it has no such transport"))?;
        let backend = &mut table.backends[index];
        if let Some(why) = connection.channel.rules_out(backend.transport()) {
            return Err(why.into());
        }
        let pidfd = (offer.has_pidfd && !fds.is_empty()).then(|| fds.remove(0));
        let (channel, terms) = (&mut connection.channel, Terms { bytes: offer.terms, fds });
        let (link, answer) = (channel.set_pidfd(pidfd))
            .and_then(|()| channel.keep_alive(self.local.config.host_timeout))
            .and_then(|()| backend.accept(peer, channel.neighbour.as_ref(), terms))
            .map_err(|error| error.to_string())?;
        let fds: Vec<_> = answer.fds.iter().map(AsFd::as_fd).collect();
        if connection.send(&Message::Accept(answer.bytes), &fds).is_err() {
            backend.abandon(link);
            // If only the descriptors could not be sent, this refusal makes the connector retry.
            let _ = connection.channel.send(&Refusal::Crowded.encode(), &[]);
            return Ok(None);
        }
        Ok(Some(Route { backend: index as u8, qp: link }))
    }

    fn start_dial(
        &mut self,
        peer: Peer,
        target: EndpointId,
        purpose: Purpose,
        destinations: Vec<Destination>,
        table: &mut LinkTable,
    ) {
        let paths = Paths::new(destinations, self.local.config.connect_timeout, Instant::now());
        self.dials.insert(peer.index(), Box::new(Dial::new(peer, target, purpose, paths)));
        self.advance(peer.index(), table);
    }

    /// Reads any answer that has arrived for a dial, so that the next decision takes it into
    /// account.
    fn take_answer(&mut self, peer: Peer, table: &mut LinkTable) {
        if self.dials.get(&peer.index()).is_some_and(|dial| dial.awaits_answer()) {
            self.advance(peer.index(), table);
        }
    }

    fn end_dial(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable) {
        if let Some(dial) = self.dials.remove(&peer.index()) {
            self.deadlines.set(peer.index(), None);
            dial.end(farewell, table);
        }
    }
}

fn attach_stream(route: Route, connection: Connection, table: &mut LinkTable) {
    let stream = connection.channel.into_stream();
    table.backends[usize::from(route.backend)].attach(route.qp, stream, &mut table.cq);
}

fn needs_stream(route: Route, table: &LinkTable) -> bool {
    table.backends[usize::from(route.backend)].transport() == Transport::Tcp
}
