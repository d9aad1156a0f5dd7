//! Counts the heap that a rank keeps for the rest of its job. The scale benchmark uses this too.

use std::alloc::System;
use std::net::Ipv6Addr;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tautline::Address;
use tautline::sim::{self, Network};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Where a blob says how many IP addresses end it.
const IP_COUNT_AT: usize = 34;

/// A simulated address lists no IP address. A real one does, and the list costs memory.
fn with_two_ips(address: &Address, rank: usize) -> Address {
    let mut blob = address.to_bytes();
    blob[IP_COUNT_AT] = 2;
    for subnet in 0..2 {
        blob.extend(Ipv6Addr::new(0x2001, 0xdb8, subnet, 0, 0, 0, 0, rank as u16).octets());
    }
    Address::from_bytes(&blob).unwrap()
}

/// All that joining adds in the driver and above it, divided by the job's size. Every rank has a
/// host to itself, so that no two share anything.
pub fn bytes_per_silent_peer(size: usize) -> usize {
    let network = Network::new(0, Default::default());
    let open = || sim::open(&network, &Default::default()).unwrap();
    let (me, others) = (open(), Vec::from_iter((1..size).map(|_| open())));

    let region = Region::new(ALLOCATOR);
    let theirs = others.iter().enumerate().map(|(rank, it)| with_two_ips(it.address(), rank));
    let addresses = Vec::from_iter([me.address().clone()].into_iter().chain(theirs));
    let endpoint = me.join(&addresses).unwrap();
    drop(addresses);
    endpoint.progress();
    let change = region.change();

    // The others never answer, so closing must not wait for them.
    let _ = endpoint.close_by(std::time::Duration::ZERO);
    (change.bytes_allocated - change.bytes_deallocated) / size
}
