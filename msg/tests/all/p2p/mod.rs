//! Point-to-point messaging, in simulations and on the real transports.

mod allocations;
mod busy_peers;
mod calls;
mod cancelling;
mod cue;
mod deaths;
mod job;
mod lifetimes;
mod limits;
mod malformed;
mod mixing;
mod order;
mod queues;
mod rare_calls;
mod silence;
mod truncation;

pub use cue::Cue;
pub use job::{Job, Rank, Way};
