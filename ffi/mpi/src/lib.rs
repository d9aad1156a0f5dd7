//! A subset of the MPI-5 standard ABI, translated onto the public API of [`tautline`].
//!
//! `include/mpi.h` is the source of truth. The build script turns its constants into `abi`, and
//! each of its declarations into an exported function that runs the one of that name in `calls`
//! inside `boundary`. The other modules hold the objects behind the handles.
#![allow(non_snake_case, non_camel_case_types, reason = "the standard chose these names")]
#![allow(clippy::too_many_arguments, reason = "the standard chose these signatures")]

// No interface: it is `pub` as the library has no use for some of the headers' constants.
#[doc(hidden)]
pub mod abi;
mod attribute;
mod boundary;
mod callback;
mod calls;
mod collective;
mod communicator;
mod datatype;
mod error;
mod exception;
mod express;
mod glossary;
mod grid;
mod handler;
mod memory;
mod pointer;
mod reduction;
mod request;
mod runtime;
mod table;
mod transfer;
mod window;

/// What nearly every file needs.
mod prelude {
    pub use std::ffi::c_int;
    pub use std::rc::Rc;

    pub use tautline_ffi_common::heap;

    pub use crate::abi::*;
    pub use crate::callback::Callback;
    pub(crate) use crate::error::{Error, Result, bail, ensure, natural};
    pub use crate::pointer::{Buf, ConstBuf, In, Out};
}

#[allow(clippy::redundant_closure, reason = "every function is generated in the same way")]
mod exports {
    use crate::handler::Subject;
    use crate::prelude::*;
    use crate::{boundary, calls, express};

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
