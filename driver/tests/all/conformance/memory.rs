//! Regions, keys and one-sided work.

use tautline_driver::{
    Access, Atomic, Cause, Endpoint, Error, ErrorKind, Failure, Key, MemoryKind, Posted, Result,
    Span, Token, Transport, WorkStatus,
};

use super::setup::{Pair, QUIET, Setup, join};
use crate::support::{Node, contents, deliver, pattern, poll_all};

/// The last is above the largest message of Soft-RoCE.
const SIZES: [usize; 12] =
    [0, 1, 7, 8, 63, 1023, 4095, 4097, 65_537, 262_143, (1 << 20) + 3, (8 << 20) + 4099];

/// Exports memory, and passes the key through its blob as a real program would.
fn export(node: &mut Node, memory: &Span, access: Access) -> Key {
    let key = node.endpoint.export(memory.clone(), access).unwrap();
    Key::from_bytes(key.to_bytes().as_ref()).unwrap()
}

/// Lends `b`'s memory to `a`, and sends the message that would carry the key.
fn lend(pair: &mut Pair, memory: Span) -> Key {
    let key = pair.b.endpoint.lend(pair.to_a, memory).unwrap();
    deliver(&mut pair.b, &mut pair.a, 0);
    key
}

/// Polls `a`, and `b` only if the link needs the target's help.
#[track_caller]
fn serve(pair: &mut Pair) {
    match pair.a.endpoint.link(pair.to_b) {
        Some(link) if link.one_sided => poll_all([&mut pair.a]),
        _ => pair.poll_all(),
    }
}

/// Posts work from `a`, waiting for credit if need be.
#[track_caller]
fn start(pair: &mut Pair, work: impl Fn(&mut Endpoint, Token) -> Result<Posted>) -> Result<Token> {
    while pair.a.post(&work)? == Posted::NoCredit {
        pair.a.log.credited.clear();
        while pair.a.log.credited.is_empty() && pair.a.log.failed.is_empty() {
            serve(pair);
        }
    }
    Ok(pair.a.token)
}

#[track_caller]
fn finish(pair: &mut Pair, token: Token) -> Result<u64> {
    while pair.a.log.in_flight.contains(&token) {
        serve(pair);
    }
    pair.a.log.outcomes.remove(&token).unwrap()
}

#[track_caller]
fn read(pair: &mut Pair, key: &Key, offset: usize, into: &Span) -> Result<u64> {
    let peer = pair.to_b;
    let token = start(pair, |at, token| at.read(peer, key, offset as u64, into, token))?;
    finish(pair, token)
}

/// As [`read`]. On a card without windows, the lender's software serves the loan, so it polls too.
#[track_caller]
fn read_loan(pair: &mut Pair, key: &Key, offset: usize, into: &Span) -> Result<u64> {
    let (peer, needs_lender) = (pair.to_b, pair.link().denial_ends_link && !key.is_on_card());
    let token = start(pair, |at, token| at.read(peer, key, offset as u64, into, token))?;
    while needs_lender && pair.a.log.in_flight.contains(&token) {
        pair.poll_all();
    }
    finish(pair, token)
}

#[track_caller]
fn write(pair: &mut Pair, key: &Key, offset: usize, from: &Span) -> Result<u64> {
    let peer = pair.to_b;
    let token = start(pair, |at, token| at.write(peer, key, offset as u64, from, token))?;
    finish(pair, token)
}

/// Revokes one of `b`'s keys, and waits until that is done.
#[track_caller]
fn revoke(pair: &mut Pair, key: &Key) {
    assert_ne!(pair.b.post(|at, token| at.revoke(key, token)).unwrap(), Posted::NoCredit);
    while !pair.b.log.in_flight.is_empty() {
        pair.poll_all();
    }
    pair.b.flush();
}

