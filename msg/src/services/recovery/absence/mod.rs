//! Finds the members that have not entered a stalled operation.
//!
//! The rank that wants to know asks each member repeatedly, until the member confirms or the
//! deadline passes. A member answers from counters that it keeps anyway, so operations pay nothing.
//!
//! Each process has at most one unanswered question from this rank, and neither questions nor
//! answers enter a send queue. So a silent member uses up no memory or credit, and delays no close.

mod answers;
mod inquiries;
mod question;

pub(crate) use answers::Answers;
pub(crate) use inquiries::Inquiries;
pub(crate) use question::{Question, questions_about};
