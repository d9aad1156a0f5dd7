//! State machines on top of the messaging core. A later one may import an earlier one.

pub(crate) mod collective;
pub(crate) mod communicator;
pub(crate) mod connect;
pub(crate) mod recovery;
pub(crate) mod window;
