//! What the integration tests share.

pub mod child;
mod node;
mod pattern;
#[path = "../../../src/fuzzing/seeds.rs"]
pub mod seeds;
mod watchdog;

pub use node::{Node, PATIENCE, turn};
pub use pattern::pattern;
pub use watchdog::Watchdog;
