//! The verbs transport on the stand-in for libibverbs, in one binary so that it links once.
#![cfg(standin)]

mod conformance;
mod costs;
mod events;
mod ports;
mod receive_queues;
mod registrations;
mod rig;
mod rules;
mod statuses;
#[allow(dead_code, unused_imports, reason = "the driver's own tests use the rest")]
#[path = "../../../driver/tests/all/support/mod.rs"]
mod support;
