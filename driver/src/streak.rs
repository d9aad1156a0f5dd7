//! A shortcut to the messages of the neighbour that was heard last.

use crate::event::Message;
use crate::shm::Link;

/// A run of messages on one shared-memory link, at a few instructions each. What is only looked
/// at stays for the next poll. See [`crate::Endpoint::streak`].
pub struct Streak<'a> {
    pub(crate) link: &'a mut Link,
    /// How many more may be taken before the endpoint's other sources get their turn.
    pub(crate) allowance: &'a mut u32,
    pub(crate) may_spin: bool,
    /// The length of the message that has been looked at.
    pub(crate) seen: Option<usize>,
}

impl Streak<'_> {
    /// The next message. It looks up to `attempts` times, or once if CPUs are scarce.
    #[inline(always)]
    pub fn peek(&mut self, mut attempts: u32) -> Option<Message<'_>> {
        if *self.allowance == 0 {
            return None;
        }
        loop {
            if let Some(arrival) = self.link.peek_message() {
                self.link.expect_reply(arrival.len);
                self.seen = Some(arrival.len);
                // SAFETY: it is a caller's message, and borrows `self`, which holds the endpoint.
                return Some(unsafe { arrival.message() });
            }
            attempts = attempts.checked_sub(1).filter(|&left| left > 0 && self.may_spin)?;
        }
    }

    /// Takes the message that [`Streak::peek`] gave last.
    #[inline(always)]
    pub fn consume(&mut self) {
        if let Some(len) = self.seen.take() {
            *self.allowance -= 1;
            self.link.skip_message(len);
        }
    }
}
