//! What a message and a transfer cost. Without a card they cannot be timed, so they are counted.
//!
//! The work goes through whole endpoints, and every send has a token, as the messaging layer's do.
//! `--nocapture` shows the counts.

use std::time::Instant;

use super::counter::Counts;
use super::rig::{TIMEOUT, memory};
use crate::transport::verbs::registry::MAX_COPIED_BYTES;
use crate::{
    Access, Config, Endpoint, Event, Key, Lane, MemoryKind, Peer, Plan, Posted, Result, Secret,
    Span, Token, Transport,
};

const MESSAGES: usize = 640;
const WINDOW: usize = 64;
const SIZES: [usize; 4] = [8, 188, 4096, 8192];
const LARGE_BYTES: usize = 1 << 20;

struct Node {
    endpoint: Endpoint,
    peer: Peer,
    counts: Counts,
    in_flight: usize,
    unread: usize,
    last_payload: Vec<u8>,
}

impl Node {
    fn poll(&mut self) {
        self.counts.during(|| {
            while let Some(event) = self.endpoint.poll() {
                match event {
                    Event::Message(message) => {
                        self.unread += 1;
                        self.last_payload.clear();
                        self.last_payload.extend(message.payload);
                    }
                    Event::Completed(completion) => {
                        completion.check().unwrap();
                        self.in_flight -= 1;
                    }
                    Event::Failed(_, failure) => panic!("{failure}"),
                    _ => {}
                }
            }
        });
    }

    fn poll_until(&mut self, other: &mut Self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(began.elapsed() < TIMEOUT, "stuck");
            self.poll();
            other.poll();
            std::thread::yield_now();
        }
    }

    fn post(&mut self, other: &mut Self, work: impl Fn(&mut Endpoint, Token) -> Result<Posted>) {
        self.poll_until(other, |node| {
            let posted = node.counts.during(|| work(&mut node.endpoint, 1)).unwrap();
            node.in_flight += usize::from(posted == Posted::InFlight);
            posted != Posted::NoCredit
        });
    }

    fn start_send(&mut self, other: &mut Self, lane: Lane, payload: &[u8]) {
        let peer = self.peer;
        self.post(other, |from, token| from.send(peer, lane, [0; 3], &[payload], Some(token)));
    }

    fn finish(&mut self, other: &mut Self) {
        self.poll_until(other, |node| node.in_flight == 0);
    }

    fn send(&mut self, other: &mut Self, lane: Lane, payload: &[u8]) {
        self.start_send(other, lane, payload);
        self.finish(other);
    }

    fn receive(&mut self, other: &mut Self, messages: usize) {
        self.poll_until(other, |node| node.unread >= messages);
        self.unread -= messages;
    }

    fn region(&mut self, fill: u8) -> Span {
        let mut region = self.endpoint.allocate(LARGE_BYTES, MemoryKind::Host).unwrap();
        region.fill(fill);
        region.into_span()
    }
}

fn pair() -> (Node, Node) {
    let config = Config { transport: Some(Transport::Verbs), ..Config::default() };
    let endpoints = [(); 2].map(|()| Endpoint::open(&config, &Secret::new("costs")).unwrap());
    let mut addresses = Vec::from_iter(endpoints.iter().map(|each| each.address().clone()));
    let [mut a, mut b] = endpoints.map(|mut endpoint| {
        let peer = endpoint.add_peer(&addresses.pop().unwrap()).unwrap();
        let (counts, last_payload) = (Counts::default(), Vec::with_capacity(SIZES[3]));
        Node { endpoint, peer, counts, in_flight: 0, unread: 0, last_payload }
    });
    round_trip(&mut a, &mut b, &[]);
    (a, b)
}

/// What these steps cost each end. One step runs first, uncounted, so that lists reach their size.
fn cost(
    name: &str,
    (mut a, mut b): (Node, Node),
    steps: usize,
    mut step: impl FnMut(&mut Node, &mut Node),
) -> [Counts; 2] {
    step(&mut a, &mut b);
    (a.counts, b.counts) = Default::default();
    (0..steps).for_each(|_| step(&mut a, &mut b));
    println!("{steps} times {name}:\n  {:?}\n  {:?}", a.counts, b.counts);
    let counts = [a.counts, b.counts];
    close([a, b]);
    counts
}

/// Closes at once. Both ends are in this thread, so neither could help the other to drain.
fn close(nodes: [Node; 2]) {
    nodes.into_iter().for_each(|node| _ = node.endpoint.close(Some(Instant::now())));
}

fn round_trip(a: &mut Node, b: &mut Node, payload: &[u8]) {
    a.send(b, Lane::Data, payload);
    b.receive(a, 1);
    b.send(a, Lane::Data, payload);
    a.receive(b, 1);
}

/// The sender lends its bytes, and the receiver reads them and says so.
fn rendezvous(a: &mut Node, b: &mut Node, from: &Span, into: &Span) {
    let key = a.counts.during(|| a.endpoint.lend(a.peer, from.clone())).unwrap();
    a.send(b, Lane::Data, key.to_bytes().as_ref());
    b.receive(a, 1);
    let (peer, lent) = (b.peer, Key::from_bytes(&b.last_payload).unwrap());
    b.post(a, |endpoint, token| endpoint.read(peer, &lent, 0, into, token));
    b.finish(a);
    b.send(a, Lane::Control, &[]);
    a.receive(b, 1);
    a.post(b, |endpoint, token| endpoint.revoke(&key, token));
    a.finish(b);

    let mut last = [0];
    into.copy_to(into.len() - 1, &mut last);
    into.copy_from(into.len() - 1, &[0]);
    assert_eq!(last, [7]);
}

