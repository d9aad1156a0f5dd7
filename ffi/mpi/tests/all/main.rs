//! Tests of the MPI library, which are C programs linked to it.

mod abi;
mod endings;
mod program;
mod start_up;
mod suites;
