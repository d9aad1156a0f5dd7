//! Finds a pair of ports that reach each other, by trying.
//!
//! The connector's `search` and the acceptor's `responder` exchange `message`s on the bootstrap
//! socket. For each pair that is tried, both make a small `queue_pair`, and the connector sends one
//! packet. The kernel blocks while it looks up a neighbour, so those steps run on `threads`.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod message;
mod queue_pair;
mod responder;
mod search;
mod threads;

use std::any::Any;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub(crate) use self::responder::Responder;
pub(crate) use self::search::{Search, SearchStep};
use self::threads::Threads;
use super::address::PortAddress;
use super::backend::Verbs;
use super::pairing::Pair;
use super::qp_info::QpInfo;
use crate::queue::queue_pair::{Backend, Route, Terms};
use crate::transport::AnyBackend;
use crate::types::{Error, Peer, Result, Transport};

/// The most addresses that an endpoint tells a peer. They fit one frame of the bootstrap socket.
const MAX_ADDRESSES: usize = 32;
/// For this long, a search's result also serves other peers that have the same addresses.
const RESULT_LIFETIME: Duration = Duration::from_secs(10);

/// The peer sent a probe message that is damaged or out of turn.
#[derive(Debug)]
pub(crate) struct BadProbe;

/// A pair of ports that has carried a packet.
#[derive(Clone)]
pub(crate) struct Choice {
    pair: Pair,
    /// Why a faster pair is not used, if one was tried.
    pub fallback: Option<String>,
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

/// What all of an endpoint's probes share.
pub(crate) struct Prober {
    /// How long each end may try to find the other.
    patience: Duration,
    threads: Threads,
    /// The results of recent searches, by the pairs that they had to choose from.
    results: FxHashMap<Vec<Pair>, (Instant, Result<Choice, String>)>,
}

impl Prober {
    pub fn new(patience: Duration) -> Self {
        Self { patience, threads: Threads::default(), results: FxHashMap::default() }
    }

    fn recall(&mut self, pairs: &[Pair]) -> Option<Result<Choice, String>> {
        let now = Instant::now();
        self.results.retain(|_, (at, _)| now - *at < RESULT_LIFETIME);
        self.results.get(pairs).map(|(_, result)| result.clone())
    }
}

/// The verbs back ends with their indexes, best port first.
fn ports(backends: &mut [AnyBackend]) -> impl Iterator<Item = (usize, &mut Verbs)> {
    backends.iter_mut().enumerate().filter_map(|(index, backend)| {
        let backend: &mut dyn Backend = &mut **backend;
        Some((index, (backend as &mut dyn Any).downcast_mut()?))
    })
}

fn owner_of<'a>(
    address: &PortAddress,
    backends: &'a mut [AnyBackend],
) -> Result<(usize, &'a mut Verbs)> {
    let missing = || Error::unavailable(Transport::Verbs, format!("no port has {address}"));
    ports(backends).nth(address.port_rank.into()).ok_or_else(missing)
}

/// The addresses of the ports that can take a link: each port's best, then each one's second best,
/// and so on. If there is none, the error is the first port's.
fn addresses(backends: &mut [AnyBackend]) -> Result<Vec<PortAddress>> {
    let (mut all, mut first_error) = (Vec::new(), None);
    for (_, verbs) in ports(backends) {
        match verbs.usable_port() {
            Ok(port) => all.extend(port.addresses().enumerate()),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    if all.is_empty() {
        return Err(first_error.unwrap_or(Error::unavailable(Transport::Verbs, "no port is open")));
    }
    all.sort_by_key(|&(place, _)| place);
    Ok(all.into_iter().map(|(_, address)| address).take(MAX_ADDRESSES).collect())
}
