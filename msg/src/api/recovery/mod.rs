//! The calls with which a program deals with faults.

mod absent;
mod agree;
mod failures;
mod replace;
#[cfg(test)]
mod tests;

pub(crate) use absent::{count_waiters, find_absent, idle};
pub(crate) use agree::{forgo_agreement, take_refused_agreement};
pub use failures::PendingSend;
