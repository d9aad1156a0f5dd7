//! The messaging layer's integration tests, in one binary so that they link once.

mod collectives;
mod collectives_accord;
mod collectives_errors;
mod collectives_memory;
mod collectives_requests;
mod communicators;
mod embedding;
mod faults;
mod full_heap;
mod hosts;
mod keys;
mod limits;
mod p2p;
mod pairs;
mod pairs_server;
mod promises;
mod recovery;
mod replacement;
mod runtimes;
mod scale;
mod sizes;
mod starved_relays;
mod support;
mod windows;
