//! The memory that operations work on. This is the crate's only module with `unsafe`.
//!
//! The core keeps raw addresses, and this module says why each stays valid. A blocking call borrows
//! its slices, and does not return or unwind before its requests have ended. A non-blocking call
//! takes a [`Held`] value whose bytes stay in place when it moves: leaking the request leaks them,
//! and dropping the request hands them to the endpoint.
#![allow(unsafe_code)]

mod borrowed;
mod in_place;
mod kinds;
mod scope;
mod scratch;

pub(crate) use borrowed::{borrow, borrow_all, borrow_mut};
pub(crate) use in_place::update_in_place;
pub use kinds::{Buffer, BufferMut, Foreign, Gather, Held, Payload, Unowned};
pub(crate) use kinds::{Seal, retain};
pub(crate) use scope::run_scope;
pub use scope::{Lent, LentMut, Scope};
pub(crate) use scratch::Scratch;
