//! Frames that are stale, duplicated, early or malformed.

use proptest::prelude::*;

use super::*;
use crate::memory::Key;

const LEN: usize = 16;

/// One end, whose memory is the middle third of `whole`: exported, and what its reads fill.
struct End {
    software: Software,
    exports: Exports,
    cq: CompletionQueue,
    key: KeyId,
    whole: Span,
}

fn peer() -> Peer {
    Peer::numbered(0)
}

impl End {
    fn new(access: Access) -> Self {
        // SAFETY: the bytes are leaked, and nothing else refers to them.
        let whole = unsafe { Span::from_raw(vec![0; 3 * LEN].leak().as_mut_ptr(), 3 * LEN) };
        let mut exports = Exports::new([0; 32]);
        let key = exports.insert(whole.slice(LEN..2 * LEN), access, None).unwrap();
        Self { software: Software::default(), exports, cq: CompletionQueue::new(), key, whole }
    }

    fn start_read(&mut self) {
        let (address, len, access) = (0, LEN as u64, Access::Read);
        let key = Key { id: KeyId(1), address, len, access, remote_key: None, is_lent: false };
        let action = Action::Read(self.whole.slice(LEN..2 * LEN));
        let posted = self.software.start(peer(), Work { action, key, offset: 0, token: 9 });
        assert_eq!(posted, Posted::InFlight);
    }

    fn take(&mut self, kind: u8, header: Header, len: usize) -> Result<(), &'static str> {
        let ones = vec![1; len];
        let arrival = Arrival { peer: peer(), kind, header, payload: ones.as_ptr(), len };
        self.software.handle(&arrival, &self.exports, &mut self.cq)
    }

    /// Sends as much as `credits` allow, in frames of 8 bytes. Returns each kind and first word.
    fn frames(&mut self, credits: usize) -> Vec<(u8, u64)> {
        let (mut frames, staging) = (Vec::new(), &mut Vec::new());
        let emit = &mut |kind, header: Header, _: &[u8]| {
            let has_credit = frames.len() < credits;
            frames.extend(has_credit.then_some((kind, header[0])));
            has_credit
        };
        let channel = self.software.channels.entry(peer()).or_default();
        while channel.reply(peer(), &self.exports, 8, staging, emit) | channel.ask(8, staging, emit)
        {
        }
        frames
    }

    fn third(&self, index: usize) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        self.whole.copy_to(index * LEN, &mut bytes);
        bytes
    }
}

#[test]
fn a_read_takes_only_the_data_that_is_due() {
    let mut end = End::new(Access::Read);
    end.start_read();
    assert!(end.take(READ_DATA, [0; 3], 8).is_err(), "before the request has gone out");
    assert!(end.take(ANSWER, [0; 3], 0).is_err(), "before the request has gone out");
    assert_eq!(end.frames(9), [(READ, 1)]);
    assert!(end.take(READ_DATA, [8, 0, 0], 8).is_err(), "early");
    end.take(READ_DATA, [0; 3], 8).unwrap();
    assert!(end.take(READ_DATA, [0; 3], 8).is_err(), "duplicate");
    assert!(end.take(READ_DATA, [8, 0, 0], 9).is_err(), "too long");
    assert!(end.take(ANSWER, [1, 0, 0], 0).is_err(), "success with data missing");
    end.take(READ_DATA, [8, 0, 0], 8).unwrap();
    end.take(ANSWER, [1, 0, 0], 0).unwrap();
    assert!(end.take(READ_DATA, [0; 3], 8).is_err(), "stale");
    assert!(end.take(ANSWER, [1, 0, 0], 0).is_err(), "stale");
    assert!(matches!(end.cq.make_contiguous(), [Entry::Finished(9, Ok(_))]));
    assert_eq!(end.third(1), [1; LEN]);
}

#[test]
fn what_the_key_does_not_cover_is_denied_and_the_link_lives() {
    let mut end = End::new(Access::ReadWrite);
    let key = end.key.0;
    for header in [[key + 1, 0, 8], [0, 0, 8], [key, 9, 8], [key, u64::MAX, 8]] {
        end.take(WRITE, header, 8).unwrap();
        end.take(READ, header, 0).unwrap();
        assert_eq!(end.frames(9), [(ANSWER, 0); 2]);
    }
    assert_eq!(end.third(1), [0; LEN]);
    end.take(WRITE, [key, 8, 8], 8).unwrap();
    assert_eq!(end.frames(9), [(ANSWER, 1)]);
}

