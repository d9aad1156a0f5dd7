//! The calls with which a program deals with faults.

mod notice;

pub use notice::{PendingSend, SendState};
