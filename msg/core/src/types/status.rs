//! What the core reports about messages.

use super::ids::RequestId;

/// Who sent a message, with which tag, and how long it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank.
    pub source: usize,
    /// The message's tag.
    pub tag: u64,
    /// Its length.
    pub bytes: usize,
}

impl Status {
    #[doc(hidden)]
    #[inline]
    pub fn new(source: u32, tag: u64, bytes: usize) -> Self {
        Self { source: source as usize, tag, bytes }
    }

    /// Its length in whole elements of `T`.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

/// How far an operation got in the call that started it.
#[derive(Clone, Copy)]
pub enum Issued {
    /// It is complete, and needed no request.
    Done(Status),
    /// This request ends with it.
    Pending(RequestId),
}

/// Totals for one peer, over all communicators. The messages of collectives count too.
///
/// Its layout is not part of the interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
// The order keeps the four fields that every message touches next to their link's budget. It
// parts each count from its sum, or the compiler would add them as a vector, which costs more.
#[repr(C)]
pub struct Counters {
    /// Messages whose envelope has left.
    pub messages_sent: u64,
    /// Messages whose envelope has arrived, matched or not.
    pub messages_received: u64,
    /// The sum of the lengths of the messages sent.
    pub bytes_sent: u64,
    /// The sum of the lengths of the messages received.
    pub bytes_received: u64,
    /// How often a send or a read was tried and found the link without credit.
    pub credit_stalls: u64,
    /// Small messages that have had to wait for their receive, as the eager budget was spent.
    pub budget_stalls: u64,
    /// How much of the peer's eager budget its unmatched messages hold now, overhead included.
    pub unexpected_bytes: u64,
    /// Requests that have ended with an error that names the peer. Cancelled ones do not count.
    pub errors: u64,
}

impl Counters {
    #[inline(always)]
    pub(crate) fn count_sent(&mut self, len: usize) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(len as u64);
    }

    /// A peer can claim any length in an RTS, so the sum wraps.
    #[inline(always)]
    pub(crate) fn count_received(&mut self, messages: u64, bytes: u64) {
        self.messages_received += messages;
        self.bytes_received = self.bytes_received.wrapping_add(bytes);
    }
}

/// What a pending send waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendState {
    /// The link, which takes a call by the receiver.
    Connecting,
    /// Room on the link: the receiver has not taken in what was sent before.
    AwaitingCredit,
    /// The receiver's answer. A receiver that reads the data itself answers once it has it all.
    AwaitingMatch,
    /// The data is on its way out.
    Transferring,
    /// A replacement for its receiver, in a communicator from `Endpoint::redirecting`.
    AwaitingReplacement,
}
