//! The verbs back end: reliable-connected queue pairs that share their receive slots.
//!
//! The endpoint calls `backend`, which keeps a `qp_set`. Each `queue_pair` in that set has a
//! `send_queue`, its `transfers` and a `teardown`. All share the `receive_queue` and the
//! `completion_queue`. Two ends swap a `qp_info` to connect, and then exchange `frame`s.
//!
//! An endpoint has one back end for each `port` that `discovery` finds, in the order of `ranking`.
//! Before each link, `pairing` lists the ports that may reach the peer's, and `probe` tries them.
//!
//! Nothing here orders memory by itself. The provider's post and poll calls hold the barriers that
//! each architecture needs, and bytes that a card wrote are read only after their completion.

mod address;
mod address_table;
mod backend;
mod completion_error;
mod completion_queue;
mod credit_limit;
mod device;
mod discovery;
mod events;
mod frame;
mod locality;
mod memlock_share;
mod network;
mod pairing;
mod path;
mod port;
mod post;
pub(crate) mod probe;
mod qp_info;
mod qp_set;
mod queue_pair;
mod range_index;
mod ranking;
mod raw_qp;
mod receive_queue;
mod registration;
mod registry;
mod send_queue;
mod settings;
mod survey;
mod sys;
mod teardown;
#[cfg(test)]
mod tests;
mod thread_domain;
mod transfers;
mod windows;

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

pub(crate) use self::backend::Verbs;
use self::credit_limit::CreditLimit;
use self::device::Device;
use self::discovery::Candidates;
use self::frame::SLOT_BYTES;
use self::pairing::LostPort;
use self::ranking::Ranked;
use self::registration::Pinned;
pub(crate) use self::survey::survey;
use crate::os::poller::Watcher;
use crate::types::{Config, Error, Reach, Result, Transport};

/// The most ports that an endpoint opens.
const MAX_PORTS: usize = 32;

/// Opens a back end for each usable port, best first. Back end `i` watches its descriptors with
/// `watcher(i)`. If there is none, the error is the most telling port's.
pub(crate) fn open(config: &Config, watcher: impl Fn(usize) -> Watcher) -> Result<Vec<Verbs>> {
    settings::check(&config.verbs)?;
    if is_needless(config) {
        return Err(Error::unavailable(Transport::Verbs, "every peer is on this host"));
    }
    let Candidates { mut usable, equals, unusable } = discovery::candidates(config);
    if let Some(claim) = ranking::spread(&mut usable[..equals]) {
        usable[0].claim = Some(claim);
    }
    let (mut opened, mut errors) = (Vec::new(), Vec::new());
    let mut lost = Vec::from_iter(unusable.iter().map(|port| LostPort {
        rate_gbps: port.rate_gbps,
        why: format!("{}: {}", port.subject, port.why),
    }));
    for mut port in usable.into_iter().take(MAX_PORTS) {
        port.set_rank(opened.len() as u8);
        let (name, rate_gbps) = (port.to_string(), port.best_address().rate_gbps);
        match Verbs::open(port, config, watcher(opened.len())) {
            Ok(verbs) => opened.push(verbs),
            Err(error) => {
                lost.push(LostPort { rate_gbps, why: format!("{name}: {error}") });
                errors.push(error);
            }
        }
    }
    if let Some(first) = opened.first_mut() {
        first.port.lost_sibling = lost.into_iter().max_by_key(|port| port.rate_gbps);
    }
    match errors.into_iter().chain(unusable.into_iter().map(Error::from)).next() {
        Some(error) if opened.is_empty() => Err(error),
        _ => Ok(opened),
    }
}

/// Whether verbs is not wanted, or this host has no RDMA library or no card. Otherwise a failure
/// to open it means a card that does not work.
pub(crate) fn is_absent(config: &Config) -> bool {
    is_needless(config) || discovery::is_absent(&config.verbs)
}

/// Nothing needs a card within one host, so there libibverbs is not even loaded.
fn is_needless(config: &Config) -> bool {
    config.reach == Reach::Host && config.transport.is_none()
}

/// Fails if the memlock limit is too low for even one link. Some processes are exempt from the
/// limit, so this tries a registration before it fails.
fn check_memlock(device: &Arc<Device>) -> Result<()> {
    const LINK: CreditLimit = CreditLimit::FULL;
    const BYTES: usize =
        (LINK.slots() + receive_queue::SPARE_SLOTS) * SLOT_BYTES + LINK.bounce_bytes();
    if getrlimit(Resource::Memlock).current.is_some_and(|limit| limit < BYTES as u64) {
        Pinned::new(device, BYTES)?;
    }
    Ok(())
}
