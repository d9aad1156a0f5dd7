//! Collective operations.
//!
//! [`algorithms`] turns a call into a [`plan`], and a [`task`] runs that as ordinary messages on
//! the library's channel, with a tag that [`accord`] makes.
//!
//! Every rank hears of deaths and revokes by itself. A rank that gives a collective up for a reason
//! of its own tells all members, since any of them may come to wait for it.

pub(crate) mod accord;
pub(crate) mod algorithms;
mod blocks;
mod element;
pub(crate) mod executor;
mod kernels;
mod op;
pub(crate) mod plan;
pub(crate) mod reduction;
pub(crate) mod task;

pub(crate) use accord::{Kind, MATCHED_BITS, mismatch};
pub use blocks::Blocks;
pub use element::{ElementType, Types};
pub(crate) use executor::{
    Collectives, Record, disagree, forgo, is_implied_by_departure, on_freed, skip_turn,
};
pub(crate) use kernels::combine;
pub use op::{Datatype, Number, Op};
pub use reduction::{Reduce, Reduction, reduce_local};
