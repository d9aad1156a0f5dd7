//! Safe wrappers around what Tautline needs from the operating system.

pub mod cpu;
pub(crate) mod interfaces;
pub(crate) mod mapping;
pub(crate) mod neighbour;
pub(crate) mod poller;
