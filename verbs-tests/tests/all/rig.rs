//! Endpoints on the stand-in's cards.

use std::os::fd::AsRawFd;
use std::time::Duration;

use tautline_driver::{
    Access, Config, Endpoint, Failure, Peer, Posted, Secret, Span, Token, Transport,
};
use tautline_verbs_tests::{Card, Fabric, Model};

use crate::support::{Node, deliver, pattern, poll_all};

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

/// Memory that has no registration, and is never freed.
pub fn plain(len: usize) -> Span {
    let bytes = pattern(1, len).leak();
    // SAFETY: the bytes are leaked, and only the span knows of them.
    unsafe { Span::from_raw(bytes.as_mut_ptr(), len) }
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

impl End {
    /// Posts a read of memory that `owner` exports for it, and returns the read's token.
    pub fn start_read(&mut self, owner: &mut End) -> Token {
        let (there, into) = (owner.node.span(&[1; 64]), self.node.span(&[0; 64]));
        let key = owner.node.endpoint.export(there, Access::Read).unwrap();
        let posted = self.node.post(|at, token| at.read(self.peer, &key, 0, &into, token));
        assert_eq!(posted.unwrap(), Posted::InFlight);
        self.node.token
    }

    /// Polls both ends until this end's link and all its work have ended.
    pub fn failure(&mut self, other: &mut End) -> Failure {
        while self.node.log.failed.is_empty() || !self.node.log.in_flight.is_empty() {
            poll_all([&mut self.node, &mut other.node]);
        }
        self.node.log.failed[&self.peer].clone()
    }

    /// The failure that a piece of work has reported.
    pub fn failure_of(&self, token: Token) -> &Failure {
        self.node.log.outcomes[&token].as_ref().unwrap_err().failure().unwrap()
    }
}