/// Checks that a key was refused. The link must survive, unless a card did the refusing.
#[track_caller]
fn assert_refused(pair: &mut Pair, error: &Error) {
    assert_eq!(error.peer(), Some(pair.to_b));
    match error.kind() {
        ErrorKind::Denied => deliver(&mut pair.a, &mut pair.b, 8),
        ErrorKind::Link(failure) if failure.status() == Some(WorkStatus::RemoteAccess) => {
            assert_eq!(pair.a.failure(pair.to_b).status(), failure.status());
        }
        _ => panic!("not a refused key: {error}"),
    }
}

pub fn reads_of_awkward_sizes(setup: &Setup) {
    let mut pair = setup.pair();
    let source = pattern(1, SIZES[11] + 16);
    let remote = pair.b.span(&source);
    let key = export(&mut pair.b, &remote, Access::Read);
    for (offset, len) in SIZES.into_iter().enumerate() {
        let local = pair.a.span(&vec![0xee; len + 6]);
        read(&mut pair, &key, offset, &local.slice(3..3 + len)).unwrap();
        let expected = [&[0xee; 3], &source[offset..offset + len], &[0xee; 3]].concat();
        assert!(*local.into_region().unwrap() == *expected, "a read of {len} bytes");
    }
    revoke(&mut pair, &key);
    assert!(*remote.into_region().unwrap() == *source);
}

pub fn writes_of_awkward_sizes(setup: &Setup) {
    let mut pair = setup.pair();
    for (offset, len) in SIZES.into_iter().enumerate() {
        let mut expected = vec![0xee; offset + len + 5];
        let remote = pair.b.span(&expected);
        let key = export(&mut pair.b, &remote, Access::ReadWrite);
        let source = pattern(len as u64, len + 1);
        let local = pair.a.span(&source);
        write(&mut pair, &key, offset, &local.slice(1..1 + len)).unwrap();
        expected[offset..offset + len].copy_from_slice(&source[1..]);
        assert!(contents(&remote) == expected, "a write of {len} bytes");
        assert!(*local.into_region().unwrap() == *source);
        revoke(&mut pair, &key);
        remote.into_region().unwrap();
    }
}

pub fn slices_of_one_region_work_at_once(setup: &Setup) {
    const LEN: usize = 100_003;
    let mut pair = setup.pair();
    let thirds = |node: &mut Node, seed| {
        let mut rest = node.endpoint.allocate(3 * LEN, MemoryKind::Host).unwrap();
        assert!(*rest == *vec![0; 3 * LEN]);
        [2, 1, 0].map(|nth| {
            let mut third = rest.split_off(nth * LEN);
            third.copy_from_slice(&pattern(seed + nth as u64, LEN));
            third.into_span()
        })
    };
    let [into, kept, from] = thirds(&mut pair.a, 10);
    let [source, hidden, target] = thirds(&mut pair.b, 20);
    let readable = export(&mut pair.b, &source, Access::Read);
    let writable = export(&mut pair.b, &target, Access::ReadWrite);
    let peer = pair.to_b;
    let reading = start(&mut pair, |at, token| at.read(peer, &readable, 0, &into, token)).unwrap();
    let writing = start(&mut pair, |at, token| at.write(peer, &writable, 0, &from, token)).unwrap();
    let (kept, hidden) = (kept.into_region().unwrap(), hidden.into_region().unwrap());
    finish(&mut pair, reading).unwrap();
    finish(&mut pair, writing).unwrap();
    assert!(contents(&into) == pattern(22, LEN) && contents(&target) == pattern(10, LEN));
    let target = target.into_region().expect_err("the key still refers to it");
    drop(pair);
    assert!(*kept == *pattern(11, LEN) && *hidden == *pattern(21, LEN));
    target.into_region().unwrap();
}

