//! Plain values, which every other folder uses.

mod address;
mod cause;
mod config;
mod error;
mod event;
mod finding;
mod layout;
mod peer;
mod status;
mod unwind;

pub use self::address::*;
pub use self::cause::*;
pub use self::config::*;
pub use self::error::*;
pub use self::event::*;
pub use self::finding::*;
pub use self::peer::*;
pub use self::status::*;
pub use self::unwind::*;
