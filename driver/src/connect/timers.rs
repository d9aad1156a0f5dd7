//! Deadlines, and the timerfd that fires at the earliest one.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::os::poller::{Readiness, Watcher};
use crate::types::{Error, Result};

/// The cap on timeouts: about 34 years, which is safe to add to any `Instant`.
pub(super) const MAX_TIMEOUT: Duration = Duration::from_secs(1 << 30);

/// At most one deadline for each key.
#[derive(Default)]
pub(super) struct Deadlines {
    in_order: BTreeSet<(Instant, usize)>,
    by_key: FxHashMap<usize, Instant>,
}

impl Deadlines {
    pub fn set(&mut self, key: usize, at: Option<Instant>) {
        if let Some(old) = self.by_key.remove(&key) {
            self.in_order.remove(&(old, key));
        }
        if let Some(at) = at {
            self.by_key.insert(key, at);
            self.in_order.insert((at, key));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.in_order.first().map(|&(at, _)| at)
    }

    pub fn is_due(&self, key: usize, now: Instant) -> bool {
        self.by_key.get(&key).is_some_and(|&at| at <= now)
    }

    pub fn due(&self, now: Instant) -> Vec<usize> {
        self.in_order.range(..=(now, usize::MAX)).map(|&(_, key)| key).collect()
    }
}

pub(super) struct Timer {
    fd: OwnedFd,
    set_for: Option<Instant>,
}

impl Timer {
    pub fn new(watcher: &Watcher) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let fd = time::timerfd_create(TimerfdClockId::Monotonic, flags)
            .map_err(|why| Error::os("create a timer", why))?;
        // Try setting the timer now. If a seccomp filter refused only that call, the endpoint would
        // hang later.
        let never = Itimerspec { it_interval: Timespec::default(), it_value: Timespec::default() };
        time::timerfd_settime(&fd, TimerfdTimerFlags::empty(), &never)
            .map_err(|why| Error::os("set a timer", why))?;
        watcher.add(&fd, 0, Readiness::IN)?;
        Ok(Self { fd, set_for: None })
    }

    /// Makes the descriptor readable from `at` on. Makes no system call if `at` has not changed.
    pub fn set(&mut self, at: Option<Instant>) {
        if std::mem::replace(&mut self.set_for, at) == at {
            return;
        }
        // Zero disarms the timer, so a deadline in the past becomes 1 ns.
        let left = at.map_or(Duration::ZERO, |at| {
            at.saturating_duration_since(Instant::now()).clamp(Duration::from_nanos(1), MAX_TIMEOUT)
        });
        let it_value = Timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // This fails only for a bad descriptor or time.
        let _ = time::timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting);
    }
}
