//! A shortcut to the messages of one neighbour.

use crate::transport::shm::{Link, Place};
use crate::types::Message;

/// How often a wait looks at that neighbour before it looks everywhere: a few microseconds.
const ATTEMPTS: u32 = 2048;

/// A run of messages on one shared-memory link, at a few instructions each. What is only looked
/// at stays for the next poll, and so does everything unless the run ends with [`Streak::end`].
pub struct Streak<'a> {
    link: &'a mut Link,
    /// How many more lines may be taken before the endpoint's other sources get their turn.
    allowance: &'a mut u64,
    /// A copy, which can stay in registers.
    place: Place,
    until: u64,
}

impl<'a> Streak<'a> {
    /// With `may_spin`, it waits a moment for the first message.
    #[inline(always)]
    pub(crate) fn new(link: &'a mut Link, allowance: &'a mut u64, may_spin: bool) -> Self {
        link.await_record(if may_spin { ATTEMPTS } else { 0 });
        // SAFETY: the streak keeps it, and borrows the link.
        let place = unsafe { link.place() };
        Self { link, until: place.position() + *allowance, allowance, place }
    }

    /// The next message, if there is one.
    #[inline(always)]
    pub fn peek(&self) -> Option<Message<'_>> {
        // SAFETY: it is a caller's message, and borrows `self`, which holds the endpoint.
        self.link.message_at(&self.place).map(|arrival| unsafe { arrival.message() })
    }

    /// Shows `take` the next message, if there is one, and moves past it if that gives something.
    #[inline(always)]
    pub fn next_if<T>(&mut self, take: impl FnOnce(Message<'_>) -> Option<T>) -> Option<T> {
        if self.place.position() >= self.until {
            return None;
        }
        let arrival = self.link.message_at(&self.place)?;
        // SAFETY: it is a caller's message, and `self` holds the endpoint while `take` has it.
        let taken = take(unsafe { arrival.message() })?;
        self.place.skip(arrival.len);
        Some(taken)
    }

    /// Hands back the room of the messages that have been taken.
    #[inline(always)]
    pub fn end(self) {
        *self.allowance = self.until.saturating_sub(self.place.position());
        self.link.move_to(&self.place);
    }
}
