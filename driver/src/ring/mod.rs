//! The lock-free rings. `loom-tests` checks these files.

pub(crate) mod copy_policy;
pub mod mpsc;
pub(crate) mod spsc;
pub(crate) mod sync;
