//! The steps of making a communicator that need no waiting.
//!
//! Each member opens a [`proposal`] for a context id. A collective of the parent finds the highest,
//! and in a [`split`] also the members. Then each member adopts that id.

mod proposal;
mod split;

pub(crate) use proposal::{IdProposal, NO_MEMORY};
pub(crate) use split::Contribution;
