//! An endpoint that logs its events, and checks the rules that every event must obey.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use tautline_driver::{
    Endpoint, Event, Failure, Header, Lane, MemoryKind, Peer, Posted, Result, Span, Token,
};

use super::pattern;

/// How long a test waits with no event at all before it fails.
pub const EVENT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Received {
    pub peer: Peer,
    pub header: Header,
    pub payload: Vec<u8>,
}

/// All that an endpoint has reported.
#[derive(Default)]
pub struct Log {
    pub inbox: VecDeque<Received>,
    pub connected: HashSet<Peer>,
    /// Peers with a `Credit` event since the last refused post.
    pub credited: HashSet<Peer>,
    pub failed: HashMap<Peer, Failure>,
    pub in_flight: HashSet<Token>,
    pub outcomes: HashMap<Token, Result<u64>>,
    pub notices: Vec<String>,
    pub alarms: u32,
    pub wakes: u32,
}

impl Log {
    fn record(&mut self, event: Event<'_>) {
        match event {
            Event::Message(message) => {
                let (peer, header) = (message.peer, message.header);
                assert!(self.connected.contains(&peer), "a message came before Connected");
                assert!(!self.failed.contains_key(&peer), "a message came after Failed");
                self.inbox.push_back(Received { peer, header, payload: message.payload.into() });
            }
            Event::Completed(completion) => {
                let token = completion.token();
                assert!(self.in_flight.remove(&token), "{completion:?} is for no work in flight");
                self.outcomes.insert(token, completion.check());
            }
            Event::Connected(peer) => assert!(self.connected.insert(peer), "Connected came twice"),
            Event::Credit(peer) => drop(self.credited.insert(peer)),
            Event::Failed(peer, failure) => {
                assert!(self.failed.insert(peer, failure).is_none(), "Failed came twice");
            }
            Event::Notice(notice) => self.notices.push(notice),
            Event::Alarm => self.alarms += 1,
            Event::Woken => self.wakes += 1,
            other => eprintln!("{other:?}"),
        }
    }
}

pub struct Node {
    pub endpoint: Endpoint,
    pub log: Log,
    /// The token of the latest post.
    pub token: Token,
    /// How many numbered messages have been sent to each peer, and checked from each.
    sent: HashMap<Peer, u64>,
    checked: HashMap<Peer, u64>,
    last_event: Instant,
    idle_rounds: u32,
}

/// Polls each node once. Fails if none has had an event for too long.
#[track_caller]
pub fn poll_all<const N: usize>(mut nodes: [&mut Node; N]) {
    if nodes.iter_mut().fold(false, |any, node| node.poll() | any) {
        return;
    }
    nodes[0].idle_rounds += 1;
    if nodes[0].idle_rounds.is_multiple_of(64) {
        let alive = nodes.iter().any(|node| node.endpoint.now() - node.last_event < EVENT_TIMEOUT);
        let failures = nodes.iter().map(|node| &node.log.failed).collect::<Vec<_>>();
        assert!(alive, "nothing has happened for {EVENT_TIMEOUT:?}; failed links: {failures:?}");
        std::thread::yield_now();
    }
}

/// Sends one numbered message, and polls both nodes until it has completed and arrived.
#[track_caller]
pub fn deliver(from: &mut Node, to: &mut Node, len: usize) {
    let (peer, sender) = (from.peer(to), to.peer(from));
    while !from.try_send(peer, Lane::Data, len) {
        poll_all([from, to]);
    }
    while to.check(sender) < from.sent(peer) || from.log.in_flight.contains(&from.token) {
        poll_all([from, to]);
    }
}

impl Node {
    pub fn new(endpoint: Endpoint) -> Self {
        let (log, sent, checked) = Default::default();
        Self { last_event: endpoint.now(), endpoint, log, token: 0, sent, checked, idle_rounds: 0 }
    }

    pub fn peer(&mut self, other: &Node) -> Peer {
        self.endpoint.add_peer(other.endpoint.address()).unwrap()
    }

    /// Takes one event, if there is one.
    pub fn poll(&mut self) -> bool {
        let any = self.endpoint.poll().map(|event| self.log.record(event)).is_some();
        if any {
            self.last_event = self.endpoint.now();
        }
        any
    }

    /// Takes the messages of one burst, and returns how many there were.
    pub fn burst(&mut self, from: Option<Peer>) -> usize {
        let Some(mut burst) = self.endpoint.burst(from) else { return 0 };
        let mut count = 0;
        while let Some(()) = burst.next_if(|message| {
            assert!(from.is_none_or(|from| from == message.peer), "a burst has the wrong peer");
            self.log.record(Event::Message(message));
            Some(())
        }) {
            count += 1;
        }
        burst.end();
        count
    }

