//! A setup gives a test case its endpoints, its concurrency, and peers that it can kill.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tautline_driver::sim::{Fault, Network, Settings, When};
use tautline_driver::{Address, Config, Endpoint, Lane, LinkInfo, Peer, Secret, Transport};

use crate::support::child::{self, Child};
use crate::support::{Node, Watchdog, deliver, poll_all};

/// After this long without an event, a case assumes that none will come.
pub const QUIET: Duration = Duration::from_millis(100);

/// Hosts whose endpoints all live in this process, on a real transport.
pub trait Hosts: Sync {
    fn open(&self, config: &Config, secret: &Secret) -> Endpoint;

    /// Does to an endpoint what the death of its process would.
    fn kill(&self, endpoint: &Endpoint);
}

pub struct Setup {
    pub transport: Transport,
    pub hosts: Option<Box<dyn Hosts>>,
    adjust: fn(&mut Config, u32),
    opened: AtomicU32,
    network: Option<Network>,
    _watchdog: Watchdog,
}

/// A peer that has run its script and waits to be killed.
pub struct Victim {
    pub peer: Peer,
    /// What its script returned.
    pub output: Vec<u8>,
    process: Process,
}

enum Process {
    Real(Child),
    This(Box<Node>),
}

impl Setup {
    pub fn real(transport: Transport, adjust: fn(&mut Config, u32)) -> Self {
        let opened = AtomicU32::new(0);
        Self { transport, hosts: None, adjust, opened, network: None, _watchdog: Watchdog::start() }
    }

