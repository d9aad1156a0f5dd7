//! One endpoint for many threads and tasks.
//!
//! A [`Handle`] puts jobs into a ring. The [`Pump`] owns the endpoint, starts them, and completes
//! each one's [`Operation`]. What is rare and must never be refused, such as a cancellation, goes
//! beside the ring as a wish.

mod handle;
mod hub;
mod jobs;
mod operation;
mod pump;
mod work;

pub use handle::Handle;
pub use operation::Operation;
pub use pump::{Pump, Turn};

static_assertions::assert_impl_all!(Handle: Clone, Send, Sync);
static_assertions::assert_impl_all!(Operation<crate::Outcome<crate::Foreign>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(Pump: Send);
