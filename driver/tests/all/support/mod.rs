//! What the integration tests share.

pub mod child;
pub mod confine;
mod node;
mod pattern;
#[path = "../../../src/fuzzing/seeds.rs"]
pub mod seeds;
mod watchdog;

pub use node::{Node, PATIENCE, deliver, turn};
pub use pattern::{contents, pattern};
pub use watchdog::Watchdog;
