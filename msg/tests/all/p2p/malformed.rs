//! A peer that speaks through the driver alone sends frames that no endpoint would.
//!
//! The layouts are spelt out again here, so these tests also pin the wire format.

use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, When};
use tautline::{Cause, ErrorKind};
use tautline_driver::{self as driver, Config, Event, Lane, Peer, Posted};

use super::{Protocol, Rank};
use crate::support::everywhere::simulated;

const EAGER: u64 = 1;
const RTS: u64 = 2;
const WITHDRAW: u64 = 3;
const CTS: u64 = 4;
const DATA: u64 = 5;
const FIN: u64 = 6;
const REFUSED: u64 = 7;
const ABORT: u64 = 8;
const BUDGET: u64 = 9;

const CHANNEL: u64 = 1 << 8;
const DETAIL: u64 = 1 << 16;
const SOURCE: u64 = 1 << 32;
const GENERATION: u64 = 1 << 32;
const WORLD: u64 = 1;

/// The tags of the raw peer's stream and of its last message.
const STREAM: u64 = 7;
const LAST: u64 = 8;
const STREAM_BYTES: usize = 64;

type Frame = ([u64; 3], Vec<u8>);

/// A frame from rank 1, unless `first` adds to that.
fn frame(first: u64, subject: u64, argument: u64, payload: &[u64]) -> Frame {
    ([first + SOURCE, subject, argument], bytemuck::cast_slice(payload).to_vec())
}

/// The ids of the honest rank's open requests.
#[derive(Clone, Copy, Default)]
struct RequestIds {
    inline: u64,
    lent: u64,
    streamed: u64,
    receive: u64,
}

struct RawPeer {
    endpoint: driver::Endpoint,
    peer: Peer,
    received: Vec<Frame>,
}

impl RawPeer {
    /// `None` once the link has ended or gone quiet.
    fn poll(&mut self) -> Option<()> {
        let timeout = self.endpoint.now() + Duration::from_secs(1);
        match self.endpoint.wait(Some(timeout))? {
            Event::Message(message) => {
                self.received.push((message.header, message.payload.to_vec()))
            }
            Event::Failed(..) => return None,
            _ => {}
        }
        Some(())
    }

    fn send(&mut self, (header, payload): &Frame) -> Option<()> {
        while self.endpoint.send(self.peer, Lane::Data, *header, &[payload], None).ok()?
            == Posted::NoCredit
        {
            self.poll()?;
        }
        Some(())
    }

    fn receive(&mut self, kind: u64) -> Frame {
        loop {
            match self.received.iter().position(|(header, _)| header[0] & 0xff == kind) {
                Some(at) => return self.received.remove(at),
                None => self.poll().unwrap(),
            }
        }
    }

    fn run(&mut self, script: impl Fn(RequestIds) -> Vec<Frame>) -> Option<()> {
        let [inline, lent, streamed] =
            [(); 3].map(|()| bytemuck::pod_read_unaligned(&self.receive(RTS).1[..8]));
        self.send(&frame(RTS, WORLD, STREAM, &[99, STREAM_BYTES as u64]))?;
        let receive = self.receive(CTS).0[2];
        script(RequestIds { inline, lent, streamed, receive })
            .iter()
            .try_for_each(|each| self.send(each))?;
        self.send(&frame(EAGER, WORLD, LAST, &[]))?;
        loop {
            self.poll()?;
        }
    }
}

