//! Credit flow control: how credits are spent and returned. This file does no I/O.
//!
//! A credit stands for one receive slot. A message spends a credit, and the receiver owes it back
//! once the slot is drained. It returns credits with its next message ([`Credits::spend`]) or, when
//! a batch has built up, in an *update* that carries nothing else ([`Credits::take_update`]).
//!
//! An update spends no credit and earns none, so it can neither be blocked nor cause another
//! update. It always finds a slot: each update returns at least a batch, so few fit into a window.
//!
//! Verbs and the simulator keep one [`Credits`] in each queue pair. The other transports have
//! credits of their own:
//!
//! - Shared memory counts cache lines, which `Consumer::return_credit` in `ring/spsc.rs` returns.
//! - TCP relies on the kernel's window, and on the room in `transport/tcp/outbox.rs`.

use crate::types::Lane;

/// The credits of each direction of a link. Both ends must use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Window {
    data: u32,
    total: u32,
    /// The fewest credits that an update returns. A blocked sender has spent at least as many, so
    /// draining its messages always unblocks it.
    batch: u32,
}

impl Window {
    /// `data` credits for any message, and `reserve` more for control messages. `data` is at least
    /// 1.
    pub const fn new(data: u16, reserve: u16) -> Self {
        let data = if data == 0 { 1 } else { data as u32 };
        Self { data, total: data + reserve as u32, batch: data.div_ceil(2) }
    }

    /// The most slots that a peer can fill at once, with messages and updates together.
    pub const fn slots(self) -> u32 {
        self.total + self.total / self.batch
    }
}

/// How a peer broke the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    Overspent,
    OverReturned,
    ShortUpdate,
}

impl Violation {
    pub fn words(self) -> &'static str {
        match self {
            Self::Overspent => "it sent a message for which it had no credit",
            Self::OverReturned => "it returned credit that had not been spent",
            Self::ShortUpdate => "it sent a credit update of less than a batch",
        }
    }
}

/// The credit account of one queue pair. The default has no credits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credits {
    window: Window,
    /// Our credits that have not come back.
    spent: u32,
    /// The peer's messages that have arrived and whose credit has not gone back.
    held: u32,
    /// The held messages whose slots are drained.
    owed: u32,
}

impl Credits {
    pub fn new(window: Window) -> Self {
        Self { window, spent: 0, held: 0, owed: 0 }
    }

    #[inline]
    pub fn can_spend(&self, lane: Lane) -> bool {
        self.spent < if lane == Lane::Data { self.window.data } else { self.window.total }
    }

    /// Spends a credit on a message. Returns the credits that the message must carry back to the
    /// peer.
    #[inline]
    #[must_use]
    pub fn spend(&mut self, lane: Lane) -> Option<u32> {
        self.can_spend(lane).then(|| {
            self.spent += 1;
            self.return_owed()
        })
    }

    /// Accounts for a message that returns `returned` credits. Call [`Credits::drain`] for it
    /// later.
    #[inline]
    pub fn on_message(&mut self, returned: u32) -> Result<(), Violation> {
        if self.held == self.window.total {
            return Err(Violation::Overspent);
        }
        self.on_returned(returned)?;
        self.held += 1;
        Ok(())
    }

    /// Accounts for an update. The update's slot must be free again before its credits are spent.
    #[inline]
    pub fn on_update(&mut self, returned: u32) -> Result<(), Violation> {
        if returned < self.window.batch {
            return Err(Violation::ShortUpdate);
        }
        self.on_returned(returned)
    }

    /// Notes that one message's slot is free again.
    #[inline]
    pub fn drain(&mut self) {
        debug_assert!(self.owed < self.held, "only a message that has arrived can be drained");
        self.owed += 1;
    }

    /// Whether enough credits are owed to be worth an update.
    #[inline]
    pub fn is_update_due(&self) -> bool {
        self.owed >= self.window.batch
    }

    /// The credits for an update, if one is due. The caller must then send that update.
    #[inline]
    #[must_use]
    pub fn take_update(&mut self) -> Option<u32> {
        self.is_update_due().then(|| self.return_owed())
    }

    #[inline]
    fn return_owed(&mut self) -> u32 {
        self.held -= self.owed;
        std::mem::take(&mut self.owed)
    }

    #[inline]
    fn on_returned(&mut self, returned: u32) -> Result<(), Violation> {
        self.spent = self.spent.checked_sub(returned).ok_or(Violation::OverReturned)?;
        Ok(())
    }
}
