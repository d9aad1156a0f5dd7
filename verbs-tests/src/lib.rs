//! A strict stand-in for libibverbs, and the means to set it up and disturb it.
//!
//! The stand-in is the C library in `standin/`. A test makes a [`Fabric`], gives it hosts and cards,
//! and enters a [`Host`] before it opens an endpoint. All of a fabric lives in one process. Whatever
//! a real card would punish is a *violation*, which fails the test when the fabric is dropped.
//!
//! A request runs later than its post: at the next poll that finds nothing, or on the stand-in's
//! own thread.
#![cfg(standin)]

mod control;

mod card;
mod fabric;

pub use card::Card;
pub use control::{Call, Connection, Counts, Gid, Model, Port};
pub use fabric::{Fabric, Host};

/// The folder that holds the stand-in. With it in `LD_LIBRARY_PATH`, any program sees one
/// InfiniBand card that reaches only that process, and aborts at a violation.
pub const FOLDER: &str = env!("OUT_DIR");
