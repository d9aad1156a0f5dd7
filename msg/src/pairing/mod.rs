//! The pairing protocol.

#[derive(Default)]
pub(crate) struct Pairing;

impl crate::protocol::Protocol for Pairing {}