#[test]
fn a_key_revoked_between_two_frames_denies_the_rest() {
    let mut end = End::new(Access::ReadWrite);
    end.take(READ, [end.key.0, 0, 16], 0).unwrap();
    end.take(WRITE, [end.key.0, 0, 16], 8).unwrap();
    assert_eq!(end.frames(1), [(READ_DATA, 0)]);
    end.exports.remove(end.key);
    end.take(WRITE, [end.key.0, 8, 8], 8).unwrap();
    assert_eq!(end.frames(9), [(ANSWER, 0); 2]);
    assert_eq!(end.third(1)[8..], [0; 8]);
}

#[test]
fn unknown_kinds_overlong_writes_and_floods_break_the_protocol() {
    let mut end = End::new(Access::ReadWrite);
    assert!(end.take(ANSWER + 1, [0; 3], 0).is_err());
    assert!(end.take(WRITE, [end.key.0, 0, 4], 8).is_err());
    let taken = (0..=DEPTH).take_while(|_| end.take(READ, [0; 3], 0).is_ok()).count();
    assert_eq!(taken, DEPTH);
}

/// Another thread may write a span at any time, so no reference may point into it.
#[test]
fn writable_memory_is_sent_from_a_copy() {
    let (end, mut staging) = (End::new(Access::Read), Vec::new());
    let sending = end.whole.steady(0, 8, &mut staging);
    end.whole.copy_from(0, &[1; 8]);
    assert_eq!(sending, [0; 8]);
}

fn cancel(end: &mut End) {
    end.software.cancel(peer(), 9, &mut end.cq);
    let Some(Entry::Finished(9, Err(error))) = end.cq.pop_front() else { panic!() };
    assert!(matches!(error.kind(), ErrorKind::Cancelled), "{error}");
}

#[test]
fn a_cancelled_read_ends_at_once_and_its_data_goes_nowhere() {
    let mut end = End::new(Access::Read);
    end.start_read();
    cancel(&mut end);
    assert_eq!(end.frames(9), [], "the target need not hear of one that had not left");

    end.start_read();
    assert_eq!(end.frames(9), [(READ, 1)]);
    cancel(&mut end);
    end.start_read();
    assert_eq!(end.frames(9), [(READ, 1)]);
    end.take(READ_DATA, [0; 3], LEN).unwrap();
    end.take(ANSWER, [1, 0, 0], 0).unwrap();
    assert_eq!((end.third(1), end.cq.len()), ([0; LEN], 0));
    end.take(READ_DATA, [0; 3], LEN).unwrap();
    end.take(ANSWER, [1, 0, 0], 0).unwrap();
    assert!(matches!(end.cq.make_contiguous(), [Entry::Finished(9, Ok(_))]));
}

#[test]
fn a_write_that_is_cancelled_midway_sends_no_more_bytes_and_leaves_the_target_ready() {
    let (mut origin, mut target) = (End::new(Access::Read), End::new(Access::ReadWrite));
    let (address, len, access) = (0, LEN as u64, Access::ReadWrite);
    let key = Key { id: target.key, address, len, access, remote_key: None, is_lent: false };
    let action = Action::Write(origin.whole.slice(0..LEN));
    _ = origin.software.start(peer(), Work { action, key, offset: 0, token: 9 });
    assert_eq!(origin.frames(1), [(WRITE, key.id.0)]);
    cancel(&mut origin);
    assert_eq!(origin.frames(9), [(WRITE, 0)]);

    for (header, len) in [([key.id.0, 0, len], 8), ([0; 3], 0), ([key.id.0, 8, 8], 8)] {
        target.take(WRITE, header, len).unwrap();
    }
    assert_eq!(target.frames(9), [(ANSWER, 0), (ANSWER, 1)]);
    origin.take(ANSWER, [0; 3], 0).unwrap();
    assert!(origin.cq.is_empty());
}

fn word() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), Just(8), 0..20u64, u64::MAX - 20..=u64::MAX]
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(256))]

    #[test]
    fn no_frames_reach_beyond_what_is_exported_or_being_read(
        writable: bool,
        reading: bool,
        frames in prop::collection::vec(
            (1..6u8, prop::option::of(word()), word(), word(), 0..20usize),
            0..40,
        ),
    ) {
        let mut end = End::new(if writable { Access::ReadWrite } else { Access::Read });
        if reading {
            end.start_read();
        }
        for (kind, first, offset, left, len) in frames {
            end.frames(2);
            // A refusal is as good as an answer here: only the memory counts.
            let _ = end.take(kind, [first.unwrap_or(end.key.0), offset, left], len);
        }
        prop_assert_eq!([end.third(0), end.third(2)], [[0; LEN]; 2]);
        prop_assert!(writable || reading || end.third(1) == [0; LEN]);
    }
}
