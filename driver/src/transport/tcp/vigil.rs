//! A timer for the waits at a link's end for which no descriptor need become ready: for the
//! acknowledgement of this endpoint's goodbye, for a departed peer whose own never comes, and for
//! the lifeline to say why a stream has ended without one.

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
/// The longest wait for the lifeline: time for a lost farewell to be sent again several times.
const MAX_DOUBT: Duration = Duration::from_secs(5);

struct Wait {
    id: QueuePairId,
    serial: u32,
    silent_since: Instant,
}

pub(super) struct Vigil {
    timer: OwnedFd,
    waits: Vec<Wait>,
    delay: Duration,
    /// How long a departed peer, or the lifeline of a stream that has ended, may stay silent.
    patience: Duration,
}

impl Vigil {
    pub fn new(watcher: &Watcher, patience: Duration) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)
            .map_err(|why| Error::os("create a timer", why))?;
        watcher.add(&timer, TIMER_KEY, Readiness::IN)?;
        Ok(Self { timer, waits: Vec::new(), delay: FIRST_DELAY, patience })
    }

    /// Looks after a link that is parting, ending or in doubt, until that is over.
    pub fn keep(&mut self, id: QueuePairId, serial: u32) {
        self.waits.push(Wait { id, serial, silent_since: Instant::now() });
        if self.waits.len() == 1 || self.delay > FIRST_DELAY {
            self.delay = FIRST_DELAY;
            self.set_timer();
        }
    }

    pub fn tick(&mut self, table: &mut Table, cq: &mut CompletionQueue) {
        let now = Instant::now();
        self.waits.retain_mut(|wait| {
            let link = table.links.get_mut(wait.id).filter(|link| link.serial == wait.serial);
            let Some(link) = link else { return false };
            let is_in_doubt = !link.ending && link.input == Input::Over;
            if let Some(fault) = &link.fault
                && is_in_doubt
                && fault.cause() == Cause::Crashed
            {
                let patient = now - wait.silent_since < self.patience.min(MAX_DOUBT);
                if !patient {
                    let detail = format!("{}, though its process seems to live", fault.detail());
                    let failure = Failure::new(Cause::Unreachable, detail);
                    cq.push_back(Entry::Broken(link.peer, failure));
                }
                return patient;
            }
            if !link.ending {
                // A doubt that arises while parting gets all of its time.
                wait.silent_since = now;
                if link.has_parted() {
                    // An event, so that a caller's wait ends too.
                    cq.push_back(Entry::Credit(link.peer));
                }
                return link.output == Output::Parting;
            }
            let unread = link.stream.as_ref().map(rustix::io::ioctl_fionread);
            if std::mem::take(&mut link.heard) || matches!(unread, Some(Ok(1..))) {
                wait.silent_since = now;
            }
            let patient = now - wait.silent_since < self.patience;
            if !patient {
                link.shut_down(Shutdown::Both);
            }
            patient
        });
        self.delay = MAX_DELAY.min(self.delay * 2);
        self.set_timer();
    }

    /// This also makes the descriptor unready.
    fn set_timer(&self) {
        let delay_ns = if self.waits.is_empty() { 0 } else { self.delay.subsec_nanos() };
        let it_value = Timespec { tv_sec: 0, tv_nsec: delay_ns.into() };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // With a valid timer and time, there is no error.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
