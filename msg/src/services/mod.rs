//! The services: state machines on top of the messaging core, which progress drives.

// Each module imports only those above it.

// The outcomes in the caller's completion queues.
pub(crate) mod queues;
// The failure events that the caller collects.
pub(crate) mod failures;
// Spreading the revocation of a communicator.
mod revoke;
// What a closing endpoint does while it waits.
mod close;
// Barriers, broadcasts, reductions and the like.
pub(crate) mod collective;
// Creating communicators.
pub(crate) mod communicator;
// One-sided access.
pub(crate) mod window;
// Connect and accept.
pub(crate) mod connect;
// Agreement, repair, redirection and finding ranks that hang.
pub(crate) mod recovery;
// All of them together, as the core sees them.
mod all;

pub(crate) use all::Services;
