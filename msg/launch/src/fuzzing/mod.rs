//! The checks of this crate's parsers, by fuzz target. `docs/testing.md` says how to run them.

#[cfg(not(fuzzing))]
pub(crate) mod input;
#[cfg(test)]
mod seeds;

#[cfg(fuzzing)]
pub(crate) use tautline_driver::fuzzing::input;

use self::input::Check;
use crate::exchange::wire;
use crate::join;

pub const HANDSHAKE: &[Check] = &[wire::fuzzing::request, wire::fuzzing::reply];
pub const BLOBS: &[Check] = &[join::fuzzing::ticket];
pub const PMI: &[Check] = &[join::fuzzing::pmi];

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
