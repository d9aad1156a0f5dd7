//! What the two C libraries share. Each module imports only the modules listed before it.

// Catching panics.
mod panics;
// Checking pointers from C.
mod pointer;
// Bytes that C owns.
mod span;
// Lists whose growth can fail.
pub mod heap;
// The objects behind handles.
mod slots;

pub use heap::NoMemory;
pub use panics::{catch, lock};
pub use pointer::{BadPointer, check, check_array};
pub use slots::Slots;
pub use span::Span;
