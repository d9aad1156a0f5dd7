//! Groups of processes, and making and freeing communicators.

mod create;
mod group;

pub use group::{Group, Likeness};
