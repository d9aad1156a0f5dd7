//! The connector's side of choosing a transport: offer the best, and fall to the next.

use std::os::fd::AsFd;

use super::attempt::Trouble;
use super::channel::{Line, Passed};
use super::handshake::Card;
use super::local::Local;
use super::wire::{self, Message, Offer};
use crate::link::host::LinkTable;
use crate::queue::queue_pair::{Route, Terms};
use crate::types::{Cause, Failure, Peer, Transport};

/// It outlives a connection, so that a handshake that starts again skips what has failed.
#[derive(Default)]
pub(super) struct Bargain {
    /// Why each of the best back ends is out, in their order.
    reasons: Vec<String>,
    /// Whether one of those is this endpoint's own failure.
    is_own_fault: bool,
    offered: Option<Route>,
}

impl Bargain {
    /// Whether the acceptor has an offer that it may have accepted.
    pub fn is_open(&self) -> bool {
        self.offered.is_some()
    }

    /// Makes the best offer that is left.
    pub fn offer(
        &mut self,
        peer: Peer,
        line: &mut Line,
        card: Card,
        local: &Local,
        table: &mut LinkTable,
    ) -> Result<(), Trouble> {
        let near = line.channel.near();
        while let Some(backend) = table.backends.get_mut(self.reasons.len()) {
            let transport = backend.transport();
            let made = if let Some(why) = line.channel.rules_out(transport) {
                Err(why.into())
            } else if card.transports & wire::bit(transport) == 0 {
                Err(format!("the peer has only {}", names(card.transports)))
            } else {
                let made = backend.offer(peer, near);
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
            self.offered = Some(Route { backend: self.reasons.len() as u8, link });
            let pidfd = local.pidfd_for(near.is_some());
            let fds: Vec<_> = pidfd.into_iter().chain(terms.fds.iter().map(AsFd::as_fd)).collect();
            let offer = Offer {
                from: local.address.clone(),
                greeting: local.credentials.card.greeting,
                transport: wire::bit(transport),
                has_pidfd: pidfd.is_some(),
                terms: terms.bytes,
            };
            return Trouble::of_request(line.send(&Message::Offer(offer), &fds));
        }
        let cause = if self.is_own_fault { Cause::LocalFault } else { Cause::Unreachable };
        let detail = format!("no transport reaches it; {}", self.reasons.join("; "));
        Err(Trouble::Fatal(Failure::new(cause, detail)))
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
        passed: Passed,
        table: &mut LinkTable,
    ) -> Result<Route, Trouble> {
        let route = self.offered.ok_or_else(Trouble::out_of_turn)?;
        if passed.is_cut_short {
            return Err(Trouble::out_of_descriptors());
        }
        let answer = Terms { bytes, fds: passed.fds };
        table.backends[usize::from(route.backend)].confirm(route.link, answer)?;
        self.offered = None;
        Ok(route)
    }

    pub fn withdraw(&mut self, table: &mut LinkTable) {
        if let Some(route) = self.offered.take() {
            table.backends[usize::from(route.backend)].abandon(route.link);
        }
    }
}

fn names(transports: u8) -> String {
    let has = |transport: &Transport| transports & wire::bit(*transport) != 0;
    let names: Vec<_> = Transport::REAL.into_iter().filter(has).map(Transport::name).collect();
    names.join(" and ")
}
