//! The command's integration tests, in one binary so that they link once.

mod info;
mod launchers;
mod run;
mod running;
