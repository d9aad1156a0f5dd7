//! One epoll set for a whole endpoint, so that one descriptor stands for all its sources.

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

/// One owner's access to the set. Each owner numbers its descriptors as it likes.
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
        // A filter that refused only the wait would otherwise show as a hang.
        epoll::wait(&epoll, spare_capacity(&mut ready), Some(&Timespec::default()))
            .map_err(|why| Error::os("wait on an epoll set", why))?;
        Ok(Self { epoll: Arc::new(epoll), ready })
    }

    pub fn watcher(&self, owner: u32) -> Watcher {
        Watcher { epoll: self.epoll.clone(), owner }
    }

    /// Collects what is ready, for [`Poller::next`]. A signal merely ends the wait.
    pub fn wait(&mut self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        self.ready.clear();
        // With a valid set and buffer, the only error left is EINTR.
        let _ = epoll::wait(&*self.epoll, spare_capacity(&mut self.ready), timeout.as_ref());
        self.ready.reverse();
    }

    /// The owner, key and readiness of the next collected descriptor. It may since have been
    /// removed, and its key reused.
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

    /// Call this before closing a descriptor: a copy in a forked child would keep it in the set.
    pub fn remove(&self, fd: impl AsFd) {
        // It fails only if the descriptor is not in the set, which is the aim.
        let _ = epoll::delete(&*self.epoll, fd);
    }

    fn data(&self, key: u32) -> epoll::EventData {
        epoll::EventData::new_u64(u64::from(self.owner) << 32 | u64::from(key))
    }
}
