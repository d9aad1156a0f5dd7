//! The calls that the headers declare, each as a Rust function of the same name and arguments.
//! Arguments that always come together arrive as one struct of `arguments`.

mod accumulates;
mod attributes;
mod collectives;
mod communicators;
mod completion;
mod constructors;
mod datatypes;
mod environment;
mod errors;
mod faults;
mod groups;
mod info;
mod lifecycle;
mod messages;
mod probes;
mod put_get;
mod reductions;
mod statuses;
mod topologies;
mod unsupported;
mod windows;

pub use accumulates::*;
pub use attributes::*;
pub use collectives::*;
pub use communicators::*;
pub use completion::*;
pub use constructors::*;
pub use datatypes::*;
pub use environment::*;
pub use errors::*;
pub use faults::*;
pub use groups::*;
pub use info::*;
pub use lifecycle::*;
pub use messages::*;
pub use probes::*;
pub use put_get::*;
pub use reductions::*;
pub use statuses::*;
pub use topologies::*;
pub use unsupported::*;
pub use windows::*;
