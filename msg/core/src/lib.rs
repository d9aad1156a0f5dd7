//! Tautline's messaging core: matching, eager and rendezvous sends, fault notification and progress.
//!
//! Programs use the `tautline` crate, which builds collectives, windows and recovery on this one as
//! [`Service`]s. Nothing here follows semantic versioning, except what `tautline` re-exports.
//!
//! A message goes down through [`ServiceContext::try_send`], and comes up through [`Progress::step`].
//! `docs/architecture.md` follows a small and a large one through the files.
#![deny(unsafe_code)]
#![allow(missing_docs, reason = "an item whose name says everything has no comment")]

// Each module imports only those above it.

// Ids, errors, frames and raw buffers.
mod types;
// Posted receives and unexpected messages.
mod matching;
// Peers, communicators and requests.
mod tables;
// The driver, and the one way to post a frame.
mod net;
// Eager and rendezvous sends.
mod p2p;
// Detecting and spreading failures.
mod fault;
// Polling and dispatching, and what services are given.
mod progress;
#[cfg(test)]
mod seeds;

pub use fault::{Detector, Fate, Member, Membership, ring};
pub use matching::{Label, Matcher, Pattern};
pub use p2p::{Envelope, Wanted, is_replaceable};
pub use {progress::*, tables::*, types::*};
