//! The connector's side of choosing a transport: it offers one after another, best first.

use std::os::fd::AsFd;
use std::time::Instant;

use super::attempt::AttemptError;
use super::channel::{Channel, Connection, ReceivedFds};
use super::handshake::Capabilities;
use super::local::Local;
use super::wire::{self, Message, Offer};
use crate::link::host::LinkTable;
use crate::queue::queue_pair::{Route, Terms};
use crate::transport::probe::{BadProbe, Choice, Connector, SearchStep};
use crate::types::{Cause, Error, Failure, Peer, Transport};

const AT_CONNECTOR: &str = "at the connecting end";

/// Why a transport is not offered, or not any more.
enum Obstacle {
    /// This endpoint does not have it.
    NotHere,
    /// The two ends could never have used it, so the link loses nothing.
    NotShared(String),
    /// Both ends have it, and yet it failed.
    Failed(String),
    /// As `Failed`, through a fault of this endpoint while it made the link.
    OwnFault(Error),
}

/// A queue pair and the terms to offer for it, or why there is none.
type Prepared = Result<(Route, Terms), Obstacle>;

/// This state outlives a connection, so a restarted handshake skips the transports that have
/// already failed.
#[derive(Default)]
pub(super) struct Negotiation {
    /// What the acceptor has said about itself in the handshake.
    pub acceptor: Capabilities,
    /// What ruled out each transport so far. The length is the index into [`Transport::REAL`] of
    /// the one that is being tried.
    obstacles: Vec<Obstacle>,
    /// The search for two RDMA ports, which comes before an offer of verbs.
    search: Option<Connector>,
    /// The ports that were offered.
    choice: Option<Choice>,
    /// Whether the acceptor has declined an offer of verbs before.
    has_searched_again: bool,
    offered: Option<Route>,
}

impl Negotiation {
    /// Whether an offer has been sent and not answered. The acceptor may already have accepted it.
    pub fn is_open(&self) -> bool {
        self.offered.is_some()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.search.as_ref()?.next_due()
    }

    /// Works towards an offer of the best transport that has not been ruled out, unless an offer
    /// is open.
    pub fn advance(
        &mut self,
        peer: Peer,
        connection: &mut Connection,
        local: &mut Local,
        table: &mut LinkTable,
    ) -> Result<(), AttemptError> {
        if self.is_open() {
            return Ok(());
        }
        while let Some(&transport) = Transport::REAL.get(self.obstacles.len()) {
            let made = match self.usable_backend(transport, &connection.channel, local, table) {
                Ok(_) if transport == Transport::Verbs => {
                    let searched = self.search_ports(peer, connection, local, table)?;
                    let Some(made) = searched else { return Ok(()) };
                    made
                }
                Ok(index) => table.backends[index]
                    .offer(peer, connection.channel.neighbour.as_ref())
                    .map(|(qp, terms)| (Route { backend: index as u8, qp }, terms))
                    .map_err(Obstacle::OwnFault),
                Err(obstacle) => Err(obstacle),
            };
            match made {
                Ok((route, terms)) => {
                    self.offered = Some(route);
                    return self.offer(transport, terms, connection, local);
                }
                Err(obstacle) => self.rule_out(obstacle, table),
            }
        }
        let is_own_fault = self.obstacles.iter().any(|it| matches!(it, Obstacle::OwnFault(_)));
        let cause = if is_own_fault { Cause::LocalFault } else { Cause::Unreachable };
        let reasons = Vec::from_iter(self.reasons(true)).join("; ");
        Err(AttemptError::Fatal(Failure::new(cause, format!("no transport reaches it; {reasons}"))))
    }

    /// Which faster ways than the one offered have failed, and why. Empty if none has.
    pub fn fallback(&self) -> String {
        let ports = self.choice.as_ref().and_then(|choice| choice.fallback.clone());
        Vec::from_iter(self.reasons(false).chain(ports)).join("; ")
    }

    /// The words are true at both ends of the link.
    fn reasons(&self, with_unshared: bool) -> impl Iterator<Item = String> {
        Transport::REAL.iter().zip(&self.obstacles).filter_map(move |(transport, it)| match it {
            Obstacle::NotShared(why) if with_unshared => Some(format!("{transport}: {why}")),
            Obstacle::NotHere | Obstacle::NotShared(_) => None,
            Obstacle::Failed(why) => Some(format!("{transport}: {why}")),
            Obstacle::OwnFault(error) => Some(format!("{transport}: {error} ({AT_CONNECTOR})")),
        })
    }

