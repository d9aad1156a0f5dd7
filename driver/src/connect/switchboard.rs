//! Turns dials and requests into links, and sees to it that two endpoints get exactly one.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::bargain::Bargain;
use super::channel::{Line, Passed};
use super::dial::{Dial, Means, Outcome, Purpose};
use super::lifelines::Lifelines;
use super::listeners;
use super::local::Local;
use super::paths::{Paths, Place};
use super::timers::Deadlines;
use super::wire::{self, Binding, Message, Offer, Refusal};
use crate::link::host::{Farewell, LinkTable};
use crate::link::peer::State;
use crate::os::interfaces;
use crate::os::poller::Watcher;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{Route, Terms};
use crate::transport::AnyBackend;
use crate::types::{Address, EndpointId, Peer, Transport};

pub(super) struct Switchboard {
    pub local: Local,
    pub lifelines: Lifelines,
    /// By [`Peer::index`], which is also the key of a dial's connections and of its deadline.
    dials: FxHashMap<usize, Box<Dial>>,
    pub deadlines: Deadlines,
    watcher: Watcher,
    /// Listed when a peer that publishes addresses is first dialed.
    own_ips: Vec<IpAddr>,
}

impl Switchboard {
    pub fn new(local: Local, dials: Watcher, lifelines: Watcher) -> Self {
        Self {
            local,
            lifelines: Lifelines::new(lifelines),
            dials: FxHashMap::default(),
            deadlines: Deadlines::default(),
            watcher: dials,
            own_ips: Vec::new(),
        }
    }

    pub fn is_dialing(&self) -> bool {
        !self.dials.is_empty()
    }

    pub fn dial(&mut self, peer: Peer, table: &mut LinkTable) {
        let Some(address) = table.peers.get(peer).map(|entry| &entry.address) else { return };
        let places = if self.is_neighbour(address) {
            vec![Place::Near]
        } else {
            address.ips.iter().map(|&ip| Place::Ip((ip, address.port).into())).collect()
        };
        self.begin(peer, address.id, Purpose::Link(Bargain::default()), places, table);
    }

    /// The host's number can mislead: it differs between neighbours that see different parts of
    /// `/proc`, and is equal in clones of one running virtual machine. So unless the addresses
    /// bear it out, the peer's Unix socket decides.
    fn is_neighbour(&mut self, peer: &Address) -> bool {
        if self.own_ips.is_empty() && !peer.ips.is_empty() {
            self.own_ips = interfaces::own_ips();
        }
        let has_own_ips = peer.ips.iter().all(|ip| self.own_ips.contains(ip));
        (peer.host == self.local.address.host && has_own_ips) || listeners::is_near(&peer.id)
    }

    /// Takes the dial with this key as far as it goes.
    pub fn advance(&mut self, key: usize, table: &mut LinkTable) {
        let Some(dial) = self.dials.get_mut(&key) else { return };
        let (local, watcher, own_ips) = (&mut self.local, &self.watcher, &self.own_ips);
        let Some(outcome) = dial.advance(&mut Means { local, table, watcher, own_ips }) else {
            return self.deadlines.set(key, dial.next_due());
        };
        let peer = dial.peer;
        self.end_dial(peer, Farewell::CutOff, table);
        match outcome {
            Outcome::Linked { line, route, greeting, place } => {
                let binding = line.session.binding();
                table.link_up(peer, route, greeting);
                self.lifelines.add(peer, *line, None, table);
                if needs_stream(route, table) {
                    self.dial_stream(peer, place, Purpose::Stream(route, binding), table);
                }
            }
            Outcome::Attached(route, stream) => {
                let LinkTable { backends, cq, .. } = table;
                backends[usize::from(route.backend)].attach(route.link, stream, cq);
            }
            Outcome::Failed(failure) => {
                // If this was for a data stream, the lifeline may know better.
                let known = self.lifelines.read(key, &mut table.cq);
                let failure = known.map_or(failure, |(_, known)| known);
                table.cq.push_back(Entry::Broken(peer, failure));
            }
        }
    }

    /// Reads the lifeline with this key.
    pub fn listen(&mut self, key: usize, table: &mut LinkTable) {
        if let Some((peer, failure)) = self.lifelines.read(key, &mut table.cq) {
            // The peer may have used a data stream that this side has yet to take up.
            self.take_answer(peer, table);
            self.hang_up(peer, Farewell::CutOff, table);
            table.cq.push_back(Entry::Broken(peer, failure));
        }
    }

    pub fn hang_up(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable) {
        // The farewell goes first, so that the peer learns the reason before the symptom.
        self.lifelines.hang_up(peer, farewell);
        self.end_dial(peer, farewell, table);
    }

