//! The atomics of the lock-free code.
