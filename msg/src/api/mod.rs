//! The types that callers hold.

pub(crate) mod close;
mod comm;
mod endpoint;
mod message;
mod open;
mod queue;
mod request;
mod values;

pub use comm::Comm;
pub(crate) use comm::block_on;
pub use endpoint::{Endpoint, Path};
pub use message::Message;
pub(crate) use open::succeeding;
pub use open::{Unjoined, init};
pub use queue::{CompletionQueue, Ticket};
pub use request::{Cancelled, Outcome, Request, Waited, wait_all, wait_any};
pub use values::{Any, Deadline, Source, Status, Tag};
