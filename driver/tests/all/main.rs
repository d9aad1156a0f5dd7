//! The driver's integration tests, in one binary so that they link once.
//!
//! One conformance suite runs on each of these setups, as in `conformance::shm::`: `sim`,
//! `sim_cardless`, `sim_minimal`, `shm`, `shm_small`, `tcp`, `tcp_plain`, `tcp_mixed`, `tcp_tiny`
//! and, with a device, `verbs` and `verbs_shallow`. `DRIVER_TEST_SEEDS` says how
//! many seeds `sim::storms` tries.
//!
//! The ignored tests of `connect` make hosts of network namespaces, and need root, iproute2,
//! nftables and `unshare`.

mod conformance;
mod connect;
mod example;
mod sim;
mod support;
mod tcp;
mod verbs;
