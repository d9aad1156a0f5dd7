//! What the integration tests share.

pub mod child;
mod node;
mod pattern;
mod watchdog;

pub use node::{Node, PATIENCE, turn};
pub use pattern::pattern;
pub use watchdog::Watchdog;
