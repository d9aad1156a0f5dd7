//! The window protocol.

#[derive(Default)]
pub(crate) struct Windows;

impl crate::protocol::Protocol for Windows {}
