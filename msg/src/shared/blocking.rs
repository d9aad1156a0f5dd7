//! Waiting for an operation without an async runtime.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Operation;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Operation<T> {
    /// Blocks until it has ended. The pump must be running on another thread.
    pub fn wait(mut self) -> T {
        self.block(None).expect("only a deadline ends the wait early")
    }

    /// As [`Operation::wait`], but gives up with `None` after `timeout`, which may be zero. The
    /// operation then stays open.
    ///
    /// # Panics
    /// If the operation has given its value already.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<T> {
        let value = self.block(Instant::now().checked_add(timeout));
        if value.is_none() {
            self.stop_waiting();
        }
        value
    }

    fn block(&mut self, deadline: Option<Instant>) -> Option<T> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(value) = self.take_or_wait(&waker, true) {
                return Some(value);
            }
            match deadline {
                None => thread::park(),
                Some(at) => thread::park_timeout(at.checked_duration_since(Instant::now())?),
            }
        }
    }
}
