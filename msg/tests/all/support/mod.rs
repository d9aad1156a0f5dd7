//! What the tests share.

pub mod everywhere;
pub mod heap;
pub mod processes;
pub mod programs;
#[path = "../../../src/fuzzing/seeds.rs"]
pub mod seeds;
pub mod simulated;
