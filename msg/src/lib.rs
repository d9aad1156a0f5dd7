//! Message passing for distributed runtimes: fast, bounded in memory, and truthful about failure.
//!
//! ```
//! fn main() -> tautline::Result<()> {
//!     let endpoint = tautline::init()?;
//!     let world = endpoint.world();
//!     let (rank, size) = (world.rank(), world.size());
//!     world.send((rank + 1) % size, 0, &[rank as u64])?;
//!     let (from, _) = world.recv_vec::<u64>(tautline::Any, 0)?;
//!     println!("rank {rank} of {size} heard from {from:?}");
//!     endpoint.close()
//! }
//! ```
//!
//! Start it with `tautline run -n 4 PROGRAM`, or under the launcher that a cluster has.
//!
//! | To | Start at |
//! |---|---|
//! | Join a job | [`init`], [`Settings`], [`Unjoined`] |
//! | Send, receive, run collectives and recover | [`Comm`] |
//! | Wait for many operations | [`Request`], [`CompletionQueue`] |
//! | Reach into another rank's memory | [`Window`], [`Export`] |
//! | Use an endpoint from many threads or tasks | [`Endpoint::share`] |
//! | Test a program on a simulated network | [`sim`] |
//!
//! # Stability
//!
//! What this documentation shows follows semantic versioning. Items that are `#[doc(hidden)]` serve
//! Tautline's own C libraries and command, and may change in any release.
#![deny(unsafe_code)]

// Each module imports only those above it.

// Options, and the `TAUTLINE_*` variables.
mod settings;
// The memory that operations work on.
mod buffer;
// State machines on top of the core.
mod services;
// The public calls, and every blocking wait.
mod api;
// Threads and futures.
mod shared;
// Calls for the MPI library to inline.
#[doc(hidden)]
pub mod raw;
// Whole jobs on a simulated network.
pub mod sim;
// The checks of this crate's parsers.
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use api::collective::{HeldInput, InPlace, Input};
pub use api::communicator::{Group, Likeness};
pub use api::recovery::PendingSend;
pub use api::window::{Epoch, Export, Exposure, Fenced, Key, Locked, Opening, Started, Window};
pub use api::{
    Any, Cancelled, Comm, CompletionQueue, Deadline, Endpoint, Failed, Message, Outcome, Path,
    Request, Source, Tag, Ticket, Unjoined, Waited, init, wait_all, wait_any,
};
pub use buffer::{Buffer, BufferMut, Foreign, Gather, Held, Lent, LentMut, Payload, Scope};
/// Says what is plain data. Its version 1 is part of this interface.
pub use bytemuck;
pub use services::collective::{Blocks, Datatype, Number, Op, Reduce, Reduction};
pub use services::failures::FailureEvent;
pub use services::window::{Domain, Lock};
pub use settings::{Settings, SettingsError};
pub use shared::{Handle, Operation, Pump, Turn};
#[doc(inline)]
pub use tautline_core::{CommId, Counters, Delivery, Error, ErrorKind, Result, SendState, Status};
pub use tautline_driver::{
    Access, Address, AddressError, Armed, Cause, Reach, Region, Secret, Transport, WorkStatus,
};
#[doc(hidden)]
pub use {
    api::window::RawWindow,
    buffer::Unowned,
    services::collective::{ElementType, Types, reduce_local},
    services::window::{Compound, Element, Kernel, WindowId},
    settings::values::{size as parse_size, time as parse_time},
};

/// Starting and aborting jobs, for the `tautline` command and the C libraries.
#[doc(hidden)]
pub mod launch {
    pub use tautline_launch::{
        Action, CpuSet, Exit, Job, LaunchError, MAX_SIZE, Outcome, abort_job,
    };
}

#[cfg(doctest)]
#[doc = include_str!("buffer/misuse.md")]
struct Misuse;
