//! The lock-free rings. `loom-tests` checks these files.

pub mod mpsc;
pub(crate) mod spsc;
pub(crate) mod sync;
