//! Groups of processes, and making and freeing communicators.

mod create;
mod group;

pub(crate) use create::Proposal;
pub use group::{Group, Likeness};