    pub fn simulated(adjust: fn(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        adjust(&mut settings);
        Self {
            network: Some(Network::new(crate::support::seeds::seed(1), settings)),
            ..Self::real(Transport::Sim, |_, _| {})
        }
    }

    pub fn node(&self) -> Node {
        self.node_with(|_| {})
    }

    pub fn node_with(&self, adjust: impl FnOnce(&mut Config)) -> Node {
        let mut config = Config::default();
        config.transport = Some(self.transport);
        // A case drops all its endpoints in one thread, so no peer polls while one drains.
        config.close_timeout = QUIET;
        // Relaxed: only a counter.
        (self.adjust)(&mut config, self.opened.fetch_add(1, Ordering::Relaxed));
        adjust(&mut config);
        let secret = Secret::new("conformance");
        Node::new(match (&self.network, &self.hosts) {
            (Some(network), _) => network.endpoint(&config),
            (_, Some(hosts)) => hosts.open(&config, &secret),
            _ => Endpoint::open(&config, &secret).unwrap(),
        })
    }

    /// Two nodes whose link has carried one message each way.
    pub fn pair(&self) -> Pair {
        let (mut a, mut b) = (self.node(), self.node());
        let (to_b, to_a) = join(&mut a, &mut b);
        Pair { a, b, to_b, to_a }
    }

    /// Runs two blocking closures side by side.
    pub fn together(&self, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
        match &self.network {
            Some(network) => network
                .run(|scope| {
                    scope.spawn(|_| first());
                    second();
                })
                .unwrap(),
            None => std::thread::scope(|scope| {
                scope.spawn(first);
                second();
            }),
        }
    }

    /// Lets time pass with no call on any endpoint.
    pub fn pause(&self, time: Duration) {
        match &self.network {
            Some(network) => network.sleep(time),
            None => std::thread::sleep(time),
        }
    }

    /// Starts a process that exchanges one message with `node` and then runs `script`, while `node`
    /// makes no call. A real process reruns the case up to this call, so call it early.
    pub fn victim(&self, node: &mut Node, script: fn(&mut Node, Peer) -> Vec<u8>) -> Victim {
        let act = |me: &mut Node, parent: &Address| {
            let parent = me.endpoint.add_peer(parent).unwrap();
            me.send(parent, 0);
            me.receive(parent, 1);
            let output = script(me, parent);
            me.flush();
            output
        };
        let greet = |node: &mut Node| {
            node.wait_until(|log| !log.inbox.is_empty());
            let peer = node.log.inbox[0].peer;
            node.send(peer, 0);
            node.flush();
            peer
        };
        if self.network.is_some() || self.hosts.is_some() {
            let (mut me, parent) = (Box::new(self.node()), node.endpoint.address().clone());
            let (mut output, mut peer) = (Vec::new(), None);
            self.together(|| output = act(&mut me, &parent), || peer = Some(greet(node)));
            return Victim { peer: peer.unwrap(), output, process: Process::This(me) };
        }
        if let Some(parent) = child::role() {
            let mut me = self.node();
            child::report(&hex::encode(act(&mut me, &parent.parse().unwrap())));
            child::idle();
        }
        let mut child = Child::spawn(&node.endpoint.address().to_string());
        let peer = greet(node);
        Victim {
            peer,
            output: hex::decode(child.read_line()).unwrap(),
            process: Process::Real(child),
        }
    }

    pub fn kill(&self, victim: &mut Victim) {
        match (&mut victim.process, &self.network) {
            (Process::Real(child), _) => child.kill(),
            (Process::This(node), None) => self.hosts.as_ref().unwrap().kill(&node.endpoint),
            (Process::This(node), Some(network)) => {
                let number = network.number(node.endpoint.address()).unwrap();
                network.inject(When::Now, Fault::Kill(number));
            }
        }
    }
}

/// Links two nodes and sends one numbered message each way. Returns each node's handle for the
/// other.
#[track_caller]
pub fn join(a: &mut Node, b: &mut Node) -> (Peer, Peer) {
    let (to_b, to_a) = (a.peer(b), b.peer(a));
    deliver(a, b, 0);
    deliver(b, a, 0);
    (to_b, to_a)
}

/// Sends numbered messages to a peer that does not poll, until not even an empty one is taken.
#[track_caller]
pub fn fill(node: &mut Node, peer: Peer, lane: Lane, most: usize) {
    let (mut len, mut taken_bytes) = (most, 0);
    loop {
        if node.try_send(peer, lane, len) {
            taken_bytes += len + 32;
            assert!(taken_bytes < 128 << 20, "the sender is never held back");
        } else if len > 0 {
            len /= 4;
        } else if node.wait_for(QUIET) {
            len = most;
        } else {
            return;
        }
    }
}

pub struct Pair {
    pub a: Node,
    pub b: Node,
    pub to_b: Peer,
    pub to_a: Peer,
}

impl Pair {
    pub fn link(&self) -> LinkInfo {
        self.a.endpoint.link(self.to_b).unwrap().clone()
    }

    #[track_caller]
    pub fn poll_all(&mut self) {
        poll_all([&mut self.a, &mut self.b]);
    }

    /// Sends a numbered message from `a`.
    #[track_caller]
    pub fn send(&mut self, lane: Lane, len: usize) {
        while !self.a.try_send(self.to_b, lane, len) {
            while !self.a.log.credited.contains(&self.to_b) {
                self.poll_all();
            }
            self.b.check(self.to_a);
        }
    }

    /// Polls until all numbered messages have arrived and completed, and checks that no others
    /// arrive.
    #[track_caller]
    pub fn settle(&mut self) {
        let sent = (self.a.sent(self.to_b), self.b.sent(self.to_a));
        while self.b.check(self.to_a) < sent.0
            || self.a.check(self.to_b) < sent.1
            || self.a.log.in_flight.len() + self.b.log.in_flight.len() > 0
        {
            self.poll_all();
        }
        for _ in 0..16 {
            self.poll_all();
        }
        assert_eq!((self.b.check(self.to_a), self.a.check(self.to_b)), sent);
        for node in [&mut self.a, &mut self.b] {
            node.flush();
            assert!(node.log.failed.is_empty(), "{:?}", node.log.failed);
        }
    }
}
