//! The names that nearly every file needs.

pub use std::ffi::c_int;
pub use std::rc::Rc;

pub use tautline_ffi_common::heap;

pub use crate::abi::*;
pub use crate::arguments::*;
pub use crate::callback::Callback;
pub(crate) use crate::error::{Error, Result, bail, ensure, natural};
pub use crate::pointer::{Buf, ConstBuf, In, Out};
