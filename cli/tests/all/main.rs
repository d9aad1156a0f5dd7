//! The command's integration tests, in one binary so that they link once.

mod bench;
mod info;
mod launchers;
mod manual;
mod ranks;
mod run;
mod sandboxes;
mod support;
mod termination;
