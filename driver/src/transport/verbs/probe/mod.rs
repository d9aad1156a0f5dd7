//! Finds a pair of ports that reach each other, by trying.
//!
//! The connector's `search` and the acceptor's `responder` exchange `message`s on the bootstrap
//! socket. For each pair that is tried, both ask their `cards` for a small `queue_pair`, and the
//! connector sends one packet. The kernel blocks while it looks up a neighbour, so those steps run
//! on `threads`. An endpoint's searches share what they learn through `paths`.

mod cards;
#[cfg(any(test, fuzzing))]
mod fake_cards;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod message;
mod paths;
mod queue_pair;
mod responder;
mod search;
#[cfg(test)]
mod tests;
mod threads;

use std::time::{Duration, Instant};

use self::cards::{Cards, Slots, owner_of};
pub(crate) use self::message::BadProbe;
use self::paths::Paths;
use self::responder::Responder;
use self::search::Search;
pub(crate) use self::search::{Choice, SearchStep};
use self::threads::Threads;
use super::qp_info::QpInfo;
use crate::os::poller::Watcher;
use crate::queue::queue_pair::{Route, Terms};
use crate::transport::AnyBackend;
use crate::types::{Peer, Result};

/// What all of an endpoint's probes share.
pub(crate) struct Prober {
    connect_timeout: Duration,
    threads: Threads,
    paths: Paths,
}

impl Prober {
    pub fn new(connect_timeout: Duration) -> Self {
        Self { connect_timeout, threads: Threads::default(), paths: Paths::default() }
    }

    /// Makes the next search try the pair again, because a link on it has failed to connect.
    pub fn forget(&mut self, choice: &Choice) {
        self.paths.forget(choice.pair);
    }
}

/// A [`Search`] on this host's cards.
pub(crate) struct Connector(Search, Slots);

impl Connector {
    /// When a trial ends, `key` becomes ready in the watcher.
    pub fn new(
        prober: &mut Prober,
        backends: &mut [AnyBackend],
        watcher: &Watcher,
        key: u32,
    ) -> Result<Self> {
        let mut slots = Slots::new(watcher, key)?;
        let own = slots.on(&mut prober.threads, backends).inventory()?;
        Ok(Self(Search::new(own, prober.connect_timeout), slots))
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.next_due()
    }

    pub fn handle(
        &mut self,
        answer: &[u8],
        Prober { threads, paths, .. }: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<(), BadProbe> {
        self.0.handle(answer, Instant::now(), paths, &mut self.1.on(threads, backends))
    }

    pub fn poll(&mut self, prober: &mut Prober, backends: &mut [AnyBackend]) -> SearchStep {
        let cards = &mut self.1.on(&mut prober.threads, backends);
        self.0.poll(Instant::now(), &mut prober.paths, cards)
    }
}

/// A [`Responder`] on this host's cards.
pub(crate) struct Acceptor(Responder, Slots);

impl Acceptor {
    /// When an answer is ready, `key` becomes ready in the watcher.
    pub fn new(watcher: &Watcher, key: u32) -> Result<Self> {
        Ok(Self(Responder::default(), Slots::new(watcher, key)?))
    }

    pub fn delay(&self) -> Duration {
        self.0.delay()
    }

    pub fn handle(
        &mut self,
        request: &[u8],
        prober: &mut Prober,
        backends: &mut [AnyBackend],
    ) -> Result<Result<()>, BadProbe> {
        self.0.handle(request, &mut self.1.on(&mut prober.threads, backends))
    }

    pub fn answers(&mut self, prober: &mut Prober, backends: &mut [AnyBackend]) -> Vec<Vec<u8>> {
        self.0.answers(&mut self.1.on(&mut prober.threads, backends))
    }
}

impl Choice {
    /// Makes a queue pair on the chosen port, and returns the terms to offer.
    pub fn offer(&self, peer: Peer, backends: &mut [AnyBackend]) -> Result<(Route, Terms)> {
        let (backend, verbs) = owner_of(&self.pair.own, backends)?;
        let (qp, terms) = verbs.offer_between(peer, self.pair.own, Some(self.pair.peer))?;
        Ok((Route { backend: backend as u8, qp }, terms))
    }
}

/// The index of the back end whose port an offer's terms ask for.
pub(crate) fn offered_backend(terms: &[u8], backends: &mut [AnyBackend]) -> Option<usize> {
    owner_of(&QpInfo::decode(terms)?.to?, backends).ok().map(|(index, _)| index)
}
