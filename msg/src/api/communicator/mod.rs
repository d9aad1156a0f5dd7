//! Groups of processes, and making and freeing communicators.

mod create;
mod group;
mod proposal;

pub use group::{Group, Likeness};
pub(crate) use proposal::Proposal;
