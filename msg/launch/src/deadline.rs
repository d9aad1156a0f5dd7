//! Deadlines, and socket calls that keep to them however slowly the bytes arrive.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use socket2::Socket;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        // The cap of 136 years keeps the sum from overflowing.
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
pub struct TimedSocket {
    pub socket: Arc<Socket>,
    pub deadline: Deadline,
}

impl TimedSocket {
    fn when_ready(
        &self,
        ready: PollFlags,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        while !self.deadline.has_passed() {
            match wait_for(&self.socket, ready, self.deadline.left()).and_then(|_| call()) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl Read for TimedSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, || receive_now(&self.socket, into))
    }
}

impl Write for TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, || send_now(&self.socket, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn receive_now(socket: &Socket, into: &mut [u8]) -> rustix::io::Result<usize> {
    rustix::net::recv(socket, into, RecvFlags::DONTWAIT).map(|(read, _)| read)
}

pub fn send_now(socket: &Socket, bytes: &[u8]) -> rustix::io::Result<usize> {
    rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
}

/// Waits up to `timeout` for one descriptor, and returns what it is ready for.
pub fn wait_for(fd: impl AsFd, wanted: PollFlags, timeout: Duration) -> Result<PollFlags, Errno> {
    let mut watched = [PollFd::new(&fd, wanted)];
    poll(&mut watched, timeout.try_into().ok().as_ref())?;
    Ok(watched[0].revents())
}

/// Waits up to `timeout` on an epoll set, and returns the keys of the descriptors that are ready.
pub fn wait_for_keys(epoll: impl AsFd, timeout: Duration) -> io::Result<Vec<u64>> {
    let mut ready = Vec::with_capacity(256);
    let timeout = timeout.min(Duration::from_secs(3600)).try_into().ok();
    match epoll::wait(epoll, spare_capacity(&mut ready), timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(ready.iter().map(|event| event.data.u64()).collect()),
        Err(error) => Err(error.into()),
    }
}
