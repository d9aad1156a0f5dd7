//! A call that exceeds a documented limit is refused, and loses nothing.

use tautline::sim::{self, Network};
use tautline::{Access, Any, Cancelled, Deadline, Endpoint, Error, ErrorKind, Gather, Reach};
use tautline::{Secret, Settings, Unjoined, wait_all};

use crate::support::everywhere::{in_sim, pattern};

const MAX_RANKS: usize = 1 << 20;
const MAX_KEYS: usize = 1 << 16;
const MAX_AGREEMENTS: usize = 1024;

#[track_caller]
fn assert_refused(error: &Error, kind: ErrorKind, words: impl ToString) {
    assert!(error.kind() == kind && error.to_string().contains(&words.to_string()), "{error:?}");
}

fn alone() -> Endpoint {
    Endpoint::alone(&Settings::default(), &Secret::new("unused"), Reach::Host).unwrap()
}

#[test]
fn a_job_of_too_many_ranks_is_refused() {
    let (network, settings) = (Network::new(0, Default::default()), Settings::default());
    let error = sim::job(&network, MAX_RANKS + 1, &settings).unwrap_err();
    assert_refused(&error, ErrorKind::Limit, MAX_RANKS);
    let unjoined = sim::open(&network, &settings).unwrap();
    let addresses = vec![unjoined.address().clone(); MAX_RANKS + 1];
    assert_refused(&unjoined.join(&addresses).unwrap_err(), ErrorKind::Limit, MAX_RANKS);
}

#[test]
fn the_last_incarnation_has_no_replacement() {
    let (settings, secret) = (Settings::default(), Secret::new("unused"));
    let last = settings.clone().driver(|config| config.incarnation = u32::MAX);
    let last = Unjoined::open(&last, &secret, Reach::Host).unwrap();
    let refused = Unjoined::open_replacement(&settings, &secret, Reach::Host, last.address());
    assert_refused(&refused.unwrap_err(), ErrorKind::Limit, "incarnations");
}

#[test]
fn no_tag_is_reserved() {
    const TAGS: [u64; 5] = [0, u32::MAX as u64, 1 << 32, 1 << 63, u64::MAX];
    in_sim(2, 2, |endpoint| {
        let (world, other) = (endpoint.world(), 1 - endpoint.world().rank());
        TAGS.into_iter().for_each(|tag| drop(world.isend(other, tag, vec![tag]).unwrap()));
        world.barrier().unwrap();
        for tag in TAGS.into_iter().rev() {
            let (data, status) = world.recv_vec::<u64>(Any, tag).unwrap();
            assert_eq!((data, status.tag), (vec![tag], tag));
        }
    });
}

#[test]
fn what_does_not_fit_into_memory_is_refused_and_a_message_stays() {
    let endpoint = alone();
    for bytes in [1 << 60, usize::MAX] {
        let error = endpoint.allocate(bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error:?}");
    }
    // Repeating one untouched gigabyte makes a message larger than any address space.
    let gigabyte: &'static [u8] = vec![0; 1 << 30].leak();
    let send = endpoint.world().isend(0, 0, Gather(vec![gigabyte; 1 << 18])).unwrap();
    let error = endpoint.world().recv_vec::<u8>(0, 0).unwrap_err();
    assert_refused(&error, ErrorKind::OutOfMemory, 1u64 << 48);
    assert!(matches!(send.cancel(), Cancelled::Won(_)));
}

#[test]
fn past_the_last_key_exports_and_windows_are_refused_and_messages_still_go() {
    in_sim(2, 1, |endpoint| {
        let (world, mut exports) = (endpoint.world(), Vec::new());
        if world.rank() == 0 {
            let mut memory = endpoint.allocate(MAX_KEYS + 5).unwrap();
            let mut export = |_| endpoint.export(memory.split_off(memory.len() - 1), Access::Read);
            exports.extend((0..MAX_KEYS).map(|number| export(number).unwrap()));
            let refused = endpoint.export(memory, Access::Read).unwrap_err();
            assert_refused(&refused.error, ErrorKind::Limit, MAX_KEYS);
            assert_eq!(refused.buffer.len(), 5);
            world.send(1, 0, &pattern(100_000, 0)).unwrap();
        } else {
            assert!(world.recv_vec::<u8>(0, 0).unwrap().0 == pattern(100_000, 0));
        }
        let refused = world.create_window(vec![7u8]).unwrap_err();
        let kind = if world.rank() == 0 { ErrorKind::Limit } else { ErrorKind::Abandoned };
        assert_eq!((refused.error.kind(), refused.buffer), (kind, vec![7]));
        exports.pop().map(|export| export.revoke());
        world.create_window(vec![7u8]).unwrap().free().unwrap();
    });
}

#[test]
fn past_the_last_open_agreement_one_gets_retry_and_its_flag() {
    in_sim(2, 1, |endpoint| {
        let (world, mut open) = (endpoint.world(), Vec::new());
        let start = |_| world.iagree(vec![3 + world.rank() as u64]).unwrap();
        if world.rank() == 0 {
            open.extend((0..MAX_AGREEMENTS).map(start));
            let refused = world.iagree(vec![5u64]).unwrap_err();
            assert_refused(&refused.error, ErrorKind::Retry, MAX_AGREEMENTS);
            assert_eq!(refused.buffer, [5]);
        }
        world.barrier().unwrap();
        open.extend((open.len()..MAX_AGREEMENTS).map(start));
        let outcomes = wait_all(&mut open, Deadline::NEVER).unwrap();
        assert!(outcomes.into_iter().all(|outcome| outcome.unwrap().0 == [0]));
        world.agree(&mut 1).unwrap();
    });
}
