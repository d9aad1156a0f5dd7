//! Blocking input and output that ends on time, however slowly the bytes trickle.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use socket2::Socket;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        // Some 136 years stand in for whatever the clock cannot hold.
        Self(Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into())))
    }

    pub fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}

/// A socket whose calls fail with `TimedOut` from the deadline on, and never raise `SIGPIPE`.
pub struct Timed {
    pub socket: Socket,
    pub deadline: Deadline,
}

impl Timed {
    fn when_ready(
        &self,
        ready: rustix::event::PollFlags,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        use rustix::io::Errno;
        while !self.deadline.has_passed() {
            let mut watched = [rustix::event::PollFd::new(&self.socket, ready)];
            let left = self.deadline.left().try_into().ok();
            match rustix::event::poll(&mut watched, left.as_ref()).and_then(|_| call()) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Timed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.when_ready(rustix::event::PollFlags::IN, || receive_now(&self.socket, into))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(rustix::event::PollFlags::OUT, || send_now(&self.socket, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn receive_now(socket: &Socket, into: &mut [u8]) -> rustix::io::Result<usize> {
    rustix::net::recv(socket, into, rustix::net::RecvFlags::DONTWAIT).map(|(read, _)| read)
}

pub fn send_now(socket: &Socket, bytes: &[u8]) -> rustix::io::Result<usize> {
    use rustix::net::SendFlags;
    rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
}
