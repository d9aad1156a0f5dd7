//! The names that most calls need.

pub use std::ffi::{c_char, c_int, c_void};

pub use tautline_ffi_common::{Span, heap};

pub use crate::arguments::*;
pub use crate::boundary::boundary;
pub use crate::error::*;
pub use crate::pointer::{In, Out, Ptr, Tagged};
pub use crate::result::*;
pub use crate::state::{State, on, on_comm, tautline_endpoint};
pub use crate::types::*;
