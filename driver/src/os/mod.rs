//! Safe wrappers around what Tautline needs from the operating system.
//!
//! The public ones exist so that the crates above need no `unsafe`. They are not a stable interface.

pub(crate) mod mapping;
pub(crate) mod poller;
pub mod inherited;
pub mod pmix;
pub mod process;
pub mod signals;
