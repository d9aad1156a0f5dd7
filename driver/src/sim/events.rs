//! The virtual clock and its queue of events.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fault::Fault;
use crate::memory::KeyId;

/// A length of time in nanoseconds, or the time since the network was made.
pub(super) type Nanos = u64;

/// The cap on every duration, so that adding one to the clock cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) fn nanos(time: Duration) -> Nanos {
    time.min(CENTURY).as_nanos() as Nanos
}

/// What happens in one step. Endpoints, queue pairs and processes are named by number.
pub(super) enum Event {
    /// The oldest packet in transit from this queue pair arrives.
    Arrival(usize),
    /// A piece of a queue pair's one-sided work lands.
    Piece(usize, u64),
    /// A queue pair has heard nothing from its peer's host for too long.
    HostTimeout(usize),
    /// An endpoint's card stops serving a key.
    Revocation(usize, KeyId),
    Alarm(usize),
    Wake(usize),
    Fault(Box<Fault>),
}

/// Names a scheduled event. Events that are due at the same time happen in the order of scheduling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EventId {
    pub at: Nanos,
    serial: u64,
}

#[derive(Default)]
pub(super) struct EventQueue {
    pub now: Nanos,
    serial: u64,
    entries: BTreeMap<EventId, Event>,
}

impl EventQueue {
    pub fn at(&mut self, at: Nanos, event: Event) -> EventId {
        self.serial += 1;
        let id = EventId { at: at.max(self.now), serial: self.serial };
        self.entries.insert(id, event);
        id
    }

    pub fn after(&mut self, delay: Nanos, event: Event) -> EventId {
        self.at(self.now.saturating_add(delay), event)
    }

    pub fn cancel(&mut self, id: Option<EventId>) {
        if let Some(id) = id {
            self.entries.remove(&id);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Takes the next event and moves the clock to it, unless the event is later than `limit`.
    pub fn next(&mut self, limit: Nanos) -> Option<Event> {
        let entry = self.entries.first_entry().filter(|entry| entry.key().at <= limit)?;
        self.now = entry.key().at;
        Some(entry.remove())
    }
}
