//! A peer that speaks through the driver alone sends frames that no endpoint would.
//!
//! The layouts are spelt out again here, so these tests also pin the wire format.

use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, When};
use tautline::{Cause, ErrorKind};
use tautline_driver::{self as driver, Config, Event, Lane, Peer, Posted};

use super::{Rank, Way};
use crate::support::everywhere::simulated;

const EAGER: u64 = 1;
const OFFER: u64 = 2;
const WITHDRAW: u64 = 3;
const CLEAR: u64 = 4;
const DATA: u64 = 5;
const TAKEN: u64 = 6;
const REFUSED: u64 = 7;
const ABORT: u64 = 8;
const BUDGET: u64 = 9;

const CHANNEL: u64 = 1 << 8;
const DETAIL: u64 = 1 << 16;
const SOURCE: u64 = 1 << 32;
const GENERATION: u64 = 1 << 32;
const WORLD: u64 = 1;

/// The tags of the rogue's stream and of its last message.
const STREAM: u64 = 7;
const LAST: u64 = 8;
const STREAM_BYTES: usize = 64;

type Frame = ([u64; 3], Vec<u8>);

/// A frame from rank 1, unless `first` adds to that.
fn frame(first: u64, subject: u64, argument: u64, payload: &[u64]) -> Frame {
    ([first + SOURCE, subject, argument], bytemuck::cast_slice(payload).to_vec())
}

/// The honest rank's names for its open requests.
#[derive(Clone, Copy, Default)]
struct Names {
    inline: u64,
    lent: u64,
    streamed: u64,
    receive: u64,
}

struct Rogue {
    endpoint: driver::Endpoint,
    peer: Peer,
    heard: Vec<Frame>,
}

impl Rogue {
    /// `None` once the link has ended or gone quiet.
    fn listen(&mut self) -> Option<()> {
        let patience = self.endpoint.now() + Duration::from_secs(1);
        match self.endpoint.wait(Some(patience))? {
            Event::Message(message) => self.heard.push((message.header, message.payload.to_vec())),
            Event::Failed(..) => return None,
            _ => {}
        }
        Some(())
    }

    fn say(&mut self, (header, payload): &Frame) -> Option<()> {
        while self.endpoint.send(self.peer, Lane::Data, *header, &[payload], None).ok()?
            == Posted::NoCredit
        {
            self.listen()?;
        }
        Some(())
    }

    fn hear(&mut self, kind: u64) -> Frame {
        loop {
            match self.heard.iter().position(|(header, _)| header[0] & 0xff == kind) {
                Some(at) => return self.heard.remove(at),
                None => self.listen().unwrap(),
            }
        }
    }

    fn run(&mut self, script: impl Fn(Names) -> Vec<Frame>) -> Option<()> {
        let [inline, lent, streamed] =
            [(); 3].map(|()| bytemuck::pod_read_unaligned(&self.hear(OFFER).1[..8]));
        self.say(&frame(OFFER, WORLD, STREAM, &[99, STREAM_BYTES as u64]))?;
        let receive = self.hear(CLEAR).0[2];
        script(Names { inline, lent, streamed, receive })
            .iter()
            .try_for_each(|each| self.say(each))?;
        self.say(&frame(EAGER, WORLD, LAST, &[]))?;
        loop {
            self.listen()?;
        }
    }
}

/// Plays a script to a rank with requests of every kind open. Returns the error with which its
/// wait for the rogue's last message ended, if any.
fn play(seed: u64, script: impl Fn(Names) -> Vec<Frame>) -> Option<tautline::Error> {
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
            let mut rogue = Rogue { endpoint, peer, heard: Vec::new() };
            rogue.run(script);
            network.inject(When::Now, Fault::Kill(1));
        });
        let (rank, mut memory) = (Rank::new(&honest, Some(network)), [0xa5u8; 3 * STREAM_BYTES]);
        let verdict = honest.scope(|scope| {
            let into = scope.lend_mut(&mut memory[STREAM_BYTES..][..STREAM_BYTES]);
            let receive = rank.world.irecv(1, STREAM, into).unwrap();
            let sends = Way::OFFERED.map(|way| rank.start(way, 1, 0, 0));
            let verdict = rank.world.recv::<u8>(1, LAST, &mut []).err();
            // Each of these must end, one way or the other.
            drop((receive.wait(), sends.map(|send| send.wait())));
            verdict
        });
        assert!(
            [0, 2].iter().all(|part| memory[part * STREAM_BYTES..][..STREAM_BYTES] == [0xa5; 64])
        );
        // Whatever it left behind can be received or fails, but runs out.
        while let Ok(Some(message)) = rank.world.try_mprobe(1, tautline::Any) {
            let _ = message.recv(&mut [0u8; 16]);
        }
        verdict
    });
    run.unwrap_or_else(|halt| panic!("{halt}"))
}

