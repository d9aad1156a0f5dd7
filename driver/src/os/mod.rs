//! Safe wrappers around what Tautline needs from the operating system.
//!
//! The public ones exist so that the crates above need no `unsafe`; see [`crate::internal`].

pub mod affinity;
pub mod cpu;
pub mod inherited;
pub(crate) mod interfaces;
pub(crate) mod mapping;
pub(crate) mod neighbour;
pub mod pmix;
pub(crate) mod poller;
pub mod process;
pub mod signals;
pub mod stdio;

/// How many CPUs the host has, whichever of them this process may use.
pub fn online_cpus() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}
