//! The calls with which a program deals with faults.

mod absent;
mod agree;
mod failures;
mod replace;
#[cfg(test)]
mod tests;

pub(crate) use absent::find_absent;
pub use failures::PendingSend;
