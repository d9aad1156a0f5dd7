//! The key table, in which peers check keys by themselves, and the guard that makes revocation
//! safe.
//!
//! A reader cannot harm the owner, so it only checks afterwards that the key outlived its copy. A
//! writer first enters its queue pair's write guard, and a revocation waits until it has left.

use crate::ring::sync::{AtomicU64, Ordering, fence};

/// What a key allows.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Grant {
    pub address: u64,
    pub len: u64,
    pub writable: bool,
    /// The owner's number for the only queue pair that may use the key.
    pub qp: Option<u32>,
}

/// One slot of an endpoint's key table. Only the owner writes it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct KeySlot {
    /// The key that is valid, or 0.
    pub(super) key: AtomicU64,
    pub(super) address: AtomicU64,
    pub(super) len: AtomicU64,
    /// Bit 0 says writable. The bits above hold the only queue pair's number plus one, or 0.
    pub(super) rights: AtomicU64,
}

impl KeySlot {
    pub fn open(&self, key: u64, grant: Grant) {
        let qp = grant.qp.map_or(0, |qp| u64::from(qp) + 1);
        // Relaxed: the Release below publishes these, and the fence in `shut` orders them after the
        // last key.
        self.address.store(grant.address, Ordering::Relaxed);
        self.len.store(grant.len, Ordering::Relaxed);
        self.rights.store(qp << 1 | u64::from(grant.writable), Ordering::Relaxed);
        // Release: pairs with the fence in `grant`.
        self.key.store(key, Ordering::Release);
    }

    /// Revokes the key. Read-only memory may be reused at once. For writable memory, first wait
    /// until [`WriteGuard::is_writing_with`] is false for every guard.
    pub fn shut(&self) {
        // Relaxed: ordered by the fence below.
        self.key.store(0, Ordering::Relaxed);
        // SeqCst: pairs with the fence in `WriteGuard::enter`, and as a release with that in
        // `is_open`.
        fence(Ordering::SeqCst);
    }

    /// What `key` allows, if it is valid.
    pub fn grant(&self, key: u64) -> Option<Grant> {
        // Relaxed: ordered by the fence below. Only relaxed loads may touch read-only memory.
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
            qp: (rights >> 1).checked_sub(1).map(|qp| qp as u32),
        };
        self.is_open(key).then_some(grant)
    }

    /// Whether all that the caller has read so far was read while `key` was valid.
    pub fn is_open(&self, key: u64) -> bool {
        // Acquire: pairs with the fence in `shut`. Whoever saw a later write also sees the
        // revocation.
        fence(Ordering::Acquire);
        // Relaxed: ordered by that fence.
        self.key.load(Ordering::Relaxed) == key
    }
}

/// Shows the owner that one peer is writing to its memory, and lets the owner lock that peer out.
#[derive(Default)]
#[repr(C)]
pub(crate) struct WriteGuard {
    /// The key in use, or 0. The peer writes it.
    pub(super) inside: AtomicU64,
    /// `UNOPENED`, then `OPEN`, then `LOCKED`. The owner writes it.
    pub(super) state: AtomicU64,
}

/// The link is up only at the peer, so a revocation would not check this guard.
const UNOPENED: u64 = 0;
const OPEN: u64 = 1;
const LOCKED: u64 = 2;

impl WriteGuard {
    /// Lets the peer in. The owner calls this once every revocation checks this guard.
    pub fn open(&self) {
        // Relaxed: the fences in `KeySlot::shut` and `KeySlot::grant` order earlier revocations.
        self.state.store(OPEN, Ordering::Relaxed);
    }

    /// Whether the owner has yet to open the guard.
    pub fn is_unopened(&self) -> bool {
        // Relaxed: only a hint; `enter` decides.
        self.state.load(Ordering::Relaxed) == UNOPENED
    }

    /// Whether the owner has fenced the peer off.
    pub fn is_locked(&self) -> bool {
        // Relaxed: as above.
        self.state.load(Ordering::Relaxed) >= LOCKED
    }

    /// Announces the peer's write, and returns whether the guard is open. The peer must then check
    /// the key, and call [`WriteGuard::leave`] whatever the outcome.
    pub fn enter(&self, key: u64) -> bool {
        // Release: as in `leave`, since a revoker may see this store instead of that one.
        self.inside.store(key, Ordering::Release);
        // SeqCst: pairs with the fences in `KeySlot::shut` and `lock`, so that one side sees the
        // other.
        fence(Ordering::SeqCst);
        // Relaxed: ordered by that fence.
        self.state.load(Ordering::Relaxed) == OPEN
    }

    pub fn leave(&self) {
        // Release: pairs with the Acquire in `key_in_use`; the write is over.
        self.inside.store(0, Ordering::Release);
    }

    /// Locks the peer out for good. A write that has begun may still go on.
    pub fn lock(&self) {
        // Relaxed: ordered by the fence below.
        self.state.store(LOCKED, Ordering::Relaxed);
        // SeqCst: pairs with the fence in `enter`.
        fence(Ordering::SeqCst);
    }

    pub fn is_writing_with(&self, key: u64) -> bool {
        self.key_in_use() == key
    }

    /// Whether no write is under way. Once this is true after [`WriteGuard::lock`], none can begin.
    pub fn is_clear(&self) -> bool {
        self.key_in_use() == 0
    }

    fn key_in_use(&self) -> u64 {
        // Acquire: pairs with the Releases in `leave` and `enter`.
        self.inside.load(Ordering::Acquire)
    }
}