    /// Takes one event, if one comes in time.
    pub fn wait_for(&mut self, time: Duration) -> bool {
        let deadline = self.endpoint.now() + time;
        let any = self.endpoint.wait(Some(deadline)).map(|event| self.log.record(event)).is_some();
        self.last_event = self.endpoint.now();
        any
    }

    /// Waits for one event. An event that appears only at the deadline counts as a lost wakeup.
    #[track_caller]
    pub fn wait(&mut self) {
        let began = self.endpoint.now();
        let in_time = self.wait_for(EVENT_TIMEOUT) && self.last_event - began < EVENT_TIMEOUT;
        assert!(in_time, "not woken for {EVENT_TIMEOUT:?}; failed links: {:?}", self.log.failed);
    }

    #[track_caller]
    pub fn wait_until(&mut self, done: impl Fn(&Log) -> bool) {
        while !done(&self.log) {
            self.wait();
        }
    }

    /// Waits for the link to end.
    #[track_caller]
    pub fn failure(&mut self, peer: Peer) -> Failure {
        self.wait_until(|log| log.failed.contains_key(&peer));
        self.log.failed[&peer].clone()
    }

    /// Waits until all work has completed, and checks that it went well.
    #[track_caller]
    pub fn flush(&mut self) {
        self.wait_until(|log| log.in_flight.is_empty());
        for (_, outcome) in self.log.outcomes.drain() {
            outcome.unwrap();
        }
    }

    /// Posts work under a fresh token. If it is taken, its outcome appears in the log.
    pub fn post(
        &mut self,
        work: impl FnOnce(&mut Endpoint, Token) -> Result<Posted>,
    ) -> Result<Posted> {
        self.token += 1;
        let posted = work(&mut self.endpoint, self.token)?;
        match posted {
            Posted::Done => drop(self.log.outcomes.insert(self.token, Ok(0))),
            Posted::InFlight => drop(self.log.in_flight.insert(self.token)),
            Posted::NoCredit => {}
        }
        Ok(posted)
    }

    /// Posts the next numbered message, which [`Node::check`] can verify.
    pub fn post_numbered(&mut self, peer: Peer, lane: Lane, len: usize) -> Result<Posted> {
        let number = self.sent(peer);
        let (header, payload) = ([number, len as u64, !number], pattern(number, len));
        let posted =
            self.post(|at, token| at.send(peer, lane, header, &[&payload], Some(token)))?;
        if posted == Posted::NoCredit {
            self.log.credited.remove(&peer);
        } else {
            self.sent.insert(peer, number + 1);
        }
        Ok(posted)
    }

    /// Like [`Node::post_numbered`], on a link that must not fail. Returns `false` if there is no
    /// credit.
    #[track_caller]
    pub fn try_send(&mut self, peer: Peer, lane: Lane, len: usize) -> bool {
        self.post_numbered(peer, lane, len).unwrap() != Posted::NoCredit
    }

    /// Sends the next numbered message. Retries only after a `Credit` event.
    #[track_caller]
    pub fn send(&mut self, peer: Peer, len: usize) {
        while !self.try_send(peer, Lane::Data, len) {
            self.wait_until(|log| log.credited.contains(&peer));
        }
    }

    pub fn sent(&self, peer: Peer) -> u64 {
        self.sent.get(&peer).copied().unwrap_or(0)
    }

    /// Verifies the numbered messages in the inbox, and says how many have ever come from `peer`.
    #[track_caller]
    pub fn check(&mut self, peer: Peer) -> u64 {
        for message in self.log.inbox.drain(..) {
            let number = self.checked.entry(message.peer).or_default();
            let len = message.payload.len();
            assert_eq!(message.header, [*number, len as u64, !*number], "lost or out of order");
            assert!(message.payload == pattern(*number, len), "message {number} is damaged");
            *number += 1;
        }
        self.checked.get(&peer).copied().unwrap_or(0)
    }

    /// Waits until `total` numbered messages have come from `peer`.
    #[track_caller]
    pub fn receive(&mut self, peer: Peer, total: u64) {
        while self.check(peer) < total {
            self.wait();
        }
    }

    /// Registered memory that holds `bytes`.
    pub fn span(&mut self, bytes: &[u8]) -> Span {
        let mut region = self.endpoint.allocate(bytes.len(), MemoryKind::Host).unwrap();
        region.copy_from_slice(bytes);
        region.into_span()
    }
}
