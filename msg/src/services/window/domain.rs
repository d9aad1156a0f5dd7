//! Atomic domains.

/// What makes a window's updates and locks atomic. The three are not atomic with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// The CPU's atomic instructions. Every rank has mapped every rank's memory.
    Cpu,
    /// The atomic operations of the target's RDMA card.
    Card,
    /// The target itself, within any call that it makes on its endpoint.
    Software,
}

impl Domain {
    /// The bits of a set of domains. The software domain always works, and so has no bit.
    pub(crate) const CPU_BIT: u64 = 1;
    pub(crate) const CARD_BIT: u64 = 2;

    pub(crate) fn fastest_of(domains: u64) -> Self {
        if domains & Self::CPU_BIT != 0 {
            Self::Cpu
        } else if domains & Self::CARD_BIT != 0 {
            Self::Card
        } else {
            Self::Software
        }
    }
}
