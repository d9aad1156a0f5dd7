//! How many credits a link gets, and the memory that they take.

use super::frame::SLOT_BYTES;
use crate::queue::credit::Window;

/// A link's credits in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CreditLimit {
    pub data: u16,
    pub reserve: u16,
}

impl CreditLimit {
    /// The limit of a new queue pair, by how many the endpoint has already. The limit shrinks, so
    /// that thousands of queue pairs fit into one shared receive queue.
    const STEPS: [(usize, Self); 3] =
        [(0, Self::FULL), (32, Self { data: 16, reserve: 8 }), (256, Self::LEAST)];
    pub const FULL: Self = Self { data: 64, reserve: 8 };
    pub const LEAST: Self = Self { data: 4, reserve: 4 };

    pub fn after(qps: usize) -> Self {
        Self::STEPS.iter().rfind(|(from, _)| qps >= *from).map_or(Self::FULL, |step| step.1)
    }

    /// Whether this is one of the limits that endpoints offer.
    pub fn is_known(self) -> bool {
        Self::STEPS.iter().any(|step| step.1 == self)
    }

    pub const fn window(self) -> Window {
        Window::new(self.data, self.reserve)
    }

    /// How many receives must be posted: the window's slots, and one each for the first and last
    /// frame.
    pub const fn slots(self) -> usize {
        self.window().slots() as usize + 2
    }

    /// Room for a whole window of the largest messages.
    pub const fn bounce_bytes(self) -> usize {
        (self.data + self.reserve) as usize * SLOT_BYTES
    }
}
