//! What the integration tests share.

pub mod child;
pub mod confine;
mod heap;
mod node;
mod pattern;
#[path = "../../../src/fuzzing/seeds.rs"]
pub mod seeds;
mod watchdog;

pub use heap::allocations;
pub use node::{EVENT_TIMEOUT, Node, deliver, poll_all};
pub use pattern::{contents, pattern};
pub use watchdog::Watchdog;
