//! The fault protocol.

#[derive(Default)]
pub(crate) struct Faults;

impl crate::protocol::Protocol for Faults {}
