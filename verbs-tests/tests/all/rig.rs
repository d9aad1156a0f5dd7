//! Endpoints on the stand-in's cards.

use std::os::fd::AsRawFd;
use std::time::Duration;

use tautline_driver::{Config, Endpoint, Peer, Secret, Transport};
use tautline_verbs_tests::{Card, Fabric, Model};

use crate::support::{Node, deliver};

pub fn config() -> Config {
    let mut config = Config::default();
    config.transport = Some(Transport::Verbs);
    // A test drops all its endpoints in one thread, so no peer polls while one drains.
    config.close_timeout = Duration::from_millis(100);
    config
}

/// Opens an endpoint on the host that this thread has entered.
pub fn open(config: &Config) -> Node {
    Node::new(Endpoint::open(config, &Secret::new("stand-in")).unwrap())
}

/// An endpoint on a host of its own, and its handle for the other endpoint.
pub struct End {
    pub node: Node,
    pub card: Card,
    pub peer: Peer,
}

/// Two endpoints whose link has carried one message each way.
pub fn pair(fabric: &Fabric, model: Model) -> (End, End) {
    let [(a_card, mut a), (b_card, mut b)] =
        [(); 2].map(|()| (fabric.enter_new_host(model), open(&config())));
    deliver(&mut a, &mut b, 0);
    deliver(&mut b, &mut a, 0);
    fabric.settle();
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    (End { node: a, card: a_card, peer: to_b }, End { node: b, card: b_card, peer: to_a })
}

/// The last step of a process's death: its sockets close with no farewell.
pub fn close_sockets(endpoint: &Endpoint) {
    let epoll = endpoint.descriptor().unwrap().as_raw_fd();
    let watched = std::fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).unwrap();
    for line in watched.lines().filter_map(|line| line.strip_prefix("tfd:")) {
        let descriptor = line.split_whitespace().next().unwrap().parse().unwrap();
        // SAFETY: the call takes no pointer, and does nothing to a descriptor that is no socket.
        unsafe { libc::shutdown(descriptor, libc::SHUT_RDWR) };
    }
}
