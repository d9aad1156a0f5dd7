//! Plain values that every layer uses.

mod admission;
mod buffer;
#[deny(missing_docs)]
mod error;
mod event;
mod frame;
mod ids;
#[deny(missing_docs)]
mod status;

pub use self::{admission::*, buffer::*, error::*, event::*, frame::*, ids::*, status::*};
