//! The command's integration tests, in one binary so that they link once.

mod info;
mod run;
mod running;
