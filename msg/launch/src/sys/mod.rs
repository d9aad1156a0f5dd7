//! Safe wrappers around the system calls and C libraries that launching needs.

pub mod affinity;
pub mod inherited;
pub mod pmix;
pub mod process;
pub mod signals;
pub mod stdio;
