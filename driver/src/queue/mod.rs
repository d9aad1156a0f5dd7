//! What a transport must provide, and the credits of a link.

pub(crate) mod completion_queue;
pub(crate) mod credit;
#[cfg(test)]
#[path = "credit/tests.rs"]
mod credit_tests;
pub(crate) mod queue_pair;
