//! Tests of the C API, which are programs built against an installed copy of it.

mod abi;
#[allow(dead_code, reason = "these tests need only one of the driver's helpers")]
#[path = "../../../driver/tests/all/support/confine.rs"]
mod confine;
mod header;
mod install;
mod manual;
mod prefix;
mod programs;
