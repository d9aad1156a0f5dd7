//! The public types of one-sided access, and every call that waits on a window.

mod absent;
mod access;
mod atomics;
mod call;
mod create;
mod epoch;
mod fence;
mod free;
mod keys;
mod locks;
mod pscw;
mod raw;
#[cfg(test)]
mod tests;
mod typed;

pub use epoch::{Epoch, Exposure, Fenced, Locked, Opening, Started};
pub use keys::{Export, Key};
pub use raw::RawWindow;
pub use typed::Window;