pub fn the_callers_own_memory_works(setup: &Setup) {
    const LEN: usize = 70_001;
    let (mut theirs, mut ours, fixed) = (pattern(1, LEN), vec![0; LEN], pattern(2, LEN));
    let mut pair = setup.pair();
    // SAFETY: the vectors outlive the endpoints, and are not touched until those are gone.
    let (remote, into, from) = unsafe {
        (
            pair.b.endpoint.register(theirs.as_mut_ptr(), LEN).unwrap().into_span(),
            Span::from_raw(ours.as_mut_ptr(), LEN),
            Span::from_raw_const(fixed.as_ptr(), LEN),
        )
    };
    let key = export(&mut pair.b, &remote, Access::ReadWrite);
    read(&mut pair, &key, 0, &into).unwrap();
    write(&mut pair, &key, 0, &from).unwrap();
    let error = read(&mut pair, &key, 0, &from).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Invalid(_)), "{error}");
    drop((pair, remote));
    assert!(ours == pattern(1, LEN) && theirs == fixed);
}

pub fn a_message_after_a_write_sees_it(setup: &Setup) {
    let mut pair = setup.pair();
    let (remote, local) = (pair.b.span(&[0; 20_000]), pair.a.span(&[0; 20_000]));
    let key = export(&mut pair.b, &remote, Access::ReadWrite);
    for round in 0..30 {
        local.copy_from(0, &pattern(round, 20_000));
        write(&mut pair, &key, 0, &local).unwrap();
        deliver(&mut pair.a, &mut pair.b, 0);
        assert!(contents(&remote) == pattern(round, 20_000), "round {round}");
    }
}

pub fn deep_queues_of_work_complete(setup: &Setup) {
    const PIECE: usize = 257;
    const LEN: usize = 600 * PIECE;
    let mut pair = setup.pair();
    let (source, into) = (pair.b.span(&pattern(1, LEN)), pair.a.span(&vec![0; LEN]));
    let (from, target) = (pair.a.span(&pattern(2, LEN)), pair.b.span(&vec![0; LEN]));
    let readable = export(&mut pair.b, &source, Access::Read);
    let writable = export(&mut pair.b, &target, Access::ReadWrite);
    let peer = pair.to_b;
    for at in (0..LEN).step_by(PIECE) {
        let (into, from, at) = (into.slice(at..at + PIECE), from.slice(at..at + PIECE), at as u64);
        start(&mut pair, |a, token| a.read(peer, &readable, at, &into, token)).unwrap();
        start(&mut pair, |a, token| a.write(peer, &writable, at, &from, token)).unwrap();
        pair.a.try_send(peer, tautline_driver::Lane::Data, 8);
    }
    pair.settle();
    assert!(contents(&into) == pattern(1, LEN) && contents(&target) == pattern(2, LEN));
}

pub fn lent_memory_is_read(setup: &Setup) {
    let mut pair = setup.pair();
    for len in [1, 5000, (1 << 20) + 1] {
        let source = pattern(len as u64, len);
        // SAFETY: the vector lives, unchanged, until the key has been revoked.
        let unregistered = unsafe { Span::from_raw_const(source.as_ptr(), len) };
        for memory in [pair.b.span(&source), unregistered] {
            let key = lend(&mut pair, memory);
            assert_eq!((key.len(), key.access()), (len as u64, Access::Read));
            let local = pair.a.span(&vec![0; len]);
            read_loan(&mut pair, &key, 0, &local).unwrap();
            revoke(&mut pair, &key);
            assert!(contents(&local) == source, "{len} lent bytes");
        }
    }
}

/// Where [`loan`] lends, in a region that otherwise holds `SECRET`.
const LENT: std::ops::Range<usize> = 20_000..40_000;

/// Lends the middle of a region, and has `a` read it once.
fn loan(pair: &mut Pair) -> (Key, Span) {
    let (region, local) = (pair.b.span(&[SECRET; 60_000]), pair.a.span(&vec![0; LENT.len()]));
    region.copy_from(LENT.start, &vec![1; LENT.len()]);
    let key = lend(pair, region.slice(LENT));
    read_loan(pair, &key, 0, &local).unwrap();
    assert!(contents(&local) == vec![1; LENT.len()]);
    (key, region)
}

