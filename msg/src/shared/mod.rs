//! One endpoint for many threads and tasks.
//!
//! A [`Handle`] submits jobs to a bounded ring in the hub. The [`Pump`] owns the endpoint, runs the
//! jobs, and completes each job's [`Operation`]. Rare messages that must never be refused, such as
//! a cancellation, are commands. They go through an unbounded mailbox beside the ring.
//!
//! A panic in a job's closure closes the endpoint. A panic in a waker or a destructor is caught,
//! because the pump also calls those while it unwinds.

mod exit;
mod handle;
mod hub;
mod jobs;
mod operation;
mod pump;
mod slot;
mod sync;
mod unclaimed;
mod worker;

pub use handle::Handle;
pub use operation::Operation;
pub use pump::{Pump, Turn};

// `hub`, `slot` and `operation` import these from here, so that `loom-tests` can replace them.
use self::{jobs::Job, unclaimed::Unclaimed};
use crate::api::{Deadline, Ticket};
use tautline_core::Result;

static_assertions::assert_impl_all!(Handle: Clone, Send, Sync);
static_assertions::assert_impl_all!(Operation<crate::api::Outcome<crate::buffer::Foreign>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(Pump: Send);
