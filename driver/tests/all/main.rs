//! The driver's integration tests, in one binary so that they link once.

mod conformance;
mod example;
mod sim;
mod support;
mod tcp;
