//! A peer that scribbles on shared memory, or brings a forged key, harms only itself.

use proptest::prelude::*;

use super::*;
use crate::ring::spsc::Storage;
use crate::ring::sync::Ordering::Relaxed;
use crate::transport::shm::segment::Lines;
use crate::transport::shm::transfers::KIND_HELP;

/// The outgoing and the incoming ring. Use them only while the side has its link.
fn rings(side: &Side) -> [Lines; 2] {
    // SAFETY: the tests here drop these before the link.
    unsafe { side.segment().rings() }
}

/// Publishes a one-line record whatever the credit. `low` is its kind and length.
fn forge_record(sender: &Side, position: u64, low: u64) {
    let line = position % sender.segment().shape.lines;
    rings(sender)[0].flag(line).store((1 << 31 | position) << 32 | low, Relaxed);
}

fn assert_accuses_and_recovers(side: &mut Side) {
    let cq = side.settle();
    let accuses = matches!(&cq[..], [Entry::Broken(_, why)] if why.cause() == Cause::Protocol);
    assert!(accuses, "{cq:?}");
    side.end(Ending::Cut);
    side.settle();
    assert!(side.has_freed_its_link());
}

#[test]
fn an_oversized_record_fails_its_sender() {
    let (mut receiver, sender) = pair();
    forge_record(&sender, 0, sender.segment().shape.max_payload_bytes as u64 + 1);
    assert_accuses_and_recovers(&mut receiver);
}

#[test]
fn a_malformed_request_for_help_fails_its_sender() {
    for payload in [&[0; 39][..], &[0xff; 40]] {
        let (mut receiver, mut sender) = pair();
        assert_eq!(sender.send_as(KIND_HELP, payload), Posted::Done);
        assert_accuses_and_recovers(&mut receiver);
    }
}

#[test]
fn credit_that_was_never_spent_fails_its_giver() {
    let (mut sender, receiver) = pair();
    rings(&receiver)[1].returned().store(1 << 40, Relaxed);
    while sender.send() == Posted::Done {}
    assert_accuses_and_recovers(&mut sender);
}

#[test]
fn a_corrupt_job_fails_the_owner_and_gives_the_buffer_back() {
    for (unclaimed, helped) in [(0, 99), (u64::MAX, 0), (500 << 20 | 900, 0), (3 << 20 | 1, 0)] {
        let (mut reader, mut owner) = pair();
        reader.read_from(&mut owner);
        owner.theirs().jobs[0].unclaimed.store(unclaimed, Relaxed);
        owner.theirs().jobs[0].helped.store(helped, Relaxed);
        assert_accuses_and_recovers(&mut reader);
    }
}

#[test]
fn a_fenced_peer_that_ignores_credit_cannot_keep_its_link_draining() {
    let (mut receiver, sender) = pair();
    let lines = sender.segment().shape.lines;
    receiver.end(Ending::Drain);
    let handed_up = (0..2 * lines).take_while(|&position| {
        forge_record(&sender, position, 0);
        receiver.receive().is_some()
    });
    assert_eq!(handed_up.count() as u64, lines);
    assert!(matches!(receiver.settle()[..], [Entry::Ended(_)]));
}

#[test]
fn a_peer_cannot_scribble_on_the_key_table() {
    let (_owner, user) = pair();
    let remote = &user.shm.poll_set.get(0).unwrap().remote;
    let (cross, mut zero) = (remote.cross.as_ref().unwrap(), 0u8);
    for slot in [0, crate::memory::MAX_EXPORTS as u64 - 1] {
        let key_slot = remote.control.key_slot(KeyId(slot)).key.as_ptr() as u64;
        // SAFETY: the kernel refuses the write, which would leave an unused key slot as it is.
        let written = unsafe { cross.copy(cross::Direction::Push, &raw mut zero, key_slot, 1) };
        assert_eq!(written.unwrap_err().raw_os_error(), Some(libc::EFAULT));
    }
}

#[test]
fn a_revoked_key_slot_does_not_honour_key_zero() {
    let (mut owner, _) = pair();
    owner.export(&memory(8, 0));
    assert_eq!(owner.conceal(), Posted::Done);
    assert_eq!(owner.shm.local.control.key_slot(KEY).grant(0), None);
}

#[test]
fn a_forged_key_reaches_nothing_beyond_the_export() {
    let ((mut owner, mut user), whole) = (pair(), memory(24, 0));
    let key = owner.export(&whole.slice(8..16));
    let forgeries = [
        Key { address: key.address - 1, ..key },
        Key { address: key.address + 1, ..key },
        Key { address: u64::MAX - 8, ..key },
        Key { id: KeyId(KEY.0 + (1 << 16)), ..key },
    ];
    for key in forgeries {
        assert!(matches!(user.start(key, Action::Write(memory(8, 1))), Started::Denied));
        assert!(matches!(user.start(key, Action::Read(memory(8, 1))), Started::Denied));
    }
    owner.shm.expose(KEY, &whole, Access::Read, None, &mut Default::default());
    assert!(matches!(user.start(key, Action::Write(memory(8, 1))), Started::Denied));
    assert_eq!(contents(&whole), [0; 24]);
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(64))]

    /// The reader's own requests are left alone: they name addresses in this very process.
    #[test]
    fn no_control_word_makes_a_reader_panic_or_copy_out_of_bounds(
        scribbles in prop::collection::vec(
            (0..9usize, prop_oneof![any::<u64>(), 0..8u64, Just(u64::MAX)]),
            1..8,
        ),
    ) {
        let ((mut reader, mut owner), whole) = (pair(), memory(3 * LARGE_BYTES, 0));
        let key = owner.export(&memory(LARGE_BYTES, 7));
        reader.start(key, Action::Read(whole.slice(LARGE_BYTES..2 * LARGE_BYTES)));
        for (which, value) in scribbles {
            let ([_, incoming], end) = (rings(&owner), owner.theirs());
            let key_slot = owner.shm.local.control.key_slot(KEY);
            let words = [
                &end.jobs[0].unclaimed, &end.jobs[0].helped, &end.write_guard.0.inside,
                &owner.segment().ours().write_guard.0.state, incoming.returned(),
                &key_slot.address, &key_slot.len, &key_slot.rights,
            ];
            match words.get(which) {
                Some(word) => word.store(value, Relaxed),
                None => forge_record(&owner, 0, value >> 32),
            }
            reader.receive();
            let _ = reader.send();
        }
        reader.settle();
        reader.kill_peer();
        reader.end(Ending::Cut);
        reader.settle();
        prop_assert!(reader.has_freed_its_link());
        let bytes = contents(&whole);
        prop_assert!(bytes[..LARGE_BYTES] == [0; LARGE_BYTES] && bytes[2 * LARGE_BYTES..] == [0; LARGE_BYTES]);
    }
}
