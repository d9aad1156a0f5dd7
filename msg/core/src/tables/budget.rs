//! The eager budget: a bound on what one sender can leave unmatched at one receiver.

use crate::matching::Pool;
use crate::types::Violation;

/// What the receiver spends on a message besides its bytes: a queue node and its index entries.
const OVERHEAD_BYTES: usize = 192;

/// The eager budgets of both directions of one link.
#[derive(Default)]
pub(crate) struct Budget {
    /// What the peer has granted this side, and how much of that is left.
    granted: usize,
    available: usize,
    /// What this side has granted the peer, how much the peer has spent, and how much of that has
    /// been matched since and can be returned.
    limit: usize,
    spent: usize,
    returnable: usize,
}

#[inline]
fn cost(len: usize) -> usize {
    Pool::capacity_for(len) + OVERHEAD_BYTES
}

impl Budget {
    pub fn new(granted: usize, limit: usize) -> Self {
        Self { granted, available: granted, limit, spent: 0, returnable: 0 }
    }

    #[inline]
    pub fn affords(&self, len: usize) -> bool {
        cost(len) <= self.available
    }

    /// Pays for a message that has been sent.
    #[inline]
    pub fn pay(&mut self, len: usize) {
        self.available -= cost(len);
    }

    /// Takes back what the peer has returned.
    pub fn refund(&mut self, bytes: u64) -> Result<(), Violation> {
        if bytes > (self.granted - self.available) as u64 {
            return Err("it returned budget that was never spent");
        }
        self.available += bytes as usize;
        Ok(())
    }

    /// Charges the peer for a message that has arrived.
    #[inline]
    pub fn charge(&mut self, len: usize) -> Result<(), Violation> {
        self.spent += cost(len);
        if self.spent > self.limit { Err("it overran its eager budget") } else { Ok(()) }
    }

    /// Notes that a message which was charged for has been matched or dropped.
    #[inline]
    pub fn release(&mut self, len: usize) {
        self.returnable += cost(len);
    }

    /// Begins to count a burst of eager messages.
    #[inline(always)]
    pub fn tally(&self) -> Tally {
        Tally { room: self.room(), held: 0, messages: 0, bytes: 0 }
    }

    /// Charges for a burst, and releases the messages that were matched.
    #[inline(always)]
    pub fn charge_burst(&mut self, tally: Tally) {
        let cost = self.room() - tally.room;
        self.spent += cost;
        self.returnable += cost - tally.held;
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.spent)
    }

    /// How much to return to the peer, once that is worth a frame.
    #[inline]
    pub fn due(&self) -> Option<usize> {
        (self.returnable > self.limit / 4).then_some(self.returnable)
    }

    /// Notes that what was due has been returned.
    pub fn on_returned(&mut self) {
        self.spent -= std::mem::take(&mut self.returnable);
    }

    /// What the peer's unmatched messages cost.
    pub fn held(&self) -> usize {
        self.spent - self.returnable
    }
}

/// The sums of a burst of eager messages. They are kept apart so that they stay in registers.
#[derive(Clone, Copy)]
pub(crate) struct Tally {
    /// What is left of the peer's budget.
    room: usize,
    /// What the messages that found no receive cost.
    held: usize,
    pub messages: u64,
    pub bytes: u64,
}

impl Tally {
    /// The sums with one more message, unless that overruns the budget.
    #[inline(always)]
    pub fn with(self, len: usize) -> Option<Self> {
        let room = self.room.checked_sub(cost(len))?;
        Some(Self { room, messages: self.messages + 1, bytes: self.bytes + len as u64, ..self })
    }

    /// Notes that a counted message has found no receive.
    #[inline(always)]
    pub fn hold(&mut self, len: usize) {
        self.held += cost(len);
    }
}
