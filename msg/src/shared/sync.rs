//! What the hub and the operations synchronise with. `loom-tests` compiles their source files
//! against its own version of this module.

pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
pub(super) use std::sync::{Mutex, MutexGuard};

pub(super) use tautline_driver::Waker;
pub(super) use tautline_driver::{contain, mpsc};
