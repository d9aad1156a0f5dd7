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
use crate::{join, settings};

pub const FRAMES: &[Check] = &[engine::frames];
pub const HANDSHAKE: &[Check] = &[join::wire::fuzzing::request, join::wire::fuzzing::reply];
pub const BLOBS: &[Check] =
    &[blobs::address, blobs::key, join::fuzzing::ticket, settings::fuzzing::variable];
pub const PMI: &[Check] = &[join::fuzzing::pmi];

#[test]
fn frames() {
    input::sample(FRAMES, 200);
}

#[test]
fn handshake() {
    input::sample(HANDSHAKE, 300);
}

#[test]
fn blobs() {
    input::sample(BLOBS, 1000);
}

#[test]
fn pmi() {
    input::sample(PMI, 300);
}