#[track_caller]
fn assert_unreadable(pair: &mut Pair, key: &Key, offset: usize) {
    let local = pair.a.span(&[0; 8]);
    let error = read_loan(pair, key, offset, &local).unwrap_err();
    assert_refused(pair, &error);
    assert!(!contents(&local).contains(&SECRET));
}

pub fn a_loan_opens_nothing_beyond_its_range(setup: &Setup) {
    let mut pair = setup.pair();
    let mut blob = loan(&mut pair).0.to_bytes().as_ref().to_vec();
    // The length is the key's last field.
    blob[24..].copy_from_slice(&(LENT.len() as u64 + 1).to_le_bytes());
    assert_unreadable(&mut pair, &Key::from_bytes(&blob).unwrap(), LENT.len() - 7);
}

pub fn a_revoked_loan_reads_nothing(setup: &Setup) {
    for is_lent_again in [false, true] {
        let mut pair = setup.pair();
        let (key, region) = loan(&mut pair);
        revoke(&mut pair, &key);
        region.copy_from(LENT.start, &[SECRET; 8]);
        if is_lent_again {
            lend(&mut pair, region.slice(LENT));
        }
        assert_unreadable(&mut pair, &key, 0);
    }
}

pub fn a_loan_opens_nothing_to_another_peer(setup: &Setup) {
    let mut pair = setup.pair();
    let (key, region) = loan(&mut pair);
    region.copy_from(LENT.start, &[SECRET; 8]);
    let _borrower = std::mem::replace(&mut pair.a, setup.node());
    (pair.to_b, pair.to_a) = join(&mut pair.a, &mut pair.b);
    assert_unreadable(&mut pair, &key, 0);
}

pub fn many_loans_are_open_and_revoked_at_once(setup: &Setup) {
    const LOANS: usize = 40;
    let mut pair = setup.pair();
    let source = pattern(1, LOANS * 100);
    let (region, local) = (pair.b.span(&source), pair.a.span(&[0; 100]));
    for _ in 0..2 {
        let parts = (0..LOANS).map(|nth| region.slice(nth * 100..(nth + 1) * 100));
        let keys = Vec::from_iter(parts.map(|part| pair.b.endpoint.lend(pair.to_a, part).unwrap()));
        deliver(&mut pair.b, &mut pair.a, 0);
        for (key, expected) in keys.iter().zip(source.chunks(100)) {
            read_loan(&mut pair, key, 0, &local).unwrap();
            assert!(contents(&local) == expected);
        }
        keys.iter().for_each(|key| _ = pair.b.post(|at, token| at.revoke(key, token)).unwrap());
        pair.settle();
    }
    assert!(region.into_region().is_ok());
}

pub fn loans_are_revoked_although_their_link_ends(setup: &Setup) {
    let mut pair = setup.pair();
    let region = pair.b.span(&[1; 100]);
    let [before, during, after] = [(); 3].map(|()| lend(&mut pair, region.clone()));
    _ = pair.b.post(|at, token| at.revoke(&before, token)).unwrap();
    pair.b.endpoint.fence(pair.to_a, Failure::new(Cause::Evicted, "the test says so"));
    for key in [during, after] {
        revoke(&mut pair, &key);
        pair.b.failure(pair.to_a);
    }
    assert!(region.into_region().is_ok());
}

pub fn bad_ranges_and_rights_are_refused(setup: &Setup) {
    let mut pair = setup.pair();
    let (remote, local) = (pair.b.span(&[1; 100]), pair.a.span(&[2; 10]));
    let key = export(&mut pair.b, &remote, Access::Read);
    for outcome in [
        read(&mut pair, &key, 91, &local),
        read(&mut pair, &key, usize::MAX, &local),
        write(&mut pair, &key, 0, &local),
    ] {
        assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::Invalid(_)));
    }
    assert_eq!((contents(&remote), contents(&local)), (vec![1; 100], vec![2; 10]));
    read(&mut pair, &key, 90, &local).unwrap();
    assert_eq!(contents(&local), [1; 10]);
}

