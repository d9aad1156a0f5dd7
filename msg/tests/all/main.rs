//! The messaging layer's integration tests, in one binary so that they link once.

mod faults;
mod collectives;
mod collectives_errors;
mod collectives_requests;
mod communicators;
mod sizes;
mod support;
