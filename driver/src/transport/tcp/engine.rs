//! Watches idle sockets and moves batches of bytes, with or without io_uring.
//!
//! Either way the watches are in an epoll set, on which the endpoint sleeps. Without io_uring, that
//! set is checked every few polls, and a batch takes one system call for each socket.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::inbox::Room;
use super::socket::{self, Moved};
use super::uring::{Doorbell, Ring};
use crate::os::poller::{Readiness, Watcher};
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Error, Result};

/// The engine's descriptor in the endpoint's set.
const ENGINE_KEY: u32 = 0;

/// Without io_uring, one poll in this many checks the set.
const POLLS_PER_CHECK: u32 = 16;
/// Once the doorbell has rung, every poll checks the set, until this many in a row find nothing.
const CHECKS_PER_DOORBELL: u32 = 16;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

/// One read or write of a batch.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub qp: QueuePairId,
    pub socket: RawFd,
    pub bytes: *mut [u8],
    pub outcome: Option<Moved>,
}

// SAFETY: a transfer is used only within the call that made it.
unsafe impl Send for Transfer {}

pub(super) struct Engine {
    set: Option<OwnedFd>,
    /// `Some` while io_uring is used.
    doorbell: Option<Doorbell>,
    /// Why io_uring is not used.
    pub fallback: Option<String>,
    /// Polls since the set last had a ready socket.
    idle_polls: u32,
}

impl Engine {
    pub fn new(io_uring: bool) -> Self {
        let fallback = (!io_uring).then(|| SWITCHED_OFF.to_owned());
        Self { set: None, doorbell: None, fallback, idle_polls: 0 }
    }

    /// Sets the engine up, unless that has been done.
    pub fn open(&mut self, watcher: &Watcher) -> Result<()> {
        if self.set.is_none() {
            let set = epoll::create(epoll::CreateFlags::CLOEXEC)
                .map_err(|why| Error::os("create an epoll set", why))?;
            watcher.add(&set, ENGINE_KEY, Readiness::IN)?;
            self.set = Some(set);
            if self.fallback.is_none() {
                self.doorbell = Some(Doorbell::default());
                self.fall_back_after(Ring::probe());
            }
        }
        Ok(())
    }

    /// Changes what a socket is watched for. A socket that is watched for nothing leaves the set,
    /// where it would cost the kernel work for every packet.
    pub fn watch(
        &self,
        socket: BorrowedFd<'_>,
        qp: QueuePairId,
        old: Readiness,
        new: Readiness,
    ) -> Result<(), Errno> {
        let (set, data) =
            (self.set.as_ref().ok_or(Errno::BADF)?, epoll::EventData::new_u64(qp.into()));
        match (old.is_empty(), new.is_empty()) {
            _ if old == new => Ok(()),
            (true, _) => epoll::add(set, socket, data, new),
            (_, true) => epoll::delete(set, socket),
            _ => epoll::modify(set, socket, data, new),
        }
    }

    /// Whether this poll should [`Engine::collect`].
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let Some(doorbell) = &self.doorbell else {
            self.idle_polls = self.idle_polls.wrapping_add(1);
            return self.idle_polls.is_multiple_of(POLLS_PER_CHECK);
        };
        if doorbell.is_silent() {
            return false;
        }
        self.idle_polls += 1;
        if self.idle_polls >= CHECKS_PER_DOORBELL
            && let Some(set) = &self.set
        {
            self.idle_polls = 0;
            self.fall_back_after(Ring::with(|ring| ring.listen(doorbell, set.as_fd())));
        }
        true
    }

    /// Appends the queue pairs whose sockets are ready, each with the directions that are worth
    /// trying.
    pub fn collect(&mut self, ready: &mut Vec<(QueuePairId, Readiness)>) {
        let Some(set) = &self.set else { return };
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 128];
        // With a valid set and no time to wait, there is no error.
        let Ok((events, _)) = epoll::wait(set, &mut events, Some(&Timespec::default())) else {
            return;
        };
        if !events.is_empty() {
            // Make the next poll check again, with or without io_uring.
            self.idle_polls = if self.doorbell.is_some() { 0 } else { POLLS_PER_CHECK - 1 };
        }
        ready.extend(events.iter().map(|&epoll::Event { flags, data, .. }| {
            let failed = flags.intersects(Readiness::ERR | Readiness::HUP);
            (data.u64() as QueuePairId, if failed { Readiness::IN | Readiness::OUT } else { flags })
        }));
    }

    /// Gives every transfer its outcome, without waiting for any socket.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(&mut self, direction: Direction, transfers: &mut [Transfer]) {
        if self.doorbell.is_some() && transfers.len() > 1 {
            // SAFETY: the caller's promise.
            self.fall_back_after(Ring::with(|ring| unsafe { ring.transfer(direction, transfers) }));
        }
        for Transfer { socket, bytes, outcome, .. } in transfers {
            // SAFETY: the caller's promise.
            outcome.get_or_insert_with(|| unsafe {
                let socket = BorrowedFd::borrow_raw(*socket);
                match direction {
                    Direction::In => socket::read(socket, Room::buffered(*bytes)),
                    Direction::Out => socket::write(socket, &**bytes),
                }
            });
        }
    }

    fn fall_back_after(&mut self, outcome: Result<(), Errno>) {
        if let Err(errno) = outcome {
            (self.doorbell, self.fallback) = (None, Some(refusal(errno).0));
            crate::log!(debug, fallback = self.fallback, "plain sockets serve");
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.doorbell.take().is_some() {
            Ring::release_unused();
        }
    }
}

pub(super) const SWITCHED_OFF: &str = "io_uring is switched off";

/// Why io_uring cannot be used, and what to do about that.
pub(super) fn refusal(error: Errno) -> (String, &'static str) {
    let (why, advice) = match error {
        Errno::PERM | Errno::ACCESS | Errno::NOSYS => (
            "is refused",
            "allow it in the seccomp profile and in the sysctl kernel.io_uring_disabled",
        ),
        Errno::INVAL => ("is too old", "use Linux 6.1 or later"),
        Errno::NOMEM => ("has no locked memory left", "raise the limit with `ulimit -l`"),
        _ => ("failed", "check the process's limits"),
    };
    (format!("io_uring {why}: {error}"), advice)
}
