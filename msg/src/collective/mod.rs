//! The collective protocol.

#[derive(Default)]
pub(crate) struct Collectives;

impl crate::protocol::Protocol for Collectives {}
