//! The driver's integration tests, in one binary so that they link once.

mod conformance;
mod support;
mod tcp;
