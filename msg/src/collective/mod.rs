//! Collective operations.
//!
//! [`algorithms`] turns a call into a [`plan`], and a [`task`] runs that as ordinary messages on
//! the library's channel, tagged with the collective's sequence number in its communicator.
//!
//! Every rank hears of deaths and revokes by itself. A rank that gives a collective up for a reason
//! of its own tells all members, since any of them may come to wait for it:
//!
//! | Kind | Subject | Argument | Payload |
//! |---|---|---|---|
//! | 32, `GIVEN_UP` | context | the first sequence number that fails | |
//! | 33, `DROPPED_OUT` | the parent's context | the creation's sequence number or tag | a proposal |

mod algorithms;
mod api;
mod blocks;
mod executor;
mod kernels;
mod op;
mod plan;
mod reduction;
mod task;

pub(crate) use api::Subset;
pub use api::{HeldInput, InPlace, Input};
pub use blocks::Blocks;
pub(crate) use executor::{Collectives, Record};
pub(crate) use kernels::combine;
pub use op::{Datatype, Number, Op};
pub use reduction::{Reduce, Reduction, reduce_local};
