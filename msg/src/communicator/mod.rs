//! Groups of processes, and making and freeing communicators.

mod create;
mod dropout;
mod group;

pub(crate) use create::Proposal;
pub(crate) use dropout::{DROPPED_OUT, Lineage, on_dropped_out};
pub use group::{Group, Likeness};
