//! The steps of making a communicator that need no waiting.
//!
//! Each member opens a proposal for a context id. A collective of the parent finds the highest,
//! and in a [`split`] also the members. Then each member adopts that id. A member that fails on
//! the way tells the others of its [`dropout`].

mod dropout;
mod split;

pub(crate) use dropout::{Creation, DROPPED_OUT, Dropouts};
pub(crate) use split::Contribution;
