//! Whatever a peer sends, it sees and changes only what is open to it, it finishes no other peer's
//! work, and all work with it ends exactly once.

use super::{ANSWER, DEPTH, READ, READ_DATA, Software, WRITE};
use crate::fuzzing::input::{Input, Result, word};
use crate::memory::{Access, Exports, Key, KeyId, Span};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Arrival, Work};
use crate::types::{Cause, Failure, Header, Posted};

/// The length of each part of the memory, which starts out filled with its number.
const LEN: usize = 16;
const WRITABLE: u8 = 1;
const READABLE: u8 = 3;
const LENT_TO_ANOTHER: u8 = 4;
const READ_FROM_ROGUE: u8 = 5;
const READ_FROM_ANOTHER: u8 = 6;
const PARTS: u8 = 8;
/// The byte that fills the payloads of the misbehaving peer.
const INK: u8 = 0xff;

pub fn frames(input: &mut Input<'_>) -> Result<bool> {
    let mut memory = Vec::from_iter((0..PARTS).flat_map(|part| [part; LEN]));
    // SAFETY: the spans are used up before the vector is touched again.
    let is_taken = converse(input, unsafe { Span::from_raw(memory.as_mut_ptr(), memory.len()) })?;
    for (part, bytes) in (0..).zip(memory.chunks(LEN)) {
        assert!([WRITABLE, READ_FROM_ROGUE].contains(&part) || bytes == [part; LEN], "part {part}");
    }
    Ok(is_taken)
}

fn converse(input: &mut Input<'_>, memory: Span) -> Result<bool> {
    let part = |part: u8| memory.slice(usize::from(part) * LEN..usize::from(part + 1) * LEN);
    let [rogue, another] = crate::fuzzing::two_peers();
    let (mut software, mut cq) = (Software::default(), CompletionQueue::new());
    let mut exports = Exports::new([0; 32]);
    let keys = [
        (WRITABLE, Access::ReadWrite, None),
        (READABLE, Access::Read, None),
        (LENT_TO_ANOTHER, Access::ReadWrite, Some((another, 0))),
    ];
    let keys = keys.map(|(at, access, only)| exports.insert(part(at), access, only).unwrap().0);
    let work = |action, token| {
        let (len, access) = (LEN as u64, Access::ReadWrite);
        let key = Key { id: KeyId(1), address: 0, len, access, remote_key: None, is_lent: false };
        Work { action, key, offset: 0, token }
    };
    let posted = software.start(another, work(Action::Read(part(READ_FROM_ANOTHER)), u64::MAX));
    assert_eq!(posted, Posted::InFlight);
    software.channels.get_mut(&another).unwrap().sent = 1;

    let (mut started, mut is_taken) = (0, true);
    for _ in 0..*input.choose(&[1, 3, 8, 100])? {
        match input.int_in_range(0..=8)? {
            0 => {
                let both = [Action::Read(part(READ_FROM_ROGUE)), Action::Write(part(READABLE))];
                let posted = software.start(rogue, work(input.choose(&both)?.clone(), started));
                started += u64::from(posted == Posted::InFlight);
            }
            1 | 2 => {
                let (has_credit, staging) = (input.ratio(7, 8)?, &mut Vec::new());
                let emit = &mut |_, _: Header, bytes: &[u8]| {
                    let is_open = |byte| [WRITABLE, READABLE, INK].contains(byte);
                    assert!(bytes.len() <= 8 && bytes.iter().all(is_open), "{bytes:?} got out");
                    has_credit
                };
                let channel = software.channels.entry(rogue).or_default();
                channel.reply(rogue, &exports, 8, staging, emit);
                channel.ask(8, staging, emit);
            }
            3 => software.cancel(rogue, input.int_in_range(0..=started)?, &mut cq),
            _ => {
                let kind = word(input, &[READ, WRITE, READ_DATA, ANSWER].map(u64::from))? as u8;
                let firsts = if [READ, WRITE].contains(&kind) { keys } else { [0, 1, 8] };
                let header = [word(input, &firsts)?, word(input, &[0, 8])?, word(input, &[8, 16])?];
                let ink = vec![INK; word(input, &[0, 8])? as usize % (3 * LEN)];
                let arrival =
                    Arrival { peer: rogue, kind, header, payload: ink.as_ptr(), len: ink.len() };
                is_taken = software.handle(&arrival, &exports, &mut cq).is_ok();
                assert!(software.channels[&rogue].owed.len() <= DEPTH);
            }
        }
        if !is_taken {
            break;
        }
    }
    software.fail(rogue, &Failure::new(Cause::Protocol, "it is over"), &mut cq);
    let finished = cq.iter().filter_map(|report| match report {
        Entry::Finished(token, _) => Some(*token),
        _ => None,
    });
    let mut finished = Vec::from_iter(finished);
    finished.sort_unstable();
    assert!(finished.into_iter().eq(0..started), "{cq:?}");
    Ok(is_taken)
}
