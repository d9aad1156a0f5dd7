//! Requests. Each file imports only the files listed before it.

// One operation, from its start to its completion.
mod state;
// Tautline's requests as tasks.
mod task;
// The handles that need no slot in the table.
mod handle;
// The operations behind handles.
mod table;
// Operations that the program has freed before they completed.
mod detached;
// Waiting at the endpoint's limit on open requests.
mod limit;

pub use detached::{abandon_all, detach, has_detached_data, unpack_detached};
pub use handle::{COMPLETE, Direction, complete_fast, cookie_of, handle_of, raw_of};
pub use limit::with_retry;
pub use state::{Completion, State, Task};
pub use table::{Operation, Persistent, REQUESTS, Requests, promote_raw_on, slot};
pub use task::task;
