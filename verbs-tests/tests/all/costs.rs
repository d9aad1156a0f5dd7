//! What a message and a transfer cost. The stand-in cannot time them, so they are counted.

use std::time::Instant;

use tautline_driver::{Access, Endpoint, Event, Lane, Peer, Posted, Result, Span};
use tautline_verbs_tests::{Counts, Fabric, Model};

use crate::rig::{End, pair, plain};
use crate::support::{EVENT_TIMEOUT, allocations, contents};

const MESSAGES: u64 = 640;
const SIZES: [usize; 4] = [8, 188, 4096, 8192];
const LARGE_BYTES: usize = 1 << 20;
/// Up to this size, memory that has no registration is copied.
const MAX_COPIED_BYTES: usize = 4 << 20;
const A: usize = 0;
const B: usize = 1;

/// Both ends of a link. They are polled without their logs, which would allocate.
struct Link {
    ends: [End; 2],
    /// How many completions and messages have yet to come.
    awaited: u64,
}

impl Link {
    fn new(fabric: &Fabric) -> Self {
        Self { ends: pair(fabric, Model::full()).into(), awaited: 0 }
    }

    fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(began.elapsed() < EVENT_TIMEOUT, "stuck");
            for end in &mut self.ends {
                while let Some(event) = end.node.endpoint.poll() {
                    match event {
                        Event::Message(_) => {}
                        Event::Completed(completion) => drop(completion.check().unwrap()),
                        Event::Failed(_, failure) => panic!("{failure}"),
                        _ => continue,
                    }
                    self.awaited -= 1;
                }
            }
        }
    }

    fn finish(&mut self) {
        self.poll_until(|link| link.awaited == 0);
    }

    /// Posts one-sided work at one end, and waits for it.
    fn run(&mut self, at: usize, work: impl FnOnce(&mut Endpoint, Peer) -> Result<Posted>) {
        let End { node, peer, .. } = &mut self.ends[at];
        assert_eq!(work(&mut node.endpoint, *peer).unwrap(), Posted::InFlight);
        self.awaited += 1;
        self.finish();
    }

    /// Sends with a token, as the messaging layer does. No send may wait for a later call.
    fn send(&mut self, from: usize, lane: Lane, payload: &[u8]) {
        self.poll_until(|link| {
            let End { node, peer, .. } = &mut link.ends[from];
            let posted = node.endpoint.send(*peer, lane, [0; 3], &[payload], Some(1)).unwrap();
            assert_ne!(posted, Posted::InFlight);
            posted == Posted::Done
        });
        self.awaited += 1;
    }

    fn deliver(&mut self, from: usize, lane: Lane, payload: &[u8]) {
        self.send(from, lane, payload);
        self.finish();
    }

    /// The sender lends its bytes, and the receiver reads them and says so.
    fn rendezvous(&mut self, from: &Span, into: &Span) {
        let End { node, peer, .. } = &mut self.ends[A];
        let key = node.endpoint.lend(*peer, from.clone()).unwrap();
        self.deliver(A, Lane::Data, key.to_bytes().as_ref());
        self.run(B, |endpoint, peer| endpoint.read(peer, &key, 0, into, 1));
        self.deliver(B, Lane::Control, &[]);
        self.run(A, |endpoint, _| endpoint.revoke(&key, 1));
    }

    /// What these steps ask of each card. They may neither allocate nor register. One step runs
    /// first, uncounted, so that lists reach their size.
    fn cost(&mut self, steps: u64, mut step: impl FnMut(&mut Self)) -> [Counts; 2] {
        step(self);
        let (before, allocated) = (self.counts(), allocations());
        (0..steps).for_each(|_| step(self));
        assert_eq!(allocations(), allocated);
        let after = self.counts();
        [A, B].map(|end| {
            let (before, after) = (before[end], after[end]);
            assert_eq!(after.registrations, before.registrations);
            Counts {
                doorbells: after.doorbells - before.doorbells,
                sends: after.sends - before.sends,
                inline_sends: after.inline_sends - before.inline_sends,
                signalled_sends: after.signalled_sends - before.signalled_sends,
                reads: after.reads - before.reads,
                refills: after.refills - before.refills,
                binds: after.binds - before.binds,
                invalidations: after.invalidations - before.invalidations,
                ..after
            }
        })
    }

    fn counts(&self) -> [Counts; 2] {
        self.ends.each_ref().map(|end| end.card.counts())
    }
}