/// Plays a script to a rank with requests of every kind open. Returns the error with which its
/// wait for the raw peer's last message ended, if any.
fn play(seed: u64, script: impl Fn(RequestIds) -> Vec<Frame>) -> Option<tautline::Error> {
    let (network, settings) = simulated(seed);
    let honest = sim::open(&network, &settings.eager_budget_bytes(8192)).unwrap();
    let mut config = Config::default();
    config.greeting = 4096 | 16 << 32;
    let mut endpoint = network.endpoint(&config);
    let peer = endpoint.add_peer(honest.address()).unwrap();
    let addresses = [honest.address().clone(), endpoint.address().clone()];
    let honest = honest.join(&addresses).unwrap();

    let (network, script) = (&network, &script);
    let run = network.run(move |scope| {
        scope.spawn(move |_| {
            let mut raw_peer = RawPeer { endpoint, peer, received: Vec::new() };
            raw_peer.run(script);
            network.inject(When::Now, Fault::Kill(1));
        });
        let (rank, mut memory) = (Rank::new(&honest, Some(network)), [0xa5u8; 3 * STREAM_BYTES]);
        let error = honest.scope(|scope| {
            let into = scope.lend_mut(&mut memory[STREAM_BYTES..][..STREAM_BYTES]);
            let receive = rank.world.irecv(1, STREAM, into).unwrap();
            let sends = Protocol::RENDEZVOUS.map(|protocol| rank.start(protocol, 1, 0, 0));
            let error = rank.world.recv::<u8>(1, LAST, &mut []).err();
            // Each of these must end, one way or the other.
            drop((receive.wait(), sends.map(|send| send.wait())));
            error
        });
        assert!(
            [0, 2].iter().all(|part| memory[part * STREAM_BYTES..][..STREAM_BYTES] == [0xa5; 64])
        );
        // The messages that the peer left behind can be received or fail, and then run out.
        while let Ok(Some(message)) = rank.world.try_mprobe(1, tautline::Any) {
            let _ = message.recv(&mut [0u8; 16]);
        }
        error
    });
    run.unwrap()
}

