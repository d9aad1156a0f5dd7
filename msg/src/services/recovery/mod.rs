//! Recovery from failures: agreement, repair, redirection, and finding ranks that hang.

pub(crate) mod absence;
pub(crate) mod agreement;
pub(crate) mod dismissal;
pub(crate) mod letters;
pub(crate) mod redirect;
pub(crate) mod repair;

pub(crate) use absence::{Question, Topic};
