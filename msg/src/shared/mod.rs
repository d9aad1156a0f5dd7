//! One endpoint for many threads and tasks.
//!
//! A [`Handle`] puts jobs into a ring. The [`Pump`] owns the endpoint, starts them, and completes
//! each one's [`Operation`]. What is rare and must never be refused, such as a cancellation, goes
//! beside the ring as a wish.
//!
//! Of the caller's code, only the closure of a job may unwind on the pump, which then closes.
//! Wakers and destructors run contained, since the pump also calls them while it unwinds.

mod blocking;
mod exit;
mod handle;
mod hub;
mod jobs;
mod leftover;
mod operation;
mod pump;
mod sync;
mod work;

pub use handle::Handle;
pub use operation::Operation;
pub use pump::{Pump, Turn};

// The hub and the operations take these from here, so that `loom-tests` can stand in for them.
use self::{jobs::Job, leftover::Leftover};
use crate::{Deadline, Result, Ticket};

static_assertions::assert_impl_all!(Handle: Clone, Send, Sync);
static_assertions::assert_impl_all!(Operation<crate::Outcome<crate::Foreign>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(Pump: Send);
