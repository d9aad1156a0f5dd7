//! The end of an engine: every link is cut before any buffer is freed.

use std::time::{Duration, Instant};

use tautline_driver::Failure;

use super::Engine;
use crate::Cause;
use crate::error::Result;

/// How long past its deadline an engine's end waits for a neighbour or a card to finish a write,
/// before it leaks that memory instead.
const WRITERS_PATIENCE: Duration = Duration::from_secs(1);

impl Engine {
    /// Shuts down without a farewell, so that the peers see a failure.
    pub fn abandon(&mut self) {
        let failure = Failure::new(Cause::Evicted, "this endpoint has closed");
        for peer in self.core.processes.iter().filter_map(|(_, process)| process.peer) {
            self.courier.driver.fence(peer, failure.clone());
        }
        _ = self.shut_down(Some(self.now()));
    }

    /// Closes the driver. Afterwards only a neighbour that is stopped in the middle of a write can
    /// reach any memory.
    pub fn shut_down(&mut self, deadline: Option<Instant>) -> Result<()> {
        let closed = self.courier.driver.shut_down(deadline);
        let patience = (!self.outwaits_writers).then(|| self.now() + WRITERS_PATIENCE);
        self.courier.driver.await_release(patience);
        Ok(closed?)
    }
}

/// This runs before the fields are dropped, however the engine's owner came to an end. So no panic
/// can free a buffer that a peer, a card or the kernel may still write.
impl Drop for Engine {
    fn drop(&mut self) {
        if !self.courier.driver.is_shut_down() {
            self.abandon();
        }
        if !self.courier.driver.is_released() {
            self.core.requests.leak_written_buffers();
            self.protocols.windows.leak(&self.courier);
            self.protocols.collectives.leak();
            std::mem::forget(self.queues.estates.clone());
        }
    }
}
