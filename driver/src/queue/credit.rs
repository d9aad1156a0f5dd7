//! Link credits, counted in receive slots. Pure accounting: one [`Credits`] for each end of a link.
//!
//! A message spends a credit, which comes back once its slot is drained: on the next message the
//! other way or, when a batch has built up, in an *update* that carries nothing else. An update
//! spends no credit and earns none, so it can neither be held up nor provoke another. It still
//! always finds a slot: each returns at least a batch, so only so many fit into a window.

use crate::types::Lane;

/// The credits of each direction of a link. Both ends must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    data: u32,
    total: u32,
}

impl Window {
    /// `data` credits for any message, at least one, and `reserve` more for control messages.
    pub const fn new(data: u16, reserve: u16) -> Self {
        let data = if data == 0 { 1 } else { data as u32 };
        Self { data, total: data + reserve as u32 }
    }

    /// The most slots that a peer can fill at once, with messages and updates together.
    pub const fn slots(self) -> u32 {
        self.total + self.total / self.batch()
    }

    /// No more than a blocked sender has spent, so that draining its messages always frees it.
    const fn batch(self) -> u32 {
        self.data.div_ceil(2)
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

/// One end's account.
#[derive(Clone, Debug)]
pub(crate) struct Credits {
    window: Window,
    /// Our credits that have not come back.
    spent: u32,
    /// The peer's messages that have arrived and whose credit has not gone back.
    held: u32,
    /// Those of them whose slots are drained.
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

    /// Spends a credit on a message, which must carry the returned count to [`Credits::on_message`].
    #[inline]
    #[must_use]
    pub fn spend(&mut self, lane: Lane) -> Option<u32> {
        self.can_spend(lane).then(|| {
            self.spent += 1;
            self.give_back()
        })
    }

    /// Takes in a message that returns `returned` credits. Call [`Credits::drain`] for it later.
    #[inline]
    pub fn on_message(&mut self, returned: u32) -> Result<(), Violation> {
        if self.held == self.window.total {
            return Err(Violation::Overspent);
        }
        self.take_back(returned)?;
        self.held += 1;
        Ok(())
    }

    /// Takes in an update. Its slot must be free again before the credits are spent.
    #[inline]
    pub fn on_update(&mut self, returned: u32) -> Result<(), Violation> {
        if returned < self.window.batch() {
            return Err(Violation::ShortUpdate);
        }
        self.take_back(returned)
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
        self.owed >= self.window.batch()
    }

    /// The count for an update, if one is due. It must then be sent, to [`Credits::on_update`].
    #[inline]
    #[must_use]
    pub fn take_update(&mut self) -> Option<u32> {
        self.is_update_due().then(|| self.give_back())
    }

    #[inline]
    fn give_back(&mut self) -> u32 {
        self.held -= self.owed;
        std::mem::take(&mut self.owed)
    }

    #[inline]
    fn take_back(&mut self, returned: u32) -> Result<(), Violation> {
        self.spent = self.spent.checked_sub(returned).ok_or(Violation::OverReturned)?;
        Ok(())
    }
}
