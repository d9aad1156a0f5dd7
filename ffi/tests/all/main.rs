//! Tests of the C API, which are programs built against an installed copy of it.

mod header;
mod install;
mod prefix;
mod programs;
