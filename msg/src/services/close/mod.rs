//! What a closing endpoint does while it waits. `api/close.rs` has the steps of a close.

mod linger;
mod ping;

pub(crate) use linger::Linger;
pub(crate) use ping::{PING, PONG, Pings};
