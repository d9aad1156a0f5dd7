//! Tests of the C API, which are programs built against an installed copy of it.

mod abi;
mod header;
mod install;
mod manual;
mod prefix;
mod programs;
