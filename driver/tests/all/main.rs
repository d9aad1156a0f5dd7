//! The driver's integration tests, in one binary so that they link once.

mod bootstrap;
mod conformance;
mod example;
mod sim;
mod support;
mod tcp;
#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
mod verbs;
