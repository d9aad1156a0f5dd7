//! One-sided access: windows with their epochs, and puts and gets by key.
//!
//! An origin reaches a target by the shortest route. It copies directly if the target's memory is
//! mapped, and otherwise uses the driver's reads and writes. Small puts and software updates become
//! records, which are batched into frames.
//!
//! Nothing here blocks. Frames and completions drive the state, and a blocking call in `api::window`
//! takes one step at a time through an [`Origin`].

mod batches;
mod copy;
mod domain;
mod exports;
mod fence;
mod fetch;
mod frames;
mod locks;
mod member;
mod origin;
mod pscw;
mod records;
mod rma_queue;
mod service;
pub(crate) mod setup;
mod state;
mod table;
mod target;
mod teardown;
mod transfers;
mod update;
pub(crate) mod update_lock;

// `update_lock` takes its atomics from here, so that `loom-tests` can supply loom's.
use std::sync::atomic as sync;

pub(crate) use copy::{CopyOp, check_range};
pub use domain::Domain;
pub(crate) use fence::AfterFence;
pub(crate) use fetch::WORDS_AT_ONCE;
pub(crate) use frames::{MAX_FETCH_BYTES, Record, Signal};
pub use locks::Lock;
pub(crate) use locks::LockWord;
pub(crate) use member::LinkCaps;
pub(crate) use origin::{Origin, Word};
pub(crate) use rma_queue::SERVICE;
pub(crate) use service::Windows;
pub use state::WindowId;
pub(crate) use state::{PeerAccess, Stall, Target, WindowState};
pub(crate) use transfers::Destination;
pub(crate) use update::{Change, Shape, Update};
pub use update::{Compound, Element, Kernel};

#[cfg(test)]
pub(crate) use frames::Kind;
