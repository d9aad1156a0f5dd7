//! Point-to-point messaging, in simulations and on the real transports.

mod allocations;
mod calls;
mod cancelling;
mod deaths;
mod job;
mod lifetimes;
mod limits;
mod malformed;
mod mixing;
mod order;
mod queues;
mod silence;
mod truncation;

pub use job::{Job, Rank, Way};
