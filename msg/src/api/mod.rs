//! Every public type that names an endpoint, and every blocking wait.

mod close;
pub(crate) mod collective;
mod comm;
pub(crate) mod communicator;
mod connect;
mod dropped_queues;
mod endpoint;
mod engine;
mod message;
mod open;
mod path;
mod queue;
pub(crate) mod recovery;
mod request;
mod values;
pub(crate) mod window;

pub(crate) use close::{CloseLimit, Closing, last_outcome};
pub use comm::Comm;
pub use endpoint::Endpoint;
pub(crate) use engine::{Borrowed, Engine};
pub use message::Message;
pub use open::{Unjoined, init};
pub(crate) use open::{check_size, succeeding};
pub use path::Path;
pub use queue::{CompletionQueue, Ticket};
pub(crate) use request::outcome;
pub use request::{Cancelled, Failed, Outcome, Request, Waited, wait_all, wait_any};
pub use values::{Any, Deadline, Source, Tag};
