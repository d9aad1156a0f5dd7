//! What the simulated network offers beyond conformance.

mod faults;
mod processes;
mod shrinking;
mod storms;

use std::time::Duration;

use tautline_driver::sim::{Network, Settings};
use tautline_driver::{Config, Lane, Peer};

use crate::support::{Node, poll_all};

const SECOND: Duration = Duration::from_secs(1);

fn network(seed: u64) -> Network {
    Network::new(crate::support::seeds::seed(seed), Settings::default())
}

/// Nodes that are all linked. In each, `peers[other]` is the handle for that node.
fn mesh<const N: usize>(network: &Network) -> [(Node, Vec<Option<Peer>>); N] {
    let nodes = [(); N].map(|()| Node::new(network.endpoint(&Config::default())));
    let addresses = nodes.each_ref().map(|node| node.endpoint.address().clone());
    let mut nodes = nodes.map(|mut node| {
        let peers: Vec<_> = addresses.iter().map(|at| node.endpoint.add_peer(at).ok()).collect();
        peers.iter().flatten().for_each(|&peer| node.endpoint.connect(peer).unwrap());
        (node, peers)
    });
    while nodes.iter().any(|(node, _)| node.log.connected.len() < N - 1) {
        poll_all(nodes.each_mut().map(|(node, _)| node));
    }
    for (node, _) in &mut nodes {
        while node.poll() {}
    }
    nodes
}

/// Two linked nodes, each with its handle for the other.
fn pair(network: &Network) -> ((Node, Peer), (Node, Peer)) {
    let [(a, from_a), (b, from_b)] = mesh(network);
    ((a, from_a[1].unwrap()), (b, from_b[0].unwrap()))
}

/// Posts numbered messages until one is refused.
fn burst(node: &mut Node, peer: Peer) {
    while node.try_send(peer, Lane::Data, 100) {}
}
