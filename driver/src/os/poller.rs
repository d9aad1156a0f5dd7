//! One epoll set for a whole endpoint, so that a caller can wait for everything on one descriptor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use crate::types::{Error, Result};

/// What a descriptor is watched for, or is ready for. Level-triggered unless `ET` is given.
pub(crate) type Readiness = epoll::EventFlags;

/// A wait that finds this many descriptors ready may have left some out.
pub(crate) const FULL_BATCH: usize = 256;

pub(crate) struct Poller {
    epoll: Arc<OwnedFd>,
    ready: Vec<epoll::Event>,
}

// SAFETY: an event's data can hold a pointer, but these hold only numbers.
unsafe impl Send for Poller {}

/// One owner's handle to the epoll set. Each owner chooses the keys of its own descriptors.
#[derive(Clone)]
pub(crate) struct Watcher {
    epoll: Arc<OwnedFd>,
    owner: u32,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|why| Error::os("create an epoll set", why))?;
        let mut ready = Vec::with_capacity(FULL_BATCH);
        // Try a wait now. If a seccomp filter refused only that call, the endpoint would hang
        // later.
        epoll::wait(&epoll, spare_capacity(&mut ready), Some(&Timespec::default()))
            .map_err(|why| Error::os("wait on an epoll set", why))?;
        Ok(Self { epoll: Arc::new(epoll), ready })
    }

    pub fn watcher(&self, owner: u32) -> Watcher {
        Watcher { epoll: self.epoll.clone(), owner }
    }

    /// Waits, and collects the ready descriptors for [`Poller::next`]. A signal ends the wait
    /// early.
    pub fn wait(&mut self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        self.ready.clear();
        // With a valid set and buffer, the only error left is EINTR.
        let _ = epoll::wait(&*self.epoll, spare_capacity(&mut self.ready), timeout.as_ref());
        self.ready.reverse();
    }

    /// Returns the owner, key and readiness of the next collected descriptor. The descriptor may
    /// have been removed since the wait, and its key reused.
    pub fn next(&mut self) -> Option<(u32, u32, Readiness)> {
        let event = self.ready.pop()?;
        let (data, flags) = (event.data.u64(), event.flags);
        Some(((data >> 32) as u32, data as u32, flags))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Watcher {
    pub fn add(&self, fd: impl AsFd, key: u32, interest: Readiness) -> Result<()> {
        epoll::add(&*self.epoll, fd, self.data(key), interest)
            .map_err(|why| Error::os("watch a descriptor", why))
    }

    pub fn modify(&self, fd: impl AsFd, key: u32, interest: Readiness) -> Result<()> {
        epoll::modify(&*self.epoll, fd, self.data(key), interest)
            .map_err(|why| Error::os("watch a descriptor", why))
    }

    /// Stops watching. Call this before closing a descriptor, or a copy in a forked child keeps it
    /// in the set.
    pub fn remove(&self, fd: impl AsFd) {
        // This fails only if the descriptor is already out of the set.
        let _ = epoll::delete(&*self.epoll, fd);
    }

    fn data(&self, key: u32) -> epoll::EventData {
        epoll::EventData::new_u64(u64::from(self.owner) << 32 | u64::from(key))
    }
}
