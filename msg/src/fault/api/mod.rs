//! The calls with which a program deals with faults.

mod notice;
mod recover;
mod replace;

pub use notice::{PendingSend, SendState};
pub(crate) use recover::{forgo_agreement, spoil_agreements, take_refused_agreement};