type Case = (&'static str, fn(Names) -> Vec<Frame>);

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
        ("a short offer", |_| vec![frame(OFFER, WORLD, 0, &[1])]),
        ("an unknown carriage", |_| vec![frame(OFFER + 9 * DETAIL, WORLD, 0, &[1, 0])]),
        ("an offer's wrong length", |_| vec![frame(OFFER + DETAIL, WORLD, 0, &[1, 9, 0])]),
        ("a damaged key", |_| vec![frame(OFFER + 2 * DETAIL, WORLD, 0, &[1, 0, 0, 0, 0, 0])]),
        ("an offer twice", |_| vec![frame(OFFER, WORLD, 0, &[1, 5]); 2]),
        ("a short clear", |names| vec![frame(CLEAR, names.streamed, 0, &[])]),
        ("a clear for nothing", |names| vec![frame(CLEAR, names.streamed, 0, &[0])]),
        ("a clear for too much", |names| vec![frame(CLEAR, names.streamed, 0, &[u64::MAX])]),
        ("a clear for what is lent", |names| vec![frame(CLEAR, names.lent, 0, &[1])]),
        ("a clear for what is inline", |names| vec![frame(CLEAR, names.inline, 0, &[1])]),
        ("data past the end", |names| vec![frame(DATA, names.receive, 0, &[0; 9])]),
        ("data out of order", |names| vec![frame(DATA, names.receive, 8, &[0])]),
        ("data far away", |names| vec![frame(DATA, names.receive, u64::MAX, &[0])]),
        ("data twice", |names| vec![frame(DATA, names.receive, 0, &[0]); 2]),
        ("an unknown refusal", |names| vec![frame(REFUSED + 99 * DETAIL, names.lent, 0, &[])]),
        ("budget never spent", |_| vec![frame(BUDGET, u64::MAX, 0, &[])]),
    ];
    for (seed, (what, script)) in (0..4).flat_map(|seed| cases.iter().map(move |case| (seed, case)))
    {
        let error = play(seed, script).unwrap_or_else(|| panic!("{what} passed, seed {seed}"));
        let blamed = (error.kind(), error.rank(), error.cause());
        assert_eq!(blamed, (ErrorKind::RankFailed, Some(1), Some(Cause::Protocol)), "{what}");
    }
}

/// Every reply, about a request with this name.
fn replies(name: u64) -> Vec<Frame> {
    let mut frames =
        [CLEAR, DATA, TAKEN, REFUSED, ABORT].map(|kind| frame(kind, name, 0, &[1])).to_vec();
    frames.push(frame(WITHDRAW, WORLD, name, &[]));
    frames
}

#[test]
fn frames_that_are_stale_early_or_repeated_are_ignored() {
    let cases: &[Case] = &[
        ("nothing", |_| vec![]),
        ("a past send", |names| replies(names.lent.wrapping_sub(GENERATION))),
        ("a future send", |names| replies(names.streamed + GENERATION)),
        ("a past receive", |names| replies(names.receive.wrapping_sub(GENERATION))),
        ("a future receive", |names| replies(names.receive + GENERATION)),
        ("no request", |_| replies(u64::MAX)),
        ("taken twice", |names| vec![frame(TAKEN, names.lent, 0, &[]); 2]),
        ("refused twice", |names| vec![frame(REFUSED, names.inline, 0, &[]); 2]),
        ("aborted twice", |names| vec![frame(ABORT, names.receive, 0, &[]); 2]),
        ("all the data twice", |names| vec![frame(DATA, names.receive, 0, &[0; 8]); 2]),
        ("an unknown context", |_| vec![frame(EAGER, 77, 0, &[]), frame(OFFER, 77, 0, &[1, 5])]),
        ("an endless offer", |_| vec![frame(OFFER, WORLD, 0, &[1, u64::MAX])]),
    ];
    for (seed, (what, script)) in (0..4).flat_map(|seed| cases.iter().map(move |case| (seed, case)))
    {
        let error = play(seed, script);
        assert!(error.is_none(), "{what}, seed {seed}: {error:?}");
    }
}

/// Frames whose fields are mostly near something that means something.
fn random_frames(seed: u64, names: Names, kinds: std::ops::Range<u64>) -> Vec<Frame> {
    let mut random = Rng::with_seed(seed);
    let Names { inline, lent, streamed, receive } = names;
    let word = |random: &mut Rng| match random.u8(..8) {
        0 => random.u64(..),
        1 => random.choice([8, 64, 9001, u64::MAX]).unwrap(),
        2 | 3 => random.u64(..3),
        _ => {
            let name = random.choice([inline, lent, streamed, receive, receive + 1]).unwrap();
            name.wrapping_add(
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
        match play(seed, |names| random_frames(seed, names, EAGER..BUDGET + 1)) {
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
        let error = play(seed / 4, |names| random_frames(seed, names, family..family + 16));
        let harmless = [ErrorKind::RankFailed, ErrorKind::Revoked];
        assert!(error.as_ref().is_none_or(|error| harmless.contains(&error.kind())), "{error:?}");
    }
}
