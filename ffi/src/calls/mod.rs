//! The exported functions, by subject.

mod accesses;
mod collectives;
mod communicators;
mod endpoints;
mod epochs;
mod faults;
mod groups;
mod messages;
mod observing;
mod regions;
mod requests;
mod shared;
mod windows;
