//! Safe wrappers around the system calls and C libraries that launching needs.

pub mod affinity;
pub mod inherited;
pub mod pmix;
pub mod process;
pub mod signals;
pub mod stdio;

/// Turns the -1 with which a C function fails into its error.
fn check(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result == -1 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
