//! The messaging layer's integration tests, in one binary so that they link once.

mod absent;
mod closing;
mod collectives;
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
mod panics;
mod promises;
mod recovery;
mod replacement;
mod runtimes;
mod scale;
mod sizes;
mod support;
mod windows;
