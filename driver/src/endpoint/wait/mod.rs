//! Waits for an event: first spins, then yields the CPU, and then sleeps.

mod yield_policy;

use std::time::{Duration, Instant};

use self::yield_policy::YieldPolicy;
use super::progress::Progress;
use crate::link::host::Sleep;
use crate::types::Event;

/// Polls between two readings of the clock, if the polls make no system call.
const CHEAP_SPINS: u32 = 64;
/// Polls before the first reading of the clock in any case. TCP may skip its sockets in the first.
const MIN_SPINS: u32 = 2;
/// After this long, a spinning wait lets other tasks have the CPU.
const YIELD_AFTER: Duration = Duration::from_micros(20);

pub(super) struct Waiter {
    /// How long a wait spins or yields before it sleeps.
    spin: Duration,
    yield_policy: YieldPolicy,
}

impl Waiter {
    pub fn new(spin: Duration, now: Instant) -> Self {
        Self { spin, yield_policy: YieldPolicy::new(now) }
    }

    /// The next event, or `None` once the deadline has passed.
    #[inline]
    pub fn wait<'a>(
        &mut self,
        progress: &'a mut Progress,
        deadline: Option<Instant>,
    ) -> Option<Event<'a>> {
        // Poll a few times before reading the exact clock, since a peer may be about to answer.
        progress.check_for_pause();
        for spins in 1..CHEAP_SPINS + 1 {
            progress.count_call();
            // SAFETY: an event is returned at once, and borrows `progress`.
            if let Some(event) = unsafe { progress.step_unbounded() } {
                return Some(event);
            }
            if progress.is_simulated() || spins == MIN_SPINS && !may_spin_without_clock(progress) {
                break;
            }
        }
        self.wait_longer(progress, deadline)
    }

    fn wait_longer<'a>(
        &mut self,
        progress: &'a mut Progress,
        deadline: Option<Instant>,
    ) -> Option<Event<'a>> {
        let (is_simulated, mut began) = (progress.is_simulated(), progress.now());
        loop {
            let now = if is_simulated { progress.now() } else { progress.serve_slow_sources() };
            if deadline.is_some_and(|deadline| now >= deadline) {
                progress.links.poll_host(Sleep::No);
                return progress.step();
            }
            let should_yield = progress.is_crowded() || now - began >= YIELD_AFTER;
            if is_simulated
                || now - began >= self.spin
                || (should_yield && !self.yield_policy.try_yield(now))
            {
                if progress.arm() {
                    progress.links.poll_host(deadline.map_or(Sleep::Indefinitely, Sleep::Until));
                } else if is_simulated {
                    progress.links.poll_host(Sleep::No);
                }
                began = progress.now();
            }
            let may_spin = !should_yield && may_spin_without_clock(progress);
            for _ in 0..if may_spin { CHEAP_SPINS } else { 1 } {
                // SAFETY: an event is returned at once, and borrows `progress`.
                if let Some(event) = unsafe { progress.step_unbounded() } {
                    return Some(event);
                }
            }
        }
    }
}

/// Whether [`CHEAP_SPINS`] polls are over so soon that they need no reading of the clock.
fn may_spin_without_clock(progress: &Progress) -> bool {
    let mut backends = progress.links.table.backends.iter();
    !progress.is_crowded()
        && !progress.is_simulated()
        && !backends.any(|backend| backend.is_costly_to_poll())
}
