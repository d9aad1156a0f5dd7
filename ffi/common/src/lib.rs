//! What the two C libraries share: handles, the catching of panics, and memory.

pub mod heap;
mod panics;
mod pointer;
mod reserve;
mod slots;
mod span;

pub use heap::NoMemory;
pub use panics::{catch, lock};
pub use pointer::{Flaw, check, check_array};
pub use slots::Slots;
pub use span::Span;
