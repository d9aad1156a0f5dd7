//! The calls with which a program deals with faults.

mod absent;
mod notice;
mod recover;
mod replace;

pub(crate) use absent::find_absent;
pub(crate) use notice::put_back_event;
pub use notice::{PendingSend, SendState};
pub(crate) use recover::{forgo_agreement, take_refused_agreement};

pub(crate) use crate::services::recovery::absence::{count_waiters, idle};
