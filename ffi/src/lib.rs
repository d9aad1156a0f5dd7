//! The C API of Tautline: a translation of `include/tautline.h` onto the `tautline` crate.
//!
//! The header is generated from these sources, comments included. Every pointer from C arrives as a
//! type of `pointer.rs`, which Rust code cannot make, so the calls need no `unsafe`. Each module
//! imports only the modules listed before it.
#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::too_many_arguments, reason = "C has neither methods nor tuples")]

// The numbers of results, causes and deliveries.
mod result;
// The handles, flags and small values that many calls share.
mod types;
// Errors, and their description for C.
mod error;
// Pointers from C.
mod pointer;
// Keeps panics out of C, and C++ exceptions out of Rust.
mod boundary;
// Converts C arguments to Tautline's types.
mod arguments;
// Tables of handles.
mod table;
// The objects that an endpoint's handles name.
mod objects;
// An endpoint, from opening to closing.
mod state;
// An operation of a shared handle.
mod operation;
// Drives a shared handle from the caller's event loop.
mod manual_pump;
// The thread-safe handle.
mod shared;
// The names from the modules above that most calls need.
mod prelude;
// The exported functions.
mod calls;
