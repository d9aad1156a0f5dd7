//! Tautline's requests as tasks.

use tautline::{Held, Request};

use super::state::{State, Task};
use crate::prelude::*;

struct Running<B: Held, F> {
    request: Request<'static, B>,
    then: F,
}

/// Makes a task that runs `then` if the request succeeds. What `then` has captured stays alive
/// until the request has ended.
pub fn task<B: Held + 'static>(
    request: Request<'static, B>,
    then: impl FnOnce() + 'static,
) -> State {
    State::Task(Box::new(Running { request, then }))
}

impl<B: Held, F: FnOnce()> Task for Running<B, F> {
    fn is_done(&mut self) -> bool {
        self.request.is_done()
    }

    fn finish(self: Box<Self>) -> Result {
        self.request.wait()?;
        (self.then)();
        Ok(())
    }
}
