//! The messaging layer's integration tests, in one binary so that they link once.

mod faults;
mod sizes;
mod support;
