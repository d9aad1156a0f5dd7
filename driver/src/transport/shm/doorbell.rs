//! The doorbell, which tells an endpoint about work on a parked queue pair, and wakes it from
//! sleep.
//!
//! A sender pays only one load of a cache line that rarely changes. The endpoint that parks a queue
//! pair pays for the ordering, with a heavy fence.

use crate::ring::sync::{AtomicU64, Fencing, Ordering};

/// Queue pairs share the doorbell's bits by their number modulo this.
pub(crate) const BUCKETS: u32 = 63;
const ASLEEP: u64 = 1 << BUCKETS;

const POLLED: u64 = 0;
const PARKED: u64 = 1;

/// An endpoint's doorbell: one bit for each bucket of queue pairs, and one that says it is asleep.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Doorbell(AtomicU64);

/// Whether a queue pair is being polled or is parked. Its peer reads this.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct PollFlag(AtomicU64);

impl PollFlag {
    /// Rings the doorbell if the queue pair is parked. The peer calls this after it has published
    /// anything. `true` means that the peer must also wake the endpoint through the kernel.
    #[inline(always)]
    pub fn call(&self, doorbell: &Doorbell, bucket: u32, fencing: Fencing) -> bool {
        // Pairs with the heavy fence in `park`: either the peer sees the parking, or the endpoint
        // sees what was published.
        fencing.light();
        // Relaxed: ordered by that fence.
        if self.0.load(Ordering::Relaxed) == POLLED {
            return false;
        }
        // Relaxed: published by the Release below.
        self.0.store(POLLED, Ordering::Relaxed);
        // Release: pairs with the Acquire in `Doorbell::answer`. Every peer that finds the endpoint
        // asleep wakes it, so a peer that is stopped just here delays nobody else.
        doorbell.0.fetch_or(1 << bucket, Ordering::Release) & ASLEEP != 0
    }

    /// Parks these queue pairs. The caller must then check each once more for work that was
    /// published meanwhile. `false` if the kernel refused the fence, so that none counts as parked.
    pub fn park<'a>(qps: impl Iterator<Item = &'a Self>, fencing: Fencing) -> bool {
        for qp in qps {
            // Relaxed: ordered by the fence below.
            qp.0.store(PARKED, Ordering::Relaxed);
        }
        // Pairs with the light fence in `call`.
        fencing.heavy()
    }

    /// Marks the queue pair as polled, so that its peer need not ring.
    pub fn resume(&self) {
        // Relaxed: a peer that misses this only rings once too often.
        self.0.store(POLLED, Ordering::Relaxed);
    }

    /// Whether the peer of this parked queue pair has rung the doorbell.
    pub fn has_rung(&self) -> bool {
        // Relaxed: ordered by the Acquire in `Doorbell::answer`.
        self.0.load(Ordering::Relaxed) == POLLED
    }
}

impl Doorbell {
    /// Takes the set of buckets that have rung, and marks the endpoint as awake.
    #[inline]
    pub fn answer(&self) -> u64 {
        // Relaxed: only a hint; `sleep` fails if it was stale.
        if self.0.load(Ordering::Relaxed) == 0 {
            return 0;
        }
        // Acquire: pairs with the Release in `PollFlag::call`.
        self.0.swap(0, Ordering::Acquire) & !ASLEEP
    }

    /// Marks the endpoint as asleep. `false` if a peer has rung.
    pub fn sleep(&self) -> bool {
        // Relaxed: updates of one word have one order, so either a peer sees this or its ring is
        // seen.
        self.0.fetch_or(ASLEEP, Ordering::Relaxed) & !ASLEEP == 0
    }
}
