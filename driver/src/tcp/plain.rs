//! The engine for where io_uring cannot be used: an epoll set of one-shot watches.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, Result};

use super::engine::{Fired, WatchKey};
use crate::os::poller::Readiness;

pub(super) struct Plain {
    set: OwnedFd,
}

impl Plain {
    pub fn new() -> Result<Self> {
        Ok(Self { set: epoll::create(epoll::CreateFlags::CLOEXEC)? })
    }

    /// Replaces the socket's watch.
    pub fn watch(&self, socket: BorrowedFd<'_>, key: WatchKey, interest: Readiness) -> Result<()> {
        let (data, flags) = (epoll::EventData::new_u64(key.0), interest | Readiness::ONESHOT);
        match epoll::modify(&self.set, socket, data, flags) {
            Err(Errno::NOENT) => epoll::add(&self.set, socket, data, flags),
            other => other,
        }
    }

    pub fn forget(&self, socket: BorrowedFd<'_>) {
        // It fails only if the socket is not in the set, which is the aim.
        let _ = epoll::delete(&self.set, socket);
    }

    pub fn collect(&self, fired: &mut Vec<Fired>) {
        let both = Readiness::IN | Readiness::OUT;
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 128];
        // With a valid set and no time to wait, there is no error.
        let Ok((events, _)) = epoll::wait(&self.set, &mut events, Some(&Timespec::default()))
        else {
            return;
        };
        fired.extend(events.iter().map(|&epoll::Event { flags, data, .. }| {
            let failed = flags.intersects(Readiness::ERR | Readiness::HUP);
            Fired {
                key: WatchKey(data.u64()),
                ready: if failed { both } else { flags },
                spent: both,
            }
        }));
    }
}

impl AsFd for Plain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
