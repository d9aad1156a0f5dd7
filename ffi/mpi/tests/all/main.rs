//! Tests of the MPI library, which are C programs linked to it.

mod abi;
#[allow(dead_code, reason = "these tests need only one of the driver's helpers")]
#[path = "../../../../driver/tests/all/support/confine.rs"]
mod confine;
mod endings;
mod program;
mod start_up;
mod suites;
