//! Collective operations.
//!
//! One of the [`algorithms`] turns a [`call`] into a [`plan`]. A [`task`] runs the plan as ordinary
//! messages on the library's channel, and the [`executor`] drives the tasks that have to wait.
//!
//! [`mismatch`] notices ranks whose calls differ. [`give_up`] makes a collective that fails on one
//! rank fail on all.

mod algorithms;
mod blocks;
mod call;
mod element;
mod executor;
mod give_up;
mod kernels;
mod kind;
mod mismatch;
mod op;
mod plan;
mod reduction;
mod reduction_call;
mod table;
mod task;

pub use blocks::Blocks;
pub(crate) use call::{Arguments, Memory, Subset};
pub use element::{ElementType, Types};
pub(crate) use executor::{Collectives, check_fixed_members};
pub(crate) use kernels::combine;
pub(crate) use kind::Kind;
pub(crate) use mismatch::{Reason, mismatch};
pub use op::{Datatype, Number, Op};
pub use reduction::{Reduce, Reduction, reduce_local};
pub(crate) use table::CommTable;
pub(crate) use task::SERVICE;
