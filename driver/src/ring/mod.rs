//! The lock-free rings. `loom-tests` checks these files.

pub(crate) mod mpsc;
pub(crate) mod spsc;
pub(crate) mod sync;
