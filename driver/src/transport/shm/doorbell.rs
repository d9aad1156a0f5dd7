//! Telling an endpoint about work on a link that it is not polling, or while it sleeps.
//!
//! A sender pays one load of a line that rarely changes. The endpoint that stops polling a link
//! pays for the ordering, with a heavy fence.

use crate::ring::sync::{AtomicU64, Fencing, Ordering};

/// Links share the bell's bits by their number modulo this.
pub(crate) const BUCKETS: u32 = 63;
const ASLEEP: u64 = 1 << BUCKETS;

const POLLED: u64 = 0;
const PARKED: u64 = 1;

/// One per endpoint: a bit for each bucket of links that has news, and one for sleep.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Doorbell(AtomicU64);

/// One per end of a link: whether that end is polling it.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct PollFlag(AtomicU64);

impl PollFlag {
    /// For the other end, after it has published anything. `true` means that it must also wake
    /// the endpoint through the kernel.
    #[inline(always)]
    pub fn call(&self, doorbell: &Doorbell, bucket: u32, fencing: Fencing) -> bool {
        // Pairs with the heavy fence in `park`: either the news or the parking is seen.
        fencing.light();
        // Relaxed: ordered by that fence.
        if self.0.load(Ordering::Relaxed) == POLLED {
            return false;
        }
        // Relaxed: published by the Release below.
        self.0.store(POLLED, Ordering::Relaxed);
        // Release: pairs with the Acquire in `Doorbell::answer`. Every caller that finds the endpoint
        // asleep wakes it, so a peer that is stopped just here delays nobody else.
        doorbell.0.fetch_or(1 << bucket, Ordering::Release) & ASLEEP != 0
    }

    /// Asks to be called on all of these links. Afterwards, look at each once more for what was
    /// published meanwhile. `false` if the fence was refused, and none may count as parked.
    pub fn park<'a>(links: impl Iterator<Item = &'a Self>, fencing: Fencing) -> bool {
        for link in links {
            // Relaxed: ordered by the fence below.
            link.0.store(PARKED, Ordering::Relaxed);
        }
        // Pairs with the light fence in `call`.
        fencing.heavy()
    }

    /// Spares the other end the call.
    pub fn resume(&self) {
        // Relaxed: a peer that misses this merely calls once too often.
        self.0.store(POLLED, Ordering::Relaxed);
    }

    /// Whether this parked link is one of those that rang the bell.
    pub fn has_rung(&self) -> bool {
        // Relaxed: ordered by the Acquire in `Doorbell::answer`.
        self.0.load(Ordering::Relaxed) == POLLED
    }
}

impl Doorbell {
    /// Takes the set of buckets that have been called, and marks the endpoint as awake.
    #[inline]
    pub fn answer(&self) -> u64 {
        // Relaxed: only a hint; `sleep` fails if it was stale.
        if self.0.load(Ordering::Relaxed) == 0 {
            return 0;
        }
        // Acquire: pairs with the Release in `PollFlag::call`.
        self.0.swap(0, Ordering::Acquire) & !ASLEEP
    }

    /// Marks the endpoint as asleep, unless there is a call to answer.
    pub fn sleep(&self) -> bool {
        // Relaxed: updates of one word have one order, so a caller sees this or is seen.
        self.0.fetch_or(ASLEEP, Ordering::Relaxed) & !ASLEEP == 0
    }
}
