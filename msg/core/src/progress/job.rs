//! Building the core for one rank of a job.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tautline_driver::{self as driver, Address, Cause, Failure};

use super::frame_context::FrameContext;
use super::service_context::ServiceContext;
use crate::fault::Detector;
use crate::net::Net;
use crate::tables::*;
use crate::types::*;

/// The bounds that an endpoint sets on its traffic.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How much unmatched eager data it holds for each sender.
    pub budget_bytes: u32,
    /// How many requests its caller can have open.
    pub max_requests: u32,
    /// The longest message that it sends eagerly, where a link takes that much.
    pub eager_limit_bytes: usize,
}

impl Limits {
    /// What the driver must be opened with as [`driver::Config::greeting`].
    pub fn greeting(self) -> u64 {
        bytemuck::cast(Greeting {
            budget_bytes: self.budget_bytes,
            max_requests: self.max_requests,
        })
    }
}

/// Builds the core, and returns it with the communicator of all ranks.
pub(super) fn join(
    mut driver: driver::Endpoint,
    limits: Limits,
    rank: u32,
    addresses: &[Option<Address>],
) -> Result<(ServiceContext, CommId)> {
    driver.reserve_peers(addresses.len());
    let mut peers = Peers::new(rank, addresses.len());
    let mut members = Vec::with_capacity(addresses.len());
    for (other, address) in (0..).zip(addresses) {
        let Some(address) = address else {
            members
                .push(peers.add_ended(Failure::new(Cause::Crashed, "it ended before it joined")));
            continue;
        };
        let peer = (other != rank).then(|| driver.add_peer(address)).transpose()?;
        if let Some(first) = peer.and_then(|peer| peers.of_peer(peer)) {
            let why = format!("ranks {} and {other} have the same address", first.index());
            return Err(Error::invalid(why));
        }
        members.push(peers.add(peer));
    }

    let is_replacement = driver.address().incarnation() > 0;
    let mut comms =
        Communicators::new(rank, FxBuildHasher.hash_one(driver.address().to_bytes()) as u32);
    let net = Net::new(driver, bytemuck::cast(limits.greeting()), limits.eager_limit_bytes);
    peers.mark_ready(peers.me()).into_iter().for_each(|link| net.on_connected(None, link));
    let world = comms.insert(WORLD, Arc::new(Members::new(members)), &peers);
    // The other ranks' world still names the predecessor, so a replacement must not send in it.
    if is_replacement {
        comms[world].set_revoked();
    }
    let (events, is_closing, p2p, early_frames, scheduled, is_blocking) = Default::default();
    let requests = Requests::new(limits.max_requests);
    let mut tables = Tables { peers, comms, requests, events, is_closing };
    let detector = Detector::start(&mut tables, world, addresses);
    let core = FrameContext { tables, p2p, detector, early_frames, scheduled, is_blocking };
    Ok((ServiceContext { core, net }, world))
}