    /// Answers an offer. The connection comes back if another offer may follow on it.
    pub fn consider(
        &mut self,
        mut line: Line,
        offer: Offer,
        passed: Passed,
        table: &mut LinkTable,
    ) -> Option<Line> {
        // A connector that has not waited for the answer has withdrawn its offer.
        if line.channel.has_input() || offer.from.id == self.local.address.id {
            return None;
        }
        let known = table.peers.find(&offer.from.id);
        let bar = table.peers.barred.contains(&offer.from.id).then_some(Message::Fenced);
        if let Some(objection) = bar.or_else(|| self.objection(known?, &offer.from.id, table)) {
            line.end_with(&objection);
            return None;
        }
        let peer = table.peers.add(&offer.from);
        let greeting = offer.greeting;
        let next = match self.accept(peer, &mut line, offer, passed, table) {
            Ok(Some(route)) => {
                self.end_dial(peer, Farewell::CutOff, table);
                table.link_up(peer, route, greeting);
                let unattached = needs_stream(route, table).then_some(route);
                self.lifelines.add(peer, line, unattached, table);
                return None;
            }
            Ok(None) => None,
            Err(why) => line.send(&Message::Decline(why), &[]).is_ok().then_some(line),
        };
        if known.is_none() {
            table.peers.remove(peer);
        }
        next
    }

    /// Makes a connection the data stream of the link that it names.
    pub fn attach(
        &mut self,
        mut line: Line,
        from: &EndpointId,
        binding: &Binding,
        table: &mut LinkTable,
    ) {
        let LinkTable { peers, backends, cq } = table;
        let awaited = peers.find(from).and_then(|peer| self.lifelines.unattached(peer, binding));
        let Some(awaited @ &mut Some(route)) = awaited else {
            return line.end_with(&Message::Fenced);
        };
        let is_usable = line.channel.near().is_none() && !line.channel.has_input();
        if is_usable && line.send(&Message::Attached, &[]).is_ok() {
            *awaited = None;
            let stream = line.channel.into_stream();
            backends[usize::from(route.backend)].attach(route.link, stream, cq);
        }
    }

    /// Why a known peer's offer cannot be taken. If it can, this side has no offer open any more.
    fn objection(&mut self, peer: Peer, id: &EndpointId, table: &mut LinkTable) -> Option<Message> {
        self.take_answer(peer, table);
        match (&table.peers.get(peer)?.state, self.dials.get_mut(&peer.index())) {
            (State::Idle, _) => None,
            // Of two open offers, that of the lower id stands.
            (State::Dialing, Some(dial))
                if dial.has_open_offer() && self.local.address.id < *id =>
            {
                Some(Message::Crossed)
            }
            (State::Dialing, Some(dial)) => {
                dial.give_way(table);
                self.deadlines.set(peer.index(), dial.next_due());
                None
            }
            // Once the old link has ended, the owner may remove the peer, and so let it back in.
            (State::Up(_) | State::Ending(..), _) => Some(Message::Crossed),
            // A dial that has failed is about to end the peer.
            (State::Dialing, None) | (State::Ended(_), _) => Some(Message::Fenced),
        }
    }

    /// The new link, or `None` if the connector could not be told, or the reason to decline.
    fn accept(
        &self,
        peer: Peer,
        line: &mut Line,
        offer: Offer,
        Passed { mut fds, is_cut_short }: Passed,
        table: &mut LinkTable,
    ) -> Result<Option<Route>, String> {
        if is_cut_short {
            return Err(Refusal::OutOfDescriptors.to_string());
        }
        let is_offered = |backend: &AnyBackend| wire::bit(backend.transport()) == offer.transport;
        let index = table.backends.iter().position(is_offered).ok_or("it has no such transport")?;
        let backend = &mut table.backends[index];
        if let Some(why) = line.channel.rules_out(backend.transport()) {
            return Err(why.into());
        }
        let pidfd = (offer.has_pidfd && !fds.is_empty()).then(|| fds.remove(0));
        let (link, answer) = (line.channel.set_pidfd(pidfd))
            .and_then(|()| line.channel.keep_alive(self.local.host_timeout))
            .and_then(|()| {
                backend.accept(peer, line.channel.near(), Terms { bytes: offer.terms, fds })
            })
            .map_err(|error| error.to_string())?;
        let fds: Vec<_> = answer.fds.iter().map(AsFd::as_fd).collect();
        if line.send(&Message::Accept(answer.bytes), &fds).is_err() {
            backend.abandon(link);
            // If only the descriptors could not go, this has the connector try again.
            let _ = line.channel.send(&Refusal::Crowded.encode(), &[]);
            return Ok(None);
        }
        Ok(Some(Route { backend: index as u8, link }))
    }

    fn dial_stream(
        &mut self,
        peer: Peer,
        lifeline: Place,
        purpose: Purpose,
        table: &mut LinkTable,
    ) {
        let Some(address) = table.peers.get(peer).map(|entry| &entry.address) else { return };
        let place = match lifeline {
            Place::Near => Place::Ip(SocketAddr::new(self.local.loopback, address.port)),
            far => far,
        };
        self.begin(peer, address.id, purpose, vec![place], table);
    }

    fn begin(
        &mut self,
        peer: Peer,
        target: EndpointId,
        purpose: Purpose,
        places: Vec<Place>,
        table: &mut LinkTable,
    ) {
        let paths = Paths::new(places, self.local.connect_timeout, Instant::now());
        self.dials.insert(peer.index(), Box::new(Dial::new(peer, target, purpose, paths)));
        self.advance(peer.index(), table);
    }

    /// Reads an answer that the peer may have given, before anything is decided without it.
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

fn needs_stream(route: Route, table: &LinkTable) -> bool {
    table.backends[usize::from(route.backend)].transport() == Transport::Tcp
}
