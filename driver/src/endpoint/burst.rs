//! Reading a run of messages from one peer.

use crate::transport::Cursor;
use crate::types::Message;

/// How many cache lines of messages bursts may take between two polls. The poll that must follow
/// gives the other queue pairs and the completion queue their turn.
pub(super) const LINES_PER_POLL: isize = 512;
const LINE_BYTES: usize = 64;

/// A run of messages from one peer, read in place at a few instructions each.
///
/// [`Endpoint::burst`](crate::Endpoint::burst) starts one. A message that is not taken stays for
/// the next burst or poll.
#[must_use = "a burst takes no message by itself"]
pub struct Burst<'a> {
    cursor: Cursor<'a>,
    /// What is left of [`LINES_PER_POLL`].
    lines_left: &'a mut isize,
}

impl<'a> Burst<'a> {
    #[inline(always)]
    pub(super) fn new(cursor: Cursor<'a>, lines_left: &'a mut isize) -> Self {
        Self { cursor, lines_left }
    }

    /// The next message, if it is at hand. The message is not taken.
    #[inline(always)]
    pub fn peek(&self) -> Option<Message<'_>> {
        // SAFETY: a cursor shows only callers' messages. The result borrows `self`, which keeps the
        // back end from being called.
        self.cursor.peek().map(|arrival| unsafe { arrival.message() })
    }

    /// Shows the next message to `take`, and takes the message if that returns `Some`.
    ///
    /// `take` is not called if no message is at hand, or if other sources are due their turn.
    #[inline(always)]
    pub fn next_if<T>(&mut self, take: impl FnOnce(Message<'_>) -> Option<T>) -> Option<T> {
        if *self.lines_left <= 0 {
            return None;
        }
        let message = self.peek()?;
        let len = message.payload.len();
        let taken = take(message)?;
        *self.lines_left -= 1 + (len / LINE_BYTES) as isize;
        self.cursor.consume(len);
        Some(taken)
    }

    /// Returns the credit for the messages that were taken. If a burst is dropped instead, those
    /// messages stay taken, but their credit may wait for the next poll.
    #[inline(always)]
    pub fn end(self) {
        self.cursor.end();
    }
}

impl std::fmt::Debug for Burst<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Burst").finish_non_exhaustive()
    }
}
