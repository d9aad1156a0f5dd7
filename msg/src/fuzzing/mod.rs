//! The checks of this crate's parsers, by fuzz target. `docs/testing.md` says how to run them.

mod blobs;
mod engine;
mod forgery;
#[cfg(not(fuzzing))]
pub(crate) mod input;
#[cfg(test)]
pub(crate) mod seeds;

#[cfg(fuzzing)]
pub use tautline_driver::fuzzing::input::{self, run};

use self::input::Check;
use crate::settings;

pub const FRAMES: &[Check] = &[engine::frames];
pub const BLOBS: &[Check] = &[blobs::address, blobs::key, settings::fuzzing::variable];

#[test]
fn frames() {
    input::sample(FRAMES, 200);
}

#[test]
fn blobs() {
    input::sample(BLOBS, 1000);
}
