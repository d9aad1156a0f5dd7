//! The checks of the driver's parsers, by fuzz target. `docs/testing.md` says how to run them.

mod backends;
pub mod input;
#[cfg(test)]
pub mod seeds;

use self::input::Check;
use crate::connect;
use crate::link::peer::Peers;
use crate::link::software;
use crate::transport::{probe, tcp};
use crate::types::{Address, Peer};

pub const FRAMES: &[Check] = &[tcp::fuzzing::stream, software::fuzzing::frames, backends::ring];
pub const HANDSHAKE: &[Check] = &[
    connect::fuzzing::hello_and_challenge,
    connect::fuzzing::message,
    backends::terms,
    probe::fuzzing::message,
    probe::fuzzing::conversation,
    probe::fuzzing::sysfs,
];

pub(crate) fn two_peers() -> [Peer; 2] {
    let mut peers = Peers::default();
    let address = |id| Address { id, incarnation: 0, host: 0, port: 0, ips: [].into() };
    [1, 2].map(|id| peers.add(&address([id; 16])))
}

#[test]
fn frames() {
    input::sample(FRAMES, 200);
}

#[test]
fn handshake() {
    input::sample(HANDSHAKE, 200);
}
