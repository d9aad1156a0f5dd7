//! Peers that are absent, stopped or killed at the worst moment.

use super::*;
use crate::ring::sync::AtomicU64;
use crate::transport::shm::cross::CrossMemory;
use crate::transport::shm::job::Job;

/// An owner that has revoked a key with which its peer is in the middle of a write.
fn revoking_under_a_writer() -> (Side, Side) {
    let (mut owner, writer) = pair();
    owner.export(&memory(8, 0));
    assert!(writer.theirs().write_guard.0.enter(KEY.0));
    assert_eq!(owner.conceal(), Posted::InFlight);
    assert!(owner.settle().is_empty());
    (owner, writer)
}

/// A reader that has done all but the chunk that the owner has claimed.
fn reading_under_a_helper() -> (Side, Side, Span) {
    let (mut reader, mut owner) = pair();
    let into = reader.read_from(&mut owner);
    assert_eq!(job(&owner).claim_as_owner(1), Some(3));
    assert!(reader.settle().is_empty());
    (reader, owner, into)
}

fn job(owner: &Side) -> &Job {
    &owner.theirs().jobs[0]
}

#[test]
fn a_revocation_waits_until_a_stopped_writer_resumes() {
    let (mut owner, writer) = revoking_under_a_writer();
    writer.theirs().write_guard.0.leave();
    writer.notify();
    assert!(matches!(owner.wake()[..], [Entry::Concealed(KEY)]));
}

#[test]
fn a_revocation_outlasts_a_writers_eviction_and_ends_with_its_death() {
    let (mut owner, _writer) = revoking_under_a_writer();
    owner.end(Ending::Cut);
    assert!(matches!(owner.settle()[..], [Entry::Ended(_)]));
    assert!(owner.shm.lingers());
    owner.kill_peer();
    assert!(matches!(owner.wake()[..], [Entry::Concealed(KEY)]));
    assert!(owner.has_freed_its_link());
}

#[test]
fn a_death_is_polled_for_when_no_descriptor_was_left_to_watch_it() {
    let (mut owner, _writer) = revoking_under_a_writer();
    owner.end(Ending::Cut);
    owner.shm.watcher.remove(owner.shm.fenced[0].1.take().unwrap());
    assert!(owner.receive().is_none() && !owner.shm.arm(&mut owner.cq));
    owner.kill_peer();
    assert!(matches!(owner.settle()[..], [Entry::Ended(_), Entry::Concealed(KEY)]));
}

#[test]
fn a_peer_that_stops_at_a_locked_write_guard_holds_nothing_up() {
    let (mut owner, writer) = pair();
    owner.export(&memory(8, 0));
    owner.end(Ending::Cut);
    assert!(!writer.theirs().write_guard.0.enter(KEY.0));
    assert_eq!(owner.conceal(), Posted::Done);
    owner.settle();
    assert!(owner.has_freed_its_link());
}

#[test]
fn nobody_writes_directly_through_a_link_that_a_revoker_would_overlook() {
    let (mut connector, mut acceptor, answer) = half_made_pair();
    let (target, write) = (memory(8, 0), Action::Write(memory(8, 1)));
    let key = connector.export(&target);
    assert!(matches!(acceptor.start(key, write.clone()), Started::Indirect));
    assert_eq!(contents(&target), [0; 8]);
    connector.shm.confirm(0, answer).unwrap();
    assert!(matches!(acceptor.start(key, write), Started::Posted(Posted::Done)));
    assert_eq!(contents(&target), [1; 8]);
}

#[test]
fn a_peer_that_is_fenced_off_reaches_nothing_and_learns_why() {
    let local = memory(8, 1);
    for action in [Action::Read(local.clone()), Action::Write(local.clone())] {
        let ((mut owner, mut user), exported) = (pair(), memory(8, 0));
        let key = owner.export(&exported);
        owner.end(Ending::Cut);
        assert!(matches!(user.start(key, action), Started::Posted(Posted::InFlight)));
        let cq = user.settle();
        assert!(matches!(&cq[..], [Entry::Broken(_, why)] if why.cause() == Cause::Unreachable));
        assert_eq!((contents(&exported), contents(&local)), (vec![0; 8], vec![1; 8]));
    }
}

#[test]
fn a_read_needs_no_owner_and_a_late_one_leaves_the_buffer_alone() {
    let (mut reader, mut owner) = pair();
    let into = reader.read_from(&mut owner);
    assert!(matches!(reader.settle()[..], [Entry::Finished(9, Ok(_))]));
    assert_eq!(contents(&into), [7; LARGE_BYTES]);
    into.copy_from(0, &[1; LARGE_BYTES]);
    assert!(owner.settle().is_empty());
    assert_eq!(contents(&into), [1; LARGE_BYTES]);
}

#[test]
fn an_owner_that_is_a_whole_ring_of_requests_behind_claims_nothing() {
    let job = Job::default();
    for behind in [1 << 16, (terms::MAX_RING_BYTES / crate::ring::spsc::LINE_BYTES) as u32] {
        job.begin(1 + behind, 4);
        assert_eq!(job.claim_as_owner(1), None);
    }
}

#[test]
fn a_read_waits_for_a_stopped_helper_and_makes_up_for_its_failure() {
    let (mut reader, owner, into) = reading_under_a_helper();
    job(&owner).finish_as_owner(false);
    owner.notify();
    assert!(matches!(reader.wake()[..], [Entry::Finished(9, Ok(_))]));
    assert_eq!(contents(&into), [7; LARGE_BYTES]);
}

#[test]
fn a_buffer_comes_back_only_once_an_evicted_helper_has_resumed_or_died() {
    for dies in [false, true] {
        let (mut reader, owner, _) = reading_under_a_helper();
        reader.end(Ending::Cut);
        assert!(matches!(reader.settle()[..], [Entry::Ended(_)]));
        assert!(reader.shm.lingers());
        if dies {
            reader.kill_peer();
        } else {
            job(&owner).finish_as_owner(true);
            owner.notify();
        }
        assert!(matches!(reader.wake()[..], [Entry::Finished(9, Err(_))]));
        assert!(reader.has_freed_its_link());
    }
}

#[test]
fn a_read_fails_if_its_key_is_revoked_midway() {
    let (mut reader, mut owner) = pair();
    reader.read_from(&mut owner);
    assert!(reader.receive().is_none());
    assert_eq!(owner.conceal(), Posted::Done);
    let denied = |why: &Error| matches!(why.kind(), crate::ErrorKind::Denied);
    assert!(matches!(&reader.settle()[..], [Entry::Finished(9, Err(why))] if denied(why)));
}

#[test]
fn what_a_dead_peer_had_sent_is_still_handed_up() {
    let (mut receiver, mut sender) = pair();
    assert_eq!([sender.send(), sender.send()], [Posted::Done; 2]);
    receiver.kill_peer();
    receiver.end(Ending::Drain);
    assert_eq!(std::iter::from_fn(|| receiver.receive()).count(), 2);
    assert!(matches!(receiver.settle()[..], [Entry::Ended(_)]));
    assert!(receiver.has_freed_its_link());
}

/// A neighbour can free its cookie between any two steps of the probe.
#[test]
fn the_probe_never_writes_to_the_neighbour() {
    static READ_ONLY: u64 = 42;
    let side = Side::new();
    CrossMemory::probe(&side.neighbour(), &raw const READ_ONLY as u64, 42).unwrap();
    let other = AtomicU64::new(1);
    assert!(CrossMemory::probe(&side.neighbour(), other.as_ptr() as u64, 42).is_err());
}
