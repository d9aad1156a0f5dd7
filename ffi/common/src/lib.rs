//! What the two C libraries share: handles, the catching of panics, and the caller's memory.

mod panics;
mod pointer;
mod slots;
mod span;

pub use panics::{catch, lock};
pub use pointer::{Flaw, check, check_array};
pub use slots::Slots;
pub use span::Span;