/// One work request and one doorbell each, and one signal in 32.
#[track_caller]
fn assert_lean(counts: Counts, sends: u64) {
    let requests = sends + counts.reads + counts.binds + counts.invalidations;
    assert_eq!((counts.sends, counts.doorbells), (sends, requests), "{counts:?}");
    assert!(counts.signalled_sends <= sends.div_ceil(32), "{counts:?}");
}

#[test]
fn a_round_trip_costs_each_end_one_request() {
    for len in SIZES {
        let (fabric, payload) = (Fabric::default(), vec![0; len]);
        let round_trip = |link: &mut Link| {
            link.deliver(A, Lane::Data, &payload);
            link.deliver(B, Lane::Data, &payload);
        };
        for counts in Link::new(&fabric).cost(MESSAGES, round_trip) {
            assert_lean(counts, MESSAGES);
            assert_eq!((counts.reads, counts.refills), (0, MESSAGES / 16));
            assert!(len > 8 || counts.inline_sends == MESSAGES);
        }
    }
}

#[test]
fn a_stream_costs_the_receiver_one_request_in_32_besides_its_replies() {
    for (len, window) in SIZES.into_iter().flat_map(|len| [(len, 64), (len, MESSAGES)]) {
        let (fabric, payload) = (Fabric::default(), vec![0; len]);
        let [sender, receiver] = Link::new(&fabric).cost(MESSAGES / window, |link| {
            (0..window).for_each(|_| link.send(A, Lane::Data, &payload));
            link.finish();
            link.deliver(B, Lane::Data, &[]);
        });
        assert_lean(sender, MESSAGES);
        assert_lean(receiver, MESSAGES / window + MESSAGES / 32);
    }
}

#[test]
fn a_rendezvous_between_regions_is_one_read_in_place() {
    const ROUNDS: u64 = 32;
    let fabric = Fabric::default();
    let mut link = Link::new(&fabric);
    let [from, into] = [A, B].map(|end| link.ends[end].node.span(&vec![end as u8; LARGE_BYTES]));
    let [sender, receiver] = link.cost(ROUNDS, |link| link.rendezvous(&from, &into));
    for counts in [sender, receiver] {
        assert_lean(counts, ROUNDS);
        assert_eq!(counts.inline_sends, ROUNDS);
    }
    assert_eq!((sender.binds, sender.invalidations, sender.live_windows), (ROUNDS, ROUNDS, 1));
    assert_eq!((sender.reads, receiver.reads), (0, ROUNDS));
    assert!(contents(&into) == contents(&from));
}

#[test]
fn a_read_or_write_of_other_memory_is_copied_unless_registering_pays() {
    for len in [8192, 8193, 64 << 10, LARGE_BYTES + 1, MAX_COPIED_BYTES + 1] {
        let fabric = Fabric::default();
        let mut link = Link::new(&fabric);
        let [from, there, into] = [(); 3].map(|()| plain(len));
        [&there, &into].iter().for_each(|memory| memory.copy_from(0, &vec![0; len]));
        let key = link.ends[B].node.endpoint.export(there, Access::ReadWrite).unwrap();
        let before = link.counts()[A].registrations;
        link.run(A, |endpoint, peer| endpoint.write(peer, &key, 0, &from, 1));
        link.run(A, |endpoint, peer| endpoint.read(peer, &key, 0, &into, 1));
        assert!(contents(&into) == contents(&from), "{len} bytes");
        let registrations = link.counts()[A].registrations - before;
        assert_eq!(registrations, if len > MAX_COPIED_BYTES { 2 } else { 0 });
    }
}

#[test]
fn the_registration_of_a_region_that_has_gone_is_not_used() {
    let fabric = Fabric::default();
    let mut link = Link::new(&fabric);
    let (from, into) = (link.ends[A].node.span(&vec![7; LARGE_BYTES]), plain(LARGE_BYTES));
    // SAFETY: the bytes are leaked, and the region is never used.
    drop(unsafe { link.ends[B].node.endpoint.register(into.as_ptr(), into.len()) }.unwrap());
    let [_, receiver] = link.cost(1, |link| link.rendezvous(&from, &into));
    assert_eq!(receiver.reads as usize, LARGE_BYTES / 8192);
    assert!(contents(&into) == contents(&from));
}
