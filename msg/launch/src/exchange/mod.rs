//! Tautline's own address exchange, which `tautline run` and the coordinator use.
//!
//! Each rank connects as a [`client`], proves that it knows the job's secret, and registers its
//! address. The [`server`] holds the connections until its owner has a reply for them.

pub mod client;
pub mod server;
pub mod ticket;
pub mod wire;
