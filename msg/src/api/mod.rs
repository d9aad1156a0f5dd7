//! The types that callers hold.

mod chit;
pub(crate) mod close;
pub(crate) mod collective;
mod comm;
pub(crate) mod communicator;
mod connect;
mod endpoint;
mod message;
mod open;
mod path;
mod queue;
pub(crate) mod recovery;
mod request;

mod values;
pub(crate) mod window;

pub use chit::{RawRequest, Reaper};
pub use comm::Comm;
pub(crate) use comm::block_on;
pub use endpoint::Endpoint;
pub use message::Message;
pub use open::{Unjoined, init};
pub(crate) use open::{check_size, succeeding};
pub use path::Path;
pub use queue::{CompletionQueue, Ticket};
pub(crate) use request::outcome;
pub use request::{Cancelled, Outcome, Request, Waited, wait_all, wait_any};
pub use values::{Any, Deadline, Source, Status, Tag};