/// A key that has been used and revoked, for memory that now holds `SECRET` under another key.
fn stale_key(pair: &mut Pair) -> (Key, Span) {
    let (remote, local) = (pair.b.span(&[1; 5000]), pair.a.span(&[0; 5000]));
    let key = export(&mut pair.b, &remote, Access::ReadWrite);
    read(pair, &key, 0, &local).unwrap();
    revoke(pair, &key);
    assert!(pair.b.endpoint.revoke(&key, 0).is_err());
    remote.copy_from(0, &[SECRET; 5000]);
    export(&mut pair.b, &remote, Access::ReadWrite);
    (key, remote)
}

const SECRET: u8 = 0x5e;

pub fn a_revoked_key_reads_nothing(setup: &Setup) {
    let mut pair = setup.pair();
    let (key, _remote) = stale_key(&mut pair);
    let local = pair.a.span(&[0; 5000]);
    let error = read(&mut pair, &key, 0, &local).unwrap_err();
    assert_refused(&mut pair, &error);
    assert!(!local.into_region().unwrap().contains(&SECRET));
}

pub fn a_revoked_key_writes_nothing(setup: &Setup) {
    let mut pair = setup.pair();
    let (key, remote) = stale_key(&mut pair);
    let local = pair.a.span(&[0; 5000]);
    let error = write(&mut pair, &key, 0, &local).unwrap_err();
    assert_refused(&mut pair, &error);
    assert!(contents(&remote) == [SECRET; 5000]);
}

pub fn a_foreign_key_reads_nothing(setup: &Setup) {
    let (mut pair, mut other) = (setup.pair(), setup.node());
    let (theirs, foreign) = (pair.b.span(&[SECRET; 64]), other.span(&[SECRET; 64]));
    export(&mut pair.b, &theirs, Access::Read);
    let key = export(&mut other, &foreign, Access::Read);
    let local = pair.a.span(&[0; 64]);
    let error = read(&mut pair, &key, 0, &local).unwrap_err();
    assert_refused(&mut pair, &error);
    assert!(!contents(&local).contains(&SECRET));
}

/// Repeats a transfer until it fails, while the target revokes the key and reuses the memory.
fn race(setup: &Setup, writing: bool) {
    const LEN: usize = 1 << 19;
    for delay_us in [0, 100, 1000, 5000] {
        let Pair { mut a, mut b, to_b, to_a } = setup.pair();
        let (remote, local) = (b.span(&vec![1; LEN]), a.span(&vec![1; LEN]));
        let key = export(&mut b, &remote, Access::ReadWrite);
        let transfer = if writing { Endpoint::write } else { Endpoint::read };
        let ones = vec![1; LEN];
        let initiator = || {
            let error = loop {
                match a.post(|at, token| transfer(at, to_b, &key, 0, &local, token)) {
                    Ok(Posted::NoCredit) => a.wait(),
                    Ok(_) => a.wait_until(|log| log.in_flight.is_empty()),
                    Err(error) => break error,
                }
                if let Some(Err(error)) = a.log.outcomes.remove(&a.token) {
                    break error;
                }
                assert!(contents(&local) == ones, "a read succeeded with bytes from afterwards");
            };
            assert!(matches!(error.kind(), ErrorKind::Denied | ErrorKind::Link(_)), "{error}");
            a.endpoint.remove_peer(to_b);
        };
        let target = || {
            let until = b.endpoint.now() + std::time::Duration::from_micros(delay_us);
            while b.endpoint.now() < until {
                b.poll();
            }
            assert_ne!(b.post(|at, token| at.revoke(&key, token)).unwrap(), Posted::NoCredit);
            b.flush();
            remote.copy_from(0, &vec![SECRET; LEN]);
            b.failure(to_a);
        };
        setup.together(initiator, target);
        b.wait_for(QUIET / 10);
        assert!(*remote.into_region().unwrap() == *vec![SECRET; LEN], "written after revocation");
        local.into_region().unwrap();
    }
}

