//! Keys that peers check by themselves, and revocation that knows when they have left.
//!
//! A reader cannot harm the owner, so it just checks afterwards that the key outlived its copy. A
//! writer first announces itself at its link's door, and a revoker waits until it has gone.

use crate::ring::sync::{AtomicU64, Ordering, fence};

/// What a key allows.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Grant {
    pub address: u64,
    pub len: u64,
    pub writable: bool,
    /// The owner's number for the only link that may use it.
    pub link: Option<u32>,
}

/// One slot of an endpoint's key table. Only the owner writes it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct KeySlot {
    /// The key that is valid, or 0.
    pub(super) key: AtomicU64,
    pub(super) address: AtomicU64,
    pub(super) len: AtomicU64,
    /// Bit 0: writable. Above it: the only link's number plus one, or 0.
    pub(super) rights: AtomicU64,
}

impl KeySlot {
    pub fn open(&self, key: u64, grant: Grant) {
        let link = grant.link.map_or(0, |link| u64::from(link) + 1);
        // Relaxed: published by the Release below, and kept from the last key by `shut`.
        self.address.store(grant.address, Ordering::Relaxed);
        self.len.store(grant.len, Ordering::Relaxed);
        self.rights.store(link << 1 | u64::from(grant.writable), Ordering::Relaxed);
        // Release: pairs with the fence in `grant`.
        self.key.store(key, Ordering::Release);
    }

    /// Afterwards, memory that was only readable may be reused. If it was writable, wait first
    /// until no door [`WriteGuard::is_writing_with`] the key.
    pub fn shut(&self) {
        // Relaxed: ordered by the fence below.
        self.key.store(0, Ordering::Relaxed);
        // SeqCst: pairs with the fence in `WriteGuard::enter`, and as a release with that in `is_open`.
        fence(Ordering::SeqCst);
    }

    /// What `key` allows, if it is valid.
    pub fn grant(&self, key: u64) -> Option<Grant> {
        // Relaxed: ordered by the fence below, as only such loads may touch read-only memory.
        if key == 0 || self.key.load(Ordering::Relaxed) != key {
            return None;
        }
        // Acquire: pairs with the Release in `open`.
        fence(Ordering::Acquire);
        // Relaxed: `is_open` tells whether these belong to the key.
        let rights = self.rights.load(Ordering::Relaxed);
        let grant = Grant {
            address: self.address.load(Ordering::Relaxed),
            len: self.len.load(Ordering::Relaxed),
            writable: rights & 1 != 0,
            link: (rights >> 1).checked_sub(1).map(|link| link as u32),
        };
        self.is_open(key).then_some(grant)
    }

    /// Whether all that the caller has read so far was read while `key` was valid.
    pub fn is_open(&self, key: u64) -> bool {
        // Acquire: pairs with the fence in `shut`; whoever saw a later write sees the shutting.
        fence(Ordering::Acquire);
        // Relaxed: ordered by that fence.
        self.key.load(Ordering::Relaxed) == key
    }
}

/// Where one link's peer passes in order to write to the owner's memory.
#[derive(Default)]
#[repr(C)]
pub(crate) struct WriteGuard {
    /// The key in use, or 0. The peer writes it.
    pub(super) inside: AtomicU64,
    /// `UNOPENED`, then `OPEN`, then `LOCKED`. The owner writes it.
    pub(super) state: AtomicU64,
}

/// The link is up at the peer only, so a revoker would not look at this door.
const UNOPENED: u64 = 0;
const OPEN: u64 = 1;
const LOCKED: u64 = 2;

impl WriteGuard {
    /// For the owner, from when on every revocation looks at this door.
    pub fn open(&self) {
        // Relaxed: the fences in `KeySlot::shut` and `KeySlot::grant` carry earlier revocations along.
        self.state.store(OPEN, Ordering::Relaxed);
    }

    /// Whether the owner has yet to let anybody in.
    pub fn is_unopened(&self) -> bool {
        // Relaxed: only a hint; `enter` decides.
        self.state.load(Ordering::Relaxed) == UNOPENED
    }

    /// Whether the owner has fenced the peer off.
    pub fn is_locked(&self) -> bool {
        // Relaxed: as above.
        self.state.load(Ordering::Relaxed) >= LOCKED
    }

    /// For the peer: then check the gate, and [`WriteGuard::leave`] whatever the outcome. `false` if the
    /// door is not open.
    pub fn enter(&self, key: u64) -> bool {
        // Release: as in `leave`, which this store may hide from a revoker.
        self.inside.store(key, Ordering::Release);
        // SeqCst: pairs with those in `KeySlot::shut` and `lock`; one side sees the other.
        fence(Ordering::SeqCst);
        // Relaxed: ordered by that fence.
        self.state.load(Ordering::Relaxed) == OPEN
    }

    pub fn leave(&self) {
        // Release: pairs with the Acquire in `key_in_use`; the write is over.
        self.inside.store(0, Ordering::Release);
    }

    /// For the owner: lets nobody in again. Somebody may still be inside.
    pub fn lock(&self) {
        // Relaxed: ordered by the fence below.
        self.state.store(LOCKED, Ordering::Relaxed);
        // SeqCst: pairs with the fence in `enter`.
        fence(Ordering::SeqCst);
    }

    pub fn is_writing_with(&self, key: u64) -> bool {
        self.key_in_use() == key
    }

    /// Once this has held after [`WriteGuard::lock`], whoever comes later is turned away.
    pub fn is_clear(&self) -> bool {
        self.key_in_use() == 0
    }

    fn key_in_use(&self) -> u64 {
        // Acquire: pairs with the Releases in `leave` and `enter`.
        self.inside.load(Ordering::Acquire)
    }
}
