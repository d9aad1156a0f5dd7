//! The calls that the headers declare, each as a Rust function of the same name and arguments.

mod attributes;
mod collectives;
mod communicators;
mod completion;
mod constructors;
mod datatypes;
mod environment;
mod errors;
mod groups;
mod info;
mod messages;
mod one_sided;
mod probes;
mod reductions;
mod statuses;
mod topologies;
mod unsupported;
mod windows;

pub use attributes::*;
pub use collectives::*;
pub use communicators::*;
pub use completion::*;
pub use constructors::*;
pub use datatypes::*;
pub use environment::*;
pub use errors::*;
pub use groups::*;
pub use info::*;
pub use messages::*;
pub use one_sided::*;
pub use probes::*;
pub use reductions::*;
pub use statuses::*;
pub use topologies::*;
pub use unsupported::*;
pub use windows::*;
