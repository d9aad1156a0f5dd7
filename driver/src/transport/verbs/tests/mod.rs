//! Tests that need to see inside the back end, or to misbehave as no endpoint would.

mod cards;
mod faults;
pub(super) mod pairs;
mod rig;
mod scale;
mod setup;