pub fn a_revocation_races_a_write(setup: &Setup) {
    race(setup, true);
}

pub fn a_revocation_races_a_read(setup: &Setup) {
    race(setup, false);
}

pub fn atomics_work_where_offered(setup: &Setup) {
    let mut pair = setup.pair();
    let remote = pair.b.span(&[0; 24]);
    let (key, peer) = (export(&mut pair.b, &remote, Access::ReadWrite), pair.to_b);
    let update = |pair: &mut Pair, offset, update| {
        let token = start(pair, |at, token| at.atomic(peer, &key, offset, update, token))?;
        finish(pair, token)
    };
    let refused =
        |outcome: Result<u64>| matches!(outcome.unwrap_err().kind(), ErrorKind::Invalid(_));
    if !pair.link().atomics {
        assert!(refused(update(&mut pair, 8, Atomic::Add(1))));
        return assert_eq!(pair.b.endpoint.loopback().unwrap(), None);
    }
    assert!(key.is_on_card() && refused(update(&mut pair, 4, Atomic::Add(1))));
    for (atomic, earlier) in [
        (Atomic::Add(5), 0),
        (Atomic::CompareSwap { expected: 4, new: 9 }, 5),
        (Atomic::CompareSwap { expected: 5, new: u64::MAX }, 5),
        (Atomic::Add(1), u64::MAX),
    ] {
        assert_eq!(update(&mut pair, 8, atomic).unwrap(), earlier);
    }

    // The owner, through its own card, and the peer both increment one counter.
    let itself = pair.b.endpoint.loopback().unwrap().expect("a card has a loopback");
    pair.settle();
    let mut tickets = Vec::new();
    while tickets.len() < 200 {
        for (node, peer) in [(&mut pair.a, peer), (&mut pair.b, itself)] {
            let posted = node.post(|at, token| at.atomic(peer, &key, 8, Atomic::Add(1), token));
            assert_ne!(posted.unwrap(), Posted::Done);
        }
        while pair.a.log.in_flight.len() + pair.b.log.in_flight.len() > 0 {
            pair.poll_all();
        }
        let outcomes = pair.a.log.outcomes.drain().chain(pair.b.log.outcomes.drain());
        tickets.extend(outcomes.map(|(_, outcome)| outcome.unwrap()));
    }
    tickets.sort_unstable();
    let drawn = tickets.len() as u64;
    assert!(tickets.into_iter().eq(0..drawn));
    assert_eq!(contents(&remote), [0, drawn, 0].map(u64::to_ne_bytes).concat());
}

pub fn shared_memory_maps_where_offered(setup: &Setup) {
    let mut pair = setup.pair();
    let private = pair.b.span(&[0; 64]);
    let private = export(&mut pair.b, &private, Access::ReadWrite);
    assert!(!pair.b.endpoint.share(pair.to_a, &private).unwrap());

    let remote = pair.b.endpoint.allocate(10_000, MemoryKind::Shareable).unwrap().into_span();
    let key = export(&mut pair.b, &remote, Access::ReadWrite);
    let shared = pair.b.endpoint.share(pair.to_a, &key).unwrap();
    deliver(&mut pair.b, &mut pair.a, 0);
    let mapped = pair.a.endpoint.map(pair.to_b, &key).unwrap();
    assert_eq!([shared, mapped.is_some()], [setup.transport == Transport::Shm; 2]);
    if let Some(mapped) = mapped {
        mapped.copy_from(0, &pattern(1, 10_000));
        assert!(contents(&remote) == pattern(1, 10_000));
        assert!(pair.a.endpoint.map(pair.to_b, &key).unwrap().is_none());
    }
    revoke(&mut pair, &key);
    assert_eq!(remote.into_region().is_err(), shared);
}
