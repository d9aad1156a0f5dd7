//! The driver's concepts: queue pairs, the completion queue and credits.

pub(crate) mod completion_queue;
pub(crate) mod credit;
#[cfg(test)]
#[path = "credit/tests.rs"]
mod credit_tests;
pub(crate) mod queue_pair;
