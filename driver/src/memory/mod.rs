//! Registered memory, and the keys through which peers reach it.

mod exports;
mod key;
mod lazy;
mod region;
mod span;

pub(crate) use exports::{Exports, KeySeed};
pub use key::{Access, Key};
pub(crate) use key::{KeyId, MAX_EXPORTS};
pub(crate) use lazy::LazyRecord;
pub use lazy::LazyRegistration;
pub(crate) use region::{Allocation, Backing};
pub use region::{MemoryKind, Region};
pub use span::Span;
