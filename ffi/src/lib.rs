//! The C API of Tautline: a translation of `include/tautline.h` onto the `tautline` crate.
//!
//! The header is made from these sources, comments included. Every pointer
//! from C arrives as a type of `pointer.rs`, which Rust code cannot make up, so the calls are safe.
#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::too_many_arguments, reason = "C has neither methods nor tuples")]

mod calls;
mod error;
mod operation;
mod pointer;
mod state;
mod table;
mod turner;
mod values;

mod prelude {
    pub use std::ffi::{c_char, c_int, c_void};

    pub use tautline_ffi_common::{Span, heap, lock};

    pub use crate::error::*;
    pub use crate::pointer::{In, Out, Ptr, Tagged};
    pub use crate::state::{State, on, on_comm, tautline_endpoint};
    pub use crate::values::*;
}
