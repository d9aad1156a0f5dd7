//! The command's integration tests, in one binary so that they link once.

mod bench;
mod endings;
mod info;
mod launchers;
mod manual;
mod run;
mod running;
mod sandboxes;
