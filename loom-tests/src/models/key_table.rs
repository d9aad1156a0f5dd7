//! A peer that uses keys while the owner revokes them and reuses their slot and their memory.

use std::io;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::guarded::{Access, Failed};
use crate::key_table::{Grant, KeySlot, WriteGuard};
use crate::sync::{AtomicU64, Ordering};

/// Every field differs between keys, so a mix of two grants is detected.
fn grant_of(key: u64) -> Grant {
    Grant { address: key, len: key, writable: key == 1, qp: Some(key as u32) }
}

/// An access to all that the key grants.
fn access(key: u64, writes: bool) -> Access {
    Access { key, qp: key as u32, address: key, len: key, writes }
}

#[derive(Default)]
struct Owner {
    key_slot: KeySlot,
    write_guard: WriteGuard,
    /// The memory behind key 1, which must not be written once it has been reused.
    memory: UnsafeCell<()>,
}

impl Owner {
    fn exporting() -> Rc<Self> {
        let owner = Rc::new(Self::default());
        owner.key_slot.open(1, grant_of(1));
        owner
    }

    fn write_as_peer(&self, key: u64) {
        let mut has_written = false;
        let outcome = access(key, true).copy(&self.key_slot, &self.write_guard, || {
            self.memory.with_mut(|_| has_written = true);
            Ok(())
        });
        assert_eq!(outcome.is_ok(), has_written);
    }

    fn reuse_memory(&self) {
        self.memory.with_mut(drop);
    }
}

#[test]
fn a_grant_is_never_a_mix_of_two_keys_of_one_slot() {
    for key in [1, 2] {
        loom::model(move || {
            let owner = Owner::exporting();
            let peer = owner.clone();
            thread::spawn(move || {
                peer.key_slot.grant(key).inspect(|grant| assert_eq!(*grant, grant_of(key)))
            });
            owner.key_slot.shut();
            owner.key_slot.open(2, grant_of(2));
        });
    }
}

#[test]
fn a_read_that_the_key_outlives_saw_nothing_from_after_the_revocation() {
    loom::model(|| {
        let (owner, memory) = (Owner::exporting(), Rc::new(AtomicU64::new(0)));
        let (peer, source) = (owner.clone(), memory.clone());
        thread::spawn(move || {
            let mut seen = None;
            let outcome = access(1, false).copy(&peer.key_slot, &peer.write_guard, || {
                // Relaxed, here and below: these stand for a copy and a write that may race.
                seen = Some(source.load(Ordering::Relaxed));
                Ok(())
            });
            assert!(outcome.is_err() || seen == Some(0));
        });
        owner.key_slot.shut();
        memory.store(1, Ordering::Relaxed);
    });
}

#[test]
fn a_read_of_memory_that_was_unmapped_after_the_revocation_is_denied() {
    loom::model(|| {
        let (owner, unmapped) = (Owner::exporting(), Rc::new(AtomicU64::new(0)));
        let (peer, is_unmapped) = (owner.clone(), unmapped.clone());
        thread::spawn(move || {
            // Relaxed, here and below: the kernel promises no order.
            let read = || match is_unmapped.load(Ordering::Relaxed) {
                0 => Ok(()),
                _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            };
            if let Err(Failed::Os(why)) =
                access(1, false).copy(&peer.key_slot, &peer.write_guard, read)
            {
                panic!("a revocation was reported as: {why}");
            }
        });
        owner.key_slot.shut();
        unmapped.store(1, Ordering::Relaxed);
    });
}

#[test]
fn nobody_writes_once_a_revoker_has_found_the_key_unused() {
    loom::model(|| {
        let owner = Owner::exporting();
        owner.write_guard.open();
        let peer = owner.clone();
        // The second write can hide that the first one has ended.
        thread::spawn(move || [1, 2].map(|key| peer.write_as_peer(key)));
        owner.key_slot.shut();
        if !owner.write_guard.is_writing_with(1) {
            owner.reuse_memory();
        }
    });
}

#[test]
fn nobody_writes_once_a_locked_guard_has_been_clear() {
    loom::model(|| {
        let owner = Owner::exporting();
        owner.write_guard.open();
        let peer = owner.clone();
        thread::spawn(move || [1, 1].map(|key| peer.write_as_peer(key)));
        owner.write_guard.lock();
        assert!(owner.write_guard.is_locked());
        if owner.write_guard.is_clear() {
            owner.reuse_memory();
        }
    });
}

#[test]
fn a_key_revoked_before_the_guard_was_opened_lets_nobody_write() {
    loom::model(|| {
        let owner = Owner::exporting();
        let peer = owner.clone();
        thread::spawn(move || peer.write_as_peer(1));
        assert!(owner.write_guard.is_unopened());
        owner.key_slot.shut();
        owner.write_guard.open();
        owner.reuse_memory();
    });
}
