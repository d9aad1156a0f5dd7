//! A timer for the waits at the end of a stream that no descriptor signals:
//!
//! - for the acknowledgement of this endpoint's goodbye;
//! - for a departed peer whose own goodbye never comes;
//! - for the lifeline to say why a stream has ended without a goodbye.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::queue_pair::{Input, Output};
use super::table::Table;
use crate::os::poller::{Readiness, Watcher};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Cause, Error, Failure, Result};

/// The timer's descriptor in the endpoint's set.
pub(super) const TIMER_KEY: u32 = 1;

const FIRST_DELAY: Duration = Duration::from_micros(100);
const MAX_DELAY: Duration = Duration::from_millis(10);
/// The longest wait for the lifeline. It leaves time for several retransmissions of a farewell.
const MAX_LIFELINE_WAIT: Duration = Duration::from_secs(5);

struct Wait {
    id: QueuePairId,
    serial: u32,
    silent_since: Instant,
}

pub(super) struct CloseTimer {
    timer: OwnedFd,
    waits: Vec<Wait>,
    delay: Duration,
    /// How long a departed peer, or the lifeline of a stream that has ended, may stay silent.
    timeout: Duration,
}

impl CloseTimer {
    pub fn new(watcher: &Watcher, timeout: Duration) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)
            .map_err(|why| Error::os("create a timer", why))?;
        watcher.add(&timer, TIMER_KEY, Readiness::IN)?;
        Ok(Self { timer, waits: Vec::new(), delay: FIRST_DELAY, timeout })
    }

    /// Checks a queue pair at every tick, until its wait is over.
    pub fn watch(&mut self, id: QueuePairId, serial: u32) {
        self.waits.push(Wait { id, serial, silent_since: Instant::now() });
        if self.waits.len() == 1 || self.delay > FIRST_DELAY {
            self.delay = FIRST_DELAY;
            self.set_timer();
        }
    }

    pub fn tick(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        let now = Instant::now();
        self.waits.retain_mut(|wait| {
            let qp = table.qps.get_mut(wait.id).filter(|qp| qp.serial == wait.serial);
            let Some(qp) = qp else { return false };
            let is_unexplained = !qp.ending && qp.input == Input::Over;
            if let Some(fault) = &qp.fault
                && is_unexplained
                && fault.cause() == Cause::Crashed
            {
                let keeps_waiting = now - wait.silent_since < self.timeout.min(MAX_LIFELINE_WAIT);
                if !keeps_waiting {
                    let detail = format!("{}, though its process seems to live", fault.detail());
                    let failure = Failure::new(Cause::Unreachable, detail);
                    cq.push_back(Entry::Broken(qp.peer, failure));
                }
                return keeps_waiting;
            }
            if !qp.ending {
                // If the stream ends during parting, the wait for the lifeline starts from then.
                wait.silent_since = now;
                if qp.has_parted() {
                    // Report an event, so that the caller's wait ends and it asks again.
                    cq.push_back(Entry::Credit(qp.peer));
                }
                return qp.output == Output::Parting;
            }
            let unread = qp.stream.as_ref().map(rustix::io::ioctl_fionread);
            if std::mem::take(&mut qp.heard) || matches!(unread, Some(Ok(1..))) {
                wait.silent_since = now;
            }
            let keeps_waiting = now - wait.silent_since < self.timeout;
            if !keeps_waiting {
                qp.shut_down(Shutdown::Both);
            }
            keeps_waiting
        });
        self.delay = MAX_DELAY.min(self.delay * 2);
        self.set_timer();
    }

    /// Sets the next tick, if any wait is left. This also makes the descriptor unready.
    fn set_timer(&self) {
        let delay_ns = if self.waits.is_empty() { 0 } else { self.delay.subsec_nanos() };
        let it_value = Timespec { tv_sec: 0, tv_nsec: delay_ns.into() };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // With a valid timer and time, there is no error.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
