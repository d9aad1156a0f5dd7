//! A peer that uses keys while the owner revokes them and reuses their slot and their memory.

use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::gate::{Door, Gate, Grant};
use crate::sync::{AtomicU64, Ordering};

/// No two keys' grants agree in any field.
fn grant_of(key: u64) -> Grant {
    Grant { address: key, len: key, writable: key == 1, link: Some(key as u32) }
}

#[derive(Default)]
struct Owner {
    gate: Gate,
    door: Door,
    /// The memory behind key 1, which must not be written once it has been reused.
    memory: UnsafeCell<()>,
}

impl Owner {
    fn exporting() -> Rc<Self> {
        let owner = Rc::new(Self::default());
        owner.gate.open(1, grant_of(1));
        owner
    }

    fn write_as_peer(&self, key: u64) {
        if self.door.enter(key) && self.gate.grant(key).is_some() {
            self.memory.with_mut(drop);
        }
        self.door.leave();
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
                peer.gate.grant(key).inspect(|grant| assert_eq!(*grant, grant_of(key)))
            });
            owner.gate.shut();
            owner.gate.open(2, grant_of(2));
        });
    }
}

#[test]
fn a_read_that_the_key_outlives_saw_nothing_from_after_the_revocation() {
    loom::model(|| {
        let (owner, memory) = (Owner::exporting(), Rc::new(AtomicU64::new(0)));
        let (peer, source) = (owner.clone(), memory.clone());
        thread::spawn(move || {
            // Relaxed, here and below: these stand for a copy and a write that may race.
            let seen = peer.gate.grant(1).map(|_| source.load(Ordering::Relaxed));
            assert!(!peer.gate.is_open(1) || seen != Some(1));
        });
        owner.gate.shut();
        memory.store(1, Ordering::Relaxed);
    });
}

#[test]
fn nobody_writes_once_a_revoker_has_found_the_key_unused() {
    loom::model(|| {
        let owner = Owner::exporting();
        owner.door.attend();
        let peer = owner.clone();
        // The second entry can hide the first one's leaving.
        thread::spawn(move || [1, 2].map(|key| peer.write_as_peer(key)));
        owner.gate.shut();
        if !owner.door.is_passed_by(1) {
            owner.reuse_memory();
        }
    });
}

#[test]
fn nobody_writes_once_a_locked_door_has_been_clear() {
    loom::model(|| {
        let owner = Owner::exporting();
        owner.door.attend();
        let peer = owner.clone();
        thread::spawn(move || [1, 1].map(|key| peer.write_as_peer(key)));
        owner.door.lock();
        assert!(owner.door.is_locked());
        if owner.door.is_clear() {
            owner.reuse_memory();
        }
    });
}

#[test]
fn a_key_revoked_before_the_door_was_attended_lets_nobody_write() {
    loom::model(|| {
        let owner = Owner::exporting();
        let peer = owner.clone();
        thread::spawn(move || peer.write_as_peer(1));
        assert!(owner.door.is_unattended());
        owner.gate.shut();
        owner.door.attend();
        owner.reuse_memory();
    });
}
