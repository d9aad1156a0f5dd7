//! Point-to-point messaging, in simulations and on the real transports.

mod allocations;
mod busy_peers;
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
mod rare_calls;
mod side_channel;
mod silence;
mod truncation;

pub use job::{Job, Protocol, Rank};
pub use side_channel::SideChannel;
