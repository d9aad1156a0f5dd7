//! What the tests share.

pub mod everywhere;
pub mod processes;
