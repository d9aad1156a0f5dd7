//! Fault notification: noticing that a process has ended, and telling every rank.
//!
//! Each rank watches a few others by keeping links to them. When such a link ends, the
//! [`detector`] records the process's fate in the [`membership`], and [`gossip`] spreads that to the
//! watched ranks, which pass it on. `docs/faults.md` describes what callers see.

mod detector;
mod fate;
pub(crate) mod gossip;
mod membership;
pub mod ring;
mod timers;

pub use detector::Detector;
pub use fate::Fate;
pub(crate) use fate::is_orderly;
pub use membership::{Member, Membership};
