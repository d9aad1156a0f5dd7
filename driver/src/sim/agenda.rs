//! The virtual clock, and what is due on it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fault::Fault;
use crate::memory::KeyId;

/// Nanoseconds, of a span or since the network was made.
pub(super) type Nanos = u64;

/// Long enough for anything, and short enough that adding it to the clock cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) fn nanos(time: Duration) -> Nanos {
    time.min(CENTURY).as_nanos() as Nanos
}

/// What happens in one step. Endpoints, queue pairs and processes go by their numbers.
pub(super) enum Due {
    /// The oldest packet in transit from this queue pair arrives.
    Arrival(usize),
    /// A piece of a queue pair's one-sided work lands.
    Piece(usize, u64),
    /// A queue pair has heard nothing from its peer's host for too long.
    Silence(usize),
    Concealment(usize, KeyId),
    Alarm(usize),
    Wake(usize),
    Fault(Box<Fault>),
}

/// A place in the agenda. Of two that are due at once, the one made first comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub at: Nanos,
    serial: u64,
}

#[derive(Default)]
pub(super) struct Agenda {
    pub now: Nanos,
    serial: u64,
    entries: BTreeMap<Ticket, Due>,
}

impl Agenda {
    pub fn at(&mut self, at: Nanos, due: Due) -> Ticket {
        self.serial += 1;
        let ticket = Ticket { at: at.max(self.now), serial: self.serial };
        self.entries.insert(ticket, due);
        ticket
    }

    pub fn after(&mut self, delay: Nanos, due: Due) -> Ticket {
        self.at(self.now.saturating_add(delay), due)
    }

    pub fn cancel(&mut self, ticket: Option<Ticket>) {
        if let Some(ticket) = ticket {
            self.entries.remove(&ticket);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Moves the clock to the next entry and takes it, unless that lies beyond `limit`.
    pub fn next(&mut self, limit: Nanos) -> Option<Due> {
        let entry = self.entries.first_entry().filter(|entry| entry.key().at <= limit)?;
        self.now = entry.key().at;
        Some(entry.remove())
    }
}
