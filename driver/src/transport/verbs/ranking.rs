//! The order in which an endpoint prefers its ports.

use std::cmp::Reverse;
use std::path::Path;

use super::address::PortAddress;
use super::locality::{self, Claim, Topology};
use super::pairing::is_passed_over;

/// What the order needs to know about a port.
pub(super) trait Ranked {
    /// Its card's folder in sysfs, and its number.
    fn location(&self) -> (&Path, u8);

    fn best_address(&self) -> PortAddress;

    fn is_emulated(&self) -> bool;
}

/// Sorts ports, best first, and returns how many are as good as the first. Equals keep their order.
pub(super) fn sort<P: Ranked>(ports: &mut [P], topology: &Topology) -> usize {
    let any_is_named = ports.iter().any(|port| port.best_address().is_named);
    let order = |port: &P| {
        let address = port.best_address();
        (
            is_passed_over(&address, any_is_named),
            address.is_link_local(),
            port.is_emulated(),
            Reverse(address.rate_gbps),
            Reverse(address.network),
            topology.distance(port.location().0),
        )
    };
    ports.sort_by_cached_key(order);
    let best = ports.first().map(order);
    ports.iter().take_while(|port| Some(order(port)) == best).count()
}

/// Moves to the front the one of these equal ports that the fewest endpoints of this host prefer.
pub(super) fn spread<P: Ranked>(equals: &mut [P]) -> Option<Claim> {
    // Emulated ports all run on the same CPUs, so spreading over them gains nothing.
    if equals.len() < 2 || equals[0].is_emulated() {
        return None;
    }
    let (index, claim) =
        locality::claim_least_used(&Vec::from_iter(equals.iter().map(P::location)))?;
    equals.rotate_left(index);
    Some(claim)
}