/// One work request and at most one doorbell each, one signal in 32, and nothing else.
#[track_caller]
fn assert_lean(counts: &Counts, sends: usize) {
    assert_eq!((counts.sends, counts.allocations, counts.registrations), (sends, 0, 0));
    assert!(counts.doorbells <= sends + counts.transfers + counts.window_requests, "{counts:?}");
    assert!(counts.signalled_sends <= sends.div_ceil(32), "{counts:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_round_trip_costs_each_end_one_request() {
    for len in SIZES {
        let (name, payload) = (format!("a round trip of {len} bytes"), vec![0; len]);
        for counts in cost(&name, pair(), MESSAGES, |a, b| round_trip(a, b, &payload)) {
            assert_lean(&counts, MESSAGES);
            assert_eq!((counts.transfers, counts.refills), (0, MESSAGES / 16));
            assert!(len > 8 || counts.inline_sends == MESSAGES);
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_stream_of_blocking_sends_costs_the_receiver_one_request_in_32() {
    for len in SIZES {
        let (name, payload) = (format!("{MESSAGES} blocking sends of {len} bytes"), vec![0; len]);
        let [sender, receiver] = cost(&name, pair(), 1, |a, b| {
            (0..MESSAGES).for_each(|_| a.send(b, Lane::Data, &payload));
            b.receive(a, MESSAGES);
        });
        assert_lean(&sender, MESSAGES);
        assert_lean(&receiver, MESSAGES / 32);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_send_of_a_window_waits_for_a_later_call() {
    const WINDOWS: usize = MESSAGES / WINDOW;
    for len in SIZES {
        let (name, payload) = (format!("a window of {WINDOW} times {len} bytes"), vec![0; len]);
        let [sender, receiver] = cost(&name, pair(), WINDOWS, |a, b| {
            (0..WINDOW).for_each(|_| a.start_send(b, Lane::Data, &payload));
            assert_eq!(a.in_flight, 0);
            b.receive(a, WINDOW);
            b.send(a, Lane::Data, &[]);
            a.receive(b, 1);
        });
        assert_lean(&sender, MESSAGES);
        assert_eq!(sender.doorbells, MESSAGES);
        assert_lean(&receiver, WINDOWS + MESSAGES / 32);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_rendezvous_between_regions_is_one_read_in_place() {
    const ROUNDS: usize = 32;
    let (mut a, mut b) = pair();
    let (from, into) = (a.region(7), b.region(0));
    let ends = cost("1 MiB between regions", (a, b), ROUNDS, |a, b| rendezvous(a, b, &from, &into));
    for counts in &ends {
        assert_lean(counts, ROUNDS);
        assert!(counts.sent_bytes <= ROUNDS * 128, "{counts:?}");
    }
    assert_eq!(ends.map(|counts| counts.transfers), [0, ROUNDS]);
    assert_eq!((ends[0].window_requests, ends[0].windows), (2 * ROUNDS, 0));
    assert_eq!(ends[1].last_read, (into.as_ptr() as usize, from.as_ptr() as usize, LARGE_BYTES));
}

#[test]
#[ignore = "needs an RDMA device"]
fn other_memory_is_streamed_unless_registering_pays() {
    let (mut a, b) = pair();
    let (region, plain) = (a.region(7), memory(MAX_COPIED_BYTES + 1, 7));
    for is_blocking in [false, true] {
        let mut plan = |memory: &Span| a.endpoint.plan(a.peer, memory, is_blocking);
        for len in [64 << 10, LARGE_BYTES] {
            assert_eq!(plan(&plain.slice(0..len)), Plan::Stream);
        }
        assert_eq!(plan(&region), Plan::Read);
        assert_eq!(plan(&plain), Plan::Read);
    }
    close([a, b]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_read_or_write_of_other_memory_is_copied_unless_registering_pays() {
    for len in [8192, 8193, 64 << 10, LARGE_BYTES + 1, MAX_COPIED_BYTES + 1] {
        let (mut a, mut b) = pair();
        let bytes = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
        let (from, into, peer) = (memory(len, 0), memory(len, 0), a.peer);
        from.copy_from(0, &bytes);
        let key = b.endpoint.export(memory(len, 0), Access::ReadWrite).unwrap();
        a.counts = Counts::default();
        a.post(&mut b, |endpoint, token| endpoint.write(peer, &key, 0, &from, token));
        a.finish(&mut b);
        a.post(&mut b, |endpoint, token| endpoint.read(peer, &key, 0, &into, token));
        a.finish(&mut b);
        let mut copy = vec![0; len];
        into.copy_to(0, &mut copy);
        assert!(copy == bytes, "{len} bytes");
        assert_eq!(a.counts.registrations, if len > MAX_COPIED_BYTES { 2 } else { 0 });
        close([a, b]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_registration_of_a_region_that_has_gone_is_not_used() {
    let (mut a, mut b) = pair();
    let (from, into) = (a.region(7), memory(LARGE_BYTES, 0));
    // SAFETY: the bytes are leaked, and the region is never used.
    drop(unsafe { b.endpoint.register(into.as_ptr(), into.len()) }.unwrap());
    let [_, receiver] = cost("1 MiB", (a, b), 1, |a, b| rendezvous(a, b, &from, &into));
    assert_eq!((receiver.registrations, receiver.transfers), (0, LARGE_BYTES / 8192));
}
