//! A subset of the MPI-5 standard ABI, translated onto the public API of [`tautline`].
//!
//! `include/mpi.h` is the source of truth. The build script turns its constants into `abi`, and
//! each of its declarations into an exported function that runs the function of that name in
//! `calls` inside `boundary`. Each module imports only the modules listed before it.
#![allow(non_snake_case, non_camel_case_types, reason = "the standard chose these names")]
#![allow(clippy::too_many_arguments, reason = "the standard chose these signatures")]

// The standard's types and constants. Public only because some of the constants are unused.
#[doc(hidden)]
pub mod abi;
// Global state that one thread uses at a time.
mod serial;
// Whether MPI is initialised or finalised, and aborting.
mod process;
// Catching C++ exceptions and throwing them again.
mod exception;
// The error that calls return.
mod error;
// Pointers from C.
mod pointer;
// Function pointers from C.
mod callback;
// Arguments that always come together.
mod arguments;
// The names from the modules above that nearly every file needs.
mod prelude;
// The process's endpoint.
mod runtime;
// Memory that a card may keep registered.
mod registration;
// Tables of handles.
mod table;
// The texts of error codes, and the codes that a program adds.
mod error_code;
// Attributes and their keys.
mod attribute;
// The arithmetic of Cartesian topologies.
mod grid;
// Groups and ranks.
mod group;
// Datatypes and their layouts.
mod datatype;
// Packing and unpacking buffers.
mod memory;
// Reduction operations.
mod reduction;
// Communicators.
mod communicator;
// Windows.
mod window;
// Error handlers.
mod handler;
// Requests.
mod request;
// Starting sends and receives.
mod transfer;
// What all collectives share.
mod collective;
// The calls that the headers declare.
mod calls;
// Shorter versions of the calls that move small messages.
mod fast_path;
// Turns errors and panics into calls of an error handler.
mod boundary;
// The exported symbols.
mod exports;
