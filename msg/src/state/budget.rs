//! The bound on what one sender can leave unmatched at one receiver.

use super::Pool;
use crate::wire::Violation;

/// What the receiver spends on a message besides its bytes: a queue node and its index entries.
const OVERHEAD_BYTES: usize = 192;

/// Both directions' eager budgets on one link.
#[derive(Default)]
pub(crate) struct Budget {
    /// The peer's limit for us, and how much of it is left.
    granted: usize,
    available: usize,
    /// Our limit for the peer, how much of it is spent, and how much of that we could return.
    limit: usize,
    spent: usize,
    returnable: usize,
}

impl Budget {
    pub fn new(granted: usize, limit: usize) -> Self {
        Self { granted, available: granted, limit, spent: 0, returnable: 0 }
    }

    #[inline]
    pub fn cost(len: usize) -> usize {
        Pool::capacity_for(len) + OVERHEAD_BYTES
    }

    #[inline]
    pub fn affords(&self, len: usize) -> bool {
        Self::cost(len) <= self.available
    }

    #[inline]
    pub fn pay(&mut self, len: usize) {
        self.available -= Self::cost(len);
    }

    pub fn refund(&mut self, bytes: u64) -> Result<(), Violation> {
        if bytes > (self.granted - self.available) as u64 {
            return Err("it returned budget that was never spent");
        }
        self.available += bytes as usize;
        Ok(())
    }

    #[inline]
    pub fn charge(&mut self, len: usize) -> Result<(), Violation> {
        self.spent += Self::cost(len);
        if self.spent > self.limit { Err("it overran its eager budget") } else { Ok(()) }
    }

    /// How much more [`Budget::charge`] would take.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.spent)
    }

    /// Charges for messages that were within that room, and releases all but what is `held`.
    #[inline(always)]
    pub fn take_in(&mut self, cost: usize, held: usize) -> bool {
        self.spent += cost;
        self.returnable += cost - held;
        self.due().is_some()
    }

    /// Notes that a message has been matched or dropped. `true` once a return is worth a frame.
    #[inline]
    pub fn release(&mut self, len: usize) -> bool {
        self.returnable += Self::cost(len);
        self.due().is_some()
    }

    #[inline]
    pub fn due(&self) -> Option<usize> {
        (self.returnable > self.limit / 4).then_some(self.returnable)
    }

    /// What the peer's unmatched messages cost.
    pub fn held(&self) -> usize {
        self.spent - self.returnable
    }

    pub fn returned(&mut self) {
        self.spent -= std::mem::take(&mut self.returnable);
    }
}
