//! Tautline's requests as tasks.

use tautline::{Held, Outcome, Request};

use super::state::{State, Task};
use crate::prelude::*;

struct Running<B: Held, F> {
    request: Request<'static, B>,
    then: F,
}

/// Makes a task that passes the request's outcome to `then`. What `then` has captured stays alive
/// until the request has ended.
pub fn task<B: Held + 'static>(
    request: Request<'static, B>,
    then: impl FnOnce(Outcome<B>) -> Result + 'static,
) -> State {
    State::Task(Box::new(Running { request, then }))
}

impl<B: Held, F: FnOnce(Outcome<B>) -> Result> Task for Running<B, F> {
    fn is_done(&mut self) -> bool {
        self.request.is_done()
    }

    fn finish(self: Box<Self>) -> Result {
        (self.then)(self.request.wait())
    }
}