type Case = (&'static str, fn(RequestIds) -> Vec<Frame>);

#[test]
fn frames_that_break_the_protocol_fail_their_sender() {
    let cases: &[Case] = &[
        ("no kind", |_| vec![frame(0, WORLD, 0, &[])]),
        ("an unknown kind", |_| vec![frame(31, WORLD, 0, &[])]),
        ("an unknown family", |_| vec![frame(255, WORLD, 0, &[])]),
        ("an unknown channel", |_| vec![frame(EAGER + 99 * CHANNEL, WORLD, 0, &[])]),
        ("another rank's name", |_| vec![([EAGER, WORLD, 0], vec![])]),
        ("no rank's name", |_| vec![frame(EAGER + 7 * SOURCE, WORLD, 0, &[])]),
        ("past its budget", |_| vec![frame(EAGER, WORLD, 0, &[0; 128]); 9]),
        ("a short RTS", |_| vec![frame(RTS, WORLD, 0, &[1])]),
        ("an unknown mode", |_| vec![frame(RTS + 9 * DETAIL, WORLD, 0, &[1, 0])]),
        ("an RTS's wrong length", |_| vec![frame(RTS + DETAIL, WORLD, 0, &[1, 9, 0])]),
        ("a damaged key", |_| vec![frame(RTS + 2 * DETAIL, WORLD, 0, &[1, 0, 0, 0, 0, 0])]),
        ("an RTS twice", |_| vec![frame(RTS, WORLD, 0, &[1, 5]); 2]),
        ("a short CTS", |ids| vec![frame(CTS, ids.streamed, 0, &[])]),
        ("a CTS for nothing", |ids| vec![frame(CTS, ids.streamed, 0, &[0])]),
        ("a CTS for too much", |ids| vec![frame(CTS, ids.streamed, 0, &[u64::MAX])]),
        ("a CTS for a read", |ids| vec![frame(CTS, ids.lent, 0, &[1])]),
        ("a CTS for what is inline", |ids| vec![frame(CTS, ids.inline, 0, &[1])]),
        ("data past the end", |ids| vec![frame(DATA, ids.receive, 0, &[0; 9])]),
        ("data out of order", |ids| vec![frame(DATA, ids.receive, 8, &[0])]),
        ("data far away", |ids| vec![frame(DATA, ids.receive, u64::MAX, &[0])]),
        ("data twice", |ids| vec![frame(DATA, ids.receive, 0, &[0]); 2]),
        ("an unknown refusal", |ids| vec![frame(REFUSED + 99 * DETAIL, ids.lent, 0, &[])]),
        ("budget never spent", |_| vec![frame(BUDGET, u64::MAX, 0, &[])]),
    ];
    for (seed, (what, script)) in (0..4).flat_map(|seed| cases.iter().map(move |case| (seed, case)))
    {
        let error = play(seed, script).unwrap_or_else(|| panic!("{what} passed, seed {seed}"));
        let blamed = (error.kind(), error.rank(), error.cause());
        assert_eq!(blamed, (ErrorKind::RankFailed, Some(1), Some(Cause::Protocol)), "{what}");
    }
}

/// Every kind of reply to the request with this id.
fn replies(id: u64) -> Vec<Frame> {
    let mut frames = [CTS, DATA, FIN, REFUSED, ABORT].map(|kind| frame(kind, id, 0, &[1])).to_vec();
    frames.push(frame(WITHDRAW, WORLD, id, &[]));
    frames
}

#[test]
fn frames_that_are_stale_early_or_repeated_are_ignored() {
    let cases: &[Case] = &[
        ("nothing", |_| vec![]),
        ("a past send", |ids| replies(ids.lent.wrapping_sub(GENERATION))),
        ("a future send", |ids| replies(ids.streamed + GENERATION)),
        ("a past receive", |ids| replies(ids.receive.wrapping_sub(GENERATION))),
        ("a future receive", |ids| replies(ids.receive + GENERATION)),
        ("no request", |_| replies(u64::MAX)),
        ("FIN twice", |ids| vec![frame(FIN, ids.lent, 0, &[]); 2]),
        ("refused twice", |ids| vec![frame(REFUSED, ids.inline, 0, &[]); 2]),
        ("aborted twice", |ids| vec![frame(ABORT, ids.receive, 0, &[]); 2]),
        ("all the data twice", |ids| vec![frame(DATA, ids.receive, 0, &[0; 8]); 2]),
        ("an unknown context", |_| vec![frame(EAGER, 77, 0, &[]), frame(RTS, 77, 0, &[1, 5])]),
        ("an endless RTS", |_| vec![frame(RTS, WORLD, 0, &[1, u64::MAX])]),
    ];
    for (seed, (what, script)) in (0..4).flat_map(|seed| cases.iter().map(move |case| (seed, case)))
    {
        let error = play(seed, script);
        assert!(error.is_none(), "{what}, seed {seed}: {error:?}");
    }
}

/// Random frames whose fields are mostly close to valid values.
fn random_frames(seed: u64, ids: RequestIds, kinds: std::ops::Range<u64>) -> Vec<Frame> {
    let mut random = Rng::with_seed(seed);
    let RequestIds { inline, lent, streamed, receive } = ids;
    let word = |random: &mut Rng| match random.u8(..8) {
        0 => random.u64(..),
        1 => random.choice([8, 64, 9001, u64::MAX]).unwrap(),
        2 | 3 => random.u64(..3),
        _ => {
            let id = random.choice([inline, lent, streamed, receive, receive + 1]).unwrap();
            id.wrapping_add(
                random.choice([0, 0, 0, GENERATION, GENERATION.wrapping_neg()]).unwrap(),
            )
        }
    };
    let one = |_| {
        let first =
            random.u64(kinds.clone()) + random.u64(..2) * CHANNEL + random.u64(..3) * DETAIL;
        let payload = Vec::from_iter((0..random.usize(..9)).map(|_| word(&mut random)));
        let subject = if random.u8(..3) == 0 { WORLD } else { word(&mut random) };
        frame(first, subject, word(&mut random), &payload)
    };
    (0..1 + seed % 8).map(one).collect()
}

#[test]
fn random_frames_are_ignored_or_fail_their_sender() {
    let mut expelled = 0;
    for seed in 0..600 {
        match play(seed, |ids| random_frames(seed, ids, EAGER..BUDGET + 1)) {
            Some(error) if error.cause() == Some(Cause::Protocol) => expelled += 1,
            // A random frame can be a message with the last one's tag, or a refusal for a revoke.
            Some(error) => assert!(
                matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Revoked),
                "seed {seed}: {error}"
            ),
            None => {}
        }
    }
    assert!((100..550).contains(&expelled), "{expelled} were expelled");
}

#[test]
fn random_frames_of_any_protocol_cause_no_panic_or_hang() {
    // Each family numbers its kinds from a multiple of 32.
    for (seed, family) in (0..400).zip([32, 64, 96, 128].into_iter().cycle()) {
        let error = play(seed / 4, |ids| random_frames(seed, ids, family..family + 16));
        let harmless = [ErrorKind::RankFailed, ErrorKind::Revoked];
        assert!(error.as_ref().is_none_or(|error| harmless.contains(&error.kind())), "{error:?}");
    }
}