    /// Advances the search for two ports. Returns `None` while it goes on.
    fn search_ports(
        &mut self,
        peer: Peer,
        connection: &mut Connection,
        Local { prober, dial_watcher, .. }: &mut Local,
        LinkTable { backends, .. }: &mut LinkTable,
    ) -> Result<Option<Prepared>, AttemptError> {
        let search = match &mut self.search {
            Some(search) => search,
            none => match Connector::new(prober, backends, dial_watcher, peer.index() as u32) {
                Ok(search) => none.insert(search),
                Err(error) => return Ok(Some(Err(Obstacle::OwnFault(error)))),
            },
        };
        let found = loop {
            match search.poll(prober, backends) {
                SearchStep::Send(request) => {
                    AttemptError::of_request(connection.send(&Message::Probe(request), &[]))?
                }
                SearchStep::Wait => return Ok(None),
                SearchStep::Done(found) => break found,
            }
        };
        self.search = None;
        Ok(Some(found.map_err(Obstacle::Failed).and_then(|choice| {
            self.choice.insert(choice).offer(peer, backends).map_err(Obstacle::OwnFault)
        })))
    }

    fn offer(
        &self,
        transport: Transport,
        terms: Terms,
        connection: &mut Connection,
        local: &Local,
    ) -> Result<(), AttemptError> {
        let pidfd = local.pidfd_for(connection.channel.neighbour.is_some());
        let fds: Vec<_> = pidfd.into_iter().chain(terms.fds.iter().map(AsFd::as_fd)).collect();
        let offer = Offer {
            from: local.address.clone(),
            greeting: local.config.greeting,
            transport: wire::bit(transport),
            has_pidfd: pidfd.is_some(),
            fallback: self.fallback(),
            terms: terms.bytes,
        };
        AttemptError::of_request(connection.send(&Message::Offer(offer), &fds))
    }

    /// Handles the answer to a probe or an offer. Returns the route once the link is complete.
    pub fn handle(
        &mut self,
        answer: Message,
        received: ReceivedFds,
        local: &mut Local,
        table: &mut LinkTable,
    ) -> Result<Option<Route>, AttemptError> {
        match (answer, &mut self.search, self.offered) {
            (Message::Probe(answer), Some(search), _) => search
                .handle(&answer, &mut local.prober, &mut table.backends)
                .map_err(|BadProbe| AttemptError::unexpected_frame())?,
            // The search has ended since.
            (Message::Probe(_), None, _) => {}
            (Message::Decline(why), search, offered) if search.is_some() || offered.is_some() => {
                self.declined(&why, local, table);
            }
            (Message::Accept(bytes), _, Some(route)) => {
                if received.is_truncated {
                    return Err(AttemptError::out_of_descriptors());
                }
                table.backends[usize::from(route.backend)]
                    .confirm(route.qp, Terms { bytes, fds: received.fds })
                    .inspect_err(|_| self.choice.iter().for_each(|it| local.prober.forget(it)))?;
                return Ok(self.offered.take());
            }
            _ => return Err(AttemptError::unexpected_frame()),
        }
        Ok(None)
    }

    fn declined(&mut self, why: &str, local: &mut Local, table: &mut LinkTable) {
        if let Some(choice) = &self.choice {
            // The path may have died since its probe, and another may work.
            local.prober.forget(choice);
            if !std::mem::replace(&mut self.has_searched_again, true) {
                return self.withdraw(table);
            }
        }
        self.rule_out(Obstacle::Failed(format!("the accepting end declined: {why}")), table);
    }

    fn rule_out(&mut self, obstacle: Obstacle, table: &mut LinkTable) {
        self.obstacles.push(obstacle);
        self.withdraw(table);
    }

    pub fn withdraw(&mut self, table: &mut LinkTable) {
        (self.search, self.choice) = (None, None);
        if let Some(route) = self.offered.take() {
            table.backends[usize::from(route.backend)].abandon(route.qp);
        }
    }

    /// The index of the transport's first back end, if the two ends may use that transport.
    fn usable_backend(
        &self,
        transport: Transport,
        channel: &Channel,
        local: &Local,
        table: &LinkTable,
    ) -> Result<usize, Obstacle> {
        let index = table.backends.iter().position(|it| it.transport() == transport);
        let opened = match (index, local.why_broken(transport)) {
            (Some(index), _) => Ok(index),
            (None, Some(why)) => Err(Obstacle::Failed(format!("{why} ({AT_CONNECTOR})"))),
            (None, None) => return Err(Obstacle::NotHere),
        };
        match channel.rules_out(transport) {
            Some(why) if channel.neighbour.is_none() => Err(Obstacle::NotShared(why.into())),
            _ if self.acceptor.transports & wire::bit(transport) == 0 => Err(Obstacle::NotShared(
                format!("the peer has only {}", names(self.acceptor.transports)),
            )),
            Some(why) => Err(Obstacle::Failed(why.into())),
            None => opened,
        }
    }
}

fn names(transports: u8) -> String {
    let has = |transport: &Transport| transports & wire::bit(*transport) != 0;
    let names: Vec<_> = Transport::REAL.into_iter().filter(has).map(Transport::name).collect();
    names.join(" and ")
}
