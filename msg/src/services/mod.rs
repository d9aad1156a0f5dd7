//! State machines on top of the messaging core. A later one may import an earlier one.

pub(crate) mod connect;
pub(crate) mod recovery;
