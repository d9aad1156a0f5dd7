//! Making links and noticing their end: among strangers, across hosts and inside sandboxes.

mod closing;
mod dialing;
mod hosts;
mod lifelines;
mod netns;
mod restricted_hosts;
mod sandboxes;
mod strangers;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tautline_driver::{Address, Cause, Config, Endpoint, Failure, Lane, Peer, Secret, Transport};

use crate::support::{Node, poll_all};

const SHM_AND_TCP: [Transport; 2] = [Transport::Shm, Transport::Tcp];
/// A timeout that is short enough for a test to wait out.
const SHORT: Duration = Duration::from_millis(40);

fn open(secret: &str, adjust: impl FnOnce(&mut Config)) -> tautline_driver::Result<Node> {
    let mut config = Config::default();
    // A test drops all its endpoints in one thread, so no peer polls while one drains.
    config.close_timeout = SHORT;
    adjust(&mut config);
    Endpoint::open(&config, &Secret::new(secret)).map(Node::new)
}

fn node(adjust: impl FnOnce(&mut Config)) -> Node {
    open("bootstrap", adjust).unwrap()
}

fn node_on(transport: Transport) -> Node {
    node(|config| config.transport = Some(transport))
}

fn dial(from: &mut Node, to: &Address) -> Peer {
    let peer = from.endpoint.add_peer(to).unwrap();
    from.endpoint.connect(peer).unwrap();
    peer
}

/// Delivers one message each way. Returns each node's handle for the other.
#[track_caller]
fn exchange(a: &mut Node, b: &mut Node) -> (Peer, Peer) {
    let (to_b, to_a) = (a.peer(b), b.peer(a));
    let goal = (a.sent(to_b) + 1, b.sent(to_a) + 1);
    while (b.check(to_a), a.check(to_b)) != goal {
        let _ = a.sent(to_b) < goal.0 && a.try_send(to_b, Lane::Data, 100);
        let _ =
            b.check(to_a) == goal.0 && b.sent(to_a) < goal.1 && b.try_send(to_a, Lane::Data, 100);
        poll_all([a, b]);
    }
    (to_b, to_a)
}

/// Dials `to` and returns why that fails, while `other` is polled too.
#[track_caller]
fn failed_dial(from: &mut Node, to: &Address, other: &mut Node) -> Failure {
    let peer = dial(from, to);
    while !from.log.failed.contains_key(&peer) {
        poll_all([from, other]);
    }
    from.failure(peer)
}

#[track_caller]
fn assert_failure(failure: &Failure, cause: Cause, words: &[&str]) {
    let has_words = words.iter().all(|word| failure.detail().contains(word));
    assert!(failure.cause() == cause && has_words, "expected {cause} with {words:?}: {failure}");
}

/// Serves a node for this long.
fn serve(node: &mut Node, time: Duration) {
    let end = Instant::now() + time;
    while node.wait_for(end.saturating_duration_since(Instant::now())) {}
}

/// Where an endpoint listens for TCP on loopback, read from its blob.
fn loopback(address: &Address) -> SocketAddr {
    let blob = address.to_bytes();
    ([127, 0, 0, 1], u16::from_le_bytes([blob[32], blob[33]])).into()
}

/// The name of an endpoint's abstract socket.
fn socket_name(address: &Address) -> socket2::SockAddr {
    let id = hex::encode(&address.to_bytes()[16..32]);
    socket2::SockAddr::unix(format!("\0tautline-{id}")).unwrap()
}

/// The local addresses that listen on an endpoint's port, in the format of `/proc/net/tcp`.
fn listening(address: &Address) -> Vec<String> {
    const LISTEN: &str = "0A";
    let port = format!(":{:04X}", loopback(address).port());
    let read = |table| std::fs::read_to_string(format!("/proc/thread-self/net/{table}"));
    let tables: String = ["tcp", "tcp6"].into_iter().flat_map(read).collect();
    let rows = tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners = rows.filter(|row| row[3] == LISTEN);
    let mut ips: Vec<_> = listeners.filter_map(|row| row[1].strip_suffix(&port)).collect();
    ips.sort_unstable();
    ips.dedup();
    ips.into_iter().map(Into::into).collect()
}

fn proc_format(ip: [u8; 4]) -> String {
    format!("{:08X}", u32::from_ne_bytes(ip))
}
