//! Collective operations.
//!
//! [`algorithms`] turns a call into a [`plan`], and a [`task`] runs that as ordinary messages on
//! the library's channel, with a tag that [`accord`] makes.
//!
//! Every rank hears of deaths and revokes by itself. A rank that gives a collective up for a reason
//! of its own tells all members, since any of them may come to wait for it.

mod accord;
mod algorithms;
mod api;
mod blocks;
mod element;
mod executor;
mod kernels;
mod op;
mod plan;
mod reduction;
mod task;

pub(crate) use accord::{Kind, MATCHED_BITS, mismatch};
pub(crate) use api::Subset;
pub use api::{HeldInput, InPlace, Input};
pub use blocks::Blocks;
pub use element::{ElementType, Types};
pub(crate) use executor::{
    Collectives, Record, disagree, forgo, is_implied_by_departure, on_freed, skip_turn,
};
pub(crate) use kernels::combine;
pub use op::{Datatype, Number, Op};
pub use reduction::{Reduce, Reduction, reduce_local};
