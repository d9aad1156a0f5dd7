//! Point-to-point messages: eager for small ones, rendezvous for the rest.
//!
//! [`P2p`] is the entry to the protocol. A call posts its frame at once where it can. A frame's
//! handler never posts, since the driver still holds that frame: it queues its answer on the link,
//! and [`P2p::drain`] posts the answer before the call returns.

pub(crate) mod cancel;
mod eager;
mod protocol;
pub(crate) mod receive;
mod rendezvous;
mod returned;
pub(crate) mod send;

pub(crate) use protocol::P2p;
pub use receive::Wanted;
pub use send::{Envelope, is_replaceable};
