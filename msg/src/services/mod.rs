//! State machines on top of the messaging core. A later one may import an earlier one.

// Collective operations.
pub(crate) mod collective;
// Creating and freeing communicators.
pub(crate) mod communicator;
// One-sided access.
pub(crate) mod window;
// Connect and accept.
pub(crate) mod connect;
// Agreement, repair and finding absent ranks.
pub(crate) mod recovery;
