//! The memory that operations work on. This is the crate's only module with `unsafe`.
//!
//! A blocking call borrows its slices and does not return, even by unwinding, before its request
//! has ended. A non-blocking call takes a [`Held`] value whose bytes stay in place when it moves:
//! leaking the request leaks them, and dropping it hands them to the endpoint.
#![allow(unsafe_code)]

mod kinds;
mod raw;
mod scope;

pub(crate) use kinds::retain;
pub(crate) use kinds::sealed::Seal;
pub use kinds::{Buffer, BufferMut, Foreign, Gather, Held, Payload, Unowned};
pub(crate) use raw::{Dst, Segments, Src};
pub(crate) use scope::run as run_scope;
pub use scope::{Lent, LentMut, Scope};
