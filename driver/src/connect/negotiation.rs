//! The connector's side of choosing a transport: it offers one after another, best first.

use std::os::fd::AsFd;

use super::attempt::AttemptError;
use super::channel::{Connection, ReceivedFds};
use super::handshake::Capabilities;
use super::local::Local;
use super::wire::{self, Message, Offer};
use crate::link::host::LinkTable;
use crate::queue::queue_pair::{Route, Terms};
use crate::types::{Cause, Failure, Peer, Transport};

/// This state outlives a connection, so a restarted handshake skips the transports that have
/// already failed.
#[derive(Default)]
pub(super) struct Negotiation {
    /// Why each back end tried so far was ruled out. The length is the index of the next back end
    /// to offer.
    reasons: Vec<String>,
    /// Whether a failure of this endpoint itself ruled a back end out.
    is_own_fault: bool,
    offered: Option<Route>,
}

impl Negotiation {
    /// Whether an offer has been sent and not answered. The acceptor may already have accepted it.
    pub fn is_open(&self) -> bool {
        self.offered.is_some()
    }

    /// Offers the best transport that has not been ruled out.
    pub fn offer(
        &mut self,
        peer: Peer,
        connection: &mut Connection,
        capabilities: Capabilities,
        local: &Local,
        table: &mut LinkTable,
    ) -> Result<(), AttemptError> {
        let neighbour = connection.channel.neighbour();
        while let Some(backend) = table.backends.get_mut(self.reasons.len()) {
            let transport = backend.transport();
            let made = if let Some(why) = connection.channel.rules_out(transport) {
                Err(why.into())
            } else if capabilities.transports & wire::bit(transport) == 0 {
                Err(format!("the peer has only {}", names(capabilities.transports)))
            } else {
                let made = backend.offer(peer, neighbour);
                self.is_own_fault |= made.is_err();
                made.map_err(|error| error.to_string())
            };
            let (link, terms) = match made {
                Ok(made) => made,
                Err(why) => {
                    self.reasons.push(format!("{transport}: {why}"));
                    continue;
                }
            };
            self.offered = Some(Route { backend: self.reasons.len() as u8, qp: link });
            let pidfd = local.pidfd_for(neighbour.is_some());
            let fds: Vec<_> = pidfd.into_iter().chain(terms.fds.iter().map(AsFd::as_fd)).collect();
            let offer = Offer {
                from: local.address.clone(),
                greeting: local.credentials.capabilities.greeting,
                transport: wire::bit(transport),
                has_pidfd: pidfd.is_some(),
                terms: terms.bytes,
            };
            return AttemptError::of_request(connection.send(&Message::Offer(offer), &fds));
        }
        let cause = if self.is_own_fault { Cause::LocalFault } else { Cause::Unreachable };
        let detail = format!("no transport reaches it; {}", self.reasons.join("; "));
        Err(AttemptError::Fatal(Failure::new(cause, detail)))
    }

    pub fn declined(&mut self, why: &str, table: &mut LinkTable) {
        if let Some(route) = self.offered {
            let transport = table.backends[usize::from(route.backend)].transport();
            self.reasons.push(format!("{transport}: the peer declined: {why}"));
        }
        self.withdraw(table);
    }

    /// Completes the link that was offered.
    pub fn accepted(
        &mut self,
        bytes: Vec<u8>,
        received: ReceivedFds,
        table: &mut LinkTable,
    ) -> Result<Route, AttemptError> {
        let route = self.offered.ok_or_else(AttemptError::unexpected_frame)?;
        if received.is_truncated {
            return Err(AttemptError::out_of_descriptors());
        }
        let answer = Terms { bytes, fds: received.fds };
        table.backends[usize::from(route.backend)].confirm(route.qp, answer)?;
        self.offered = None;
        Ok(route)
    }

    pub fn withdraw(&mut self, table: &mut LinkTable) {
        if let Some(route) = self.offered.take() {
            table.backends[usize::from(route.backend)].abandon(route.qp);
        }
    }
}

fn names(transports: u8) -> String {
    let has = |transport: &Transport| transports & wire::bit(*transport) != 0;
    let names: Vec<_> = Transport::REAL.into_iter().filter(has).map(Transport::name).collect();
    names.join(" and ")
}
