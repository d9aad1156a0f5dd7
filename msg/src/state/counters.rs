//! What has passed between this endpoint and one peer.

/// Totals for one peer, over all communicators. The messages of collectives count too.
///
/// Its layout is not part of the interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
// In this order, so that the four which every message touches follow its link's budget.
#[repr(C)]
pub struct Counters {
    /// Messages whose envelope has left.
    pub messages_sent: u64,
    /// The sum of their lengths.
    pub bytes_sent: u64,
    /// Messages whose envelope has arrived, matched or not.
    pub messages_received: u64,
    /// The sum of their lengths.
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

    /// An offer can claim any length, so the sum wraps.
    #[inline(always)]
    pub(crate) fn count_received(&mut self, len: u64) {
        self.count_all_received(1, len);
    }

    #[inline(always)]
    pub(crate) fn count_all_received(&mut self, messages: u64, bytes: u64) {
        self.messages_received += messages;
        self.bytes_received = self.bytes_received.wrapping_add(bytes);
    }
}
