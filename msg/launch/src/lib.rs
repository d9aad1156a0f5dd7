//! Starts the ranks of a Tautline job, and exchanges their addresses under any launcher.
//!
//! - A rank calls [`detect`] to find its launcher, and [`Joining::exchange`] to learn all addresses.
//! - `tautline run` starts and supervises the ranks on one host with a [`Job`].
//!
//! This crate is a part of `tautline`, which programs should use instead. Anything here may change
//! in any release.
#![deny(unsafe_code)]

// Each module imports only those above it.

// System calls that have no safe wrapper.
#[allow(unsafe_code)]
mod sys;
// The settings that joining takes.
mod config;
// Why joining failed.
mod error;
// Deadlines, and socket calls that keep to them.
mod deadline;
// Tautline's own address exchange: its wire format, server and client.
mod exchange;
// A rank's side: finding the launcher and joining through it.
mod join;
// The launcher's side: starting and supervising ranks.
mod run;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use config::{JoinConfig, Launcher, parse_flag, parse_host_and_port};
pub use error::JoinError;
pub use exchange::wire::{AddressTable, MAX_SIZE};
pub use join::abort::abort_job;
pub use join::detect;
pub use join::reporter::Reporter;
pub use join::session::{Joining, Session};
pub use run::job::{Action, Exit, Job, LaunchError, Outcome};
pub use sys::affinity::{CpuSet, online_cpus};
pub use sys::process::at_exit;
