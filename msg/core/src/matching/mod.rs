//! Posted receives and unexpected messages.

mod matcher;
mod pool;
mod queue;
#[cfg(test)]
mod tests;

pub use matcher::{Label, Matcher, Pattern};
pub(crate) use pool::{Bytes, Pool};
pub(crate) use queue::Place;
