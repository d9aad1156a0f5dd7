//! The public collectives.

mod call;
mod input;
mod moving;
mod reducing;

pub(crate) use call::{Call, forgo, skip_turn};
pub use input::{HeldInput, InPlace, Input};
