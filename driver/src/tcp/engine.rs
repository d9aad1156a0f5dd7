//! Watching idle sockets and moving batches of bytes, with io_uring or without.
//!
//! Either way the watches are in an epoll set, on which the endpoint sleeps. Without a ring, that
//! set is asked every so often, and a batch is one system call per socket.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::inbox::Room;
use super::ring::Ring;
use super::socket::{self, Moved};
use crate::backend::LinkId;
use crate::error::{Error, Result};
use crate::os::poller::{Readiness, Watcher};

/// The engine's descriptor in the endpoint's set.
const ENGINE_KEY: u32 = 0;

/// Each move to another thread costs a new ring, so an endpoint that keeps moving goes without.
const MAX_RINGS: u32 = 8;
/// Without a ring, only one poll in this many asks the set.
const POLLS_PER_LOOK: u32 = 16;
/// Once the ring's bell has rung, every poll asks the set, until this many in a row find nothing.
const LOOKS_PER_BELL: u32 = 16;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    In,
    Out,
}

/// One read or write of a batch.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub link: LinkId,
    pub socket: RawFd,
    pub bytes: *mut [u8],
    pub outcome: Option<Moved>,
}

// SAFETY: a transfer is used only within the call that made it.
unsafe impl Send for Transfer {}

pub(super) struct Engine {
    set: Option<OwnedFd>,
    ring: Option<Ring>,
    /// Why io_uring is not used.
    fallback: Option<String>,
    rings_made: u32,
    /// Polls since the set last had something to say.
    idle_polls: u32,
}

impl Engine {
    pub fn new(io_uring: bool) -> Self {
        let fallback = (!io_uring).then(|| SWITCHED_OFF.to_owned());
        Self { set: None, ring: None, fallback, rings_made: 0, idle_polls: 0 }
    }

    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// Sets the engine up, unless that has been done.
    pub fn open(&mut self, watcher: &Watcher) -> Result<()> {
        if self.set.is_none() {
            let set = epoll::create(epoll::CreateFlags::CLOEXEC)
                .map_err(|why| Error::os("create an epoll set", why))?;
            watcher.add(&set, ENGINE_KEY, Readiness::IN)?;
            self.set = Some(set);
            self.make_ring();
        }
        Ok(())
    }

    /// Changes what a socket is watched for. One that is watched for nothing leaves the set, where
    /// it would cost the kernel work for every packet.
    pub fn watch(
        &self,
        socket: BorrowedFd<'_>,
        link: LinkId,
        old: Readiness,
        new: Readiness,
    ) -> Result<(), Errno> {
        let (set, data) =
            (self.set.as_ref().ok_or(Errno::BADF)?, epoll::EventData::new_u64(link.into()));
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
        let Some(ring) = &mut self.ring else {
            self.idle_polls = self.idle_polls.wrapping_add(1);
            return self.idle_polls.is_multiple_of(POLLS_PER_LOOK);
        };
        if ring.is_silent() {
            return false;
        }
        self.idle_polls += 1;
        if self.idle_polls >= LOOKS_PER_BELL
            && let Some(set) = &self.set
        {
            self.idle_polls = 0;
            ring.listen(set.as_fd());
            self.replace_spoilt_ring();
        }
        true
    }

    /// Adds the links whose sockets are ready, and what is worth trying on each.
    pub fn collect(&mut self, ready: &mut Vec<(LinkId, Readiness)>) {
        let Some(set) = &self.set else { return };
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 128];
        // With a valid set and no time to wait, there is no error.
        let Ok((events, _)) = epoll::wait(set, &mut events, Some(&Timespec::default())) else {
            return;
        };
        if !events.is_empty() {
            // Without a ring too, the next poll asks again.
            self.idle_polls = if self.ring.is_some() { 0 } else { POLLS_PER_LOOK - 1 };
        }
        ready.extend(events.iter().map(|&epoll::Event { flags, data, .. }| {
            let failed = flags.intersects(Readiness::ERR | Readiness::HUP);
            (data.u64() as LinkId, if failed { Readiness::IN | Readiness::OUT } else { flags })
        }));
    }

    /// Gives every transfer its outcome, without waiting for any socket.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(&mut self, direction: Direction, transfers: &mut [Transfer]) {
        if let Some(ring) = self.ring.as_mut().filter(|_| transfers.len() > 1) {
            // SAFETY: the caller's promise.
            unsafe { ring.transfer(direction, transfers) };
            self.replace_spoilt_ring();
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

    fn make_ring(&mut self) {
        if self.fallback.is_none() {
            self.rings_made += 1;
            self.ring = Ring::new().map_err(|error| self.fallback = Some(refusal(&error).0)).ok();
        }
    }

    fn replace_spoilt_ring(&mut self) {
        let Some(errno) = self.ring.as_ref().and_then(Ring::spoilt) else { return };
        self.ring = None;
        self.fallback = match errno {
            Errno::EXIST if self.rings_made < MAX_RINGS => None,
            Errno::EXIST => {
                Some("io_uring serves one thread, and the endpoint keeps moving".into())
            }
            _ => Some(refusal(&errno.into()).0),
        };
        self.make_ring();
        crate::log!(debug, %errno, fallback = self.fallback, "the ring is replaced");
    }
}

pub(super) const SWITCHED_OFF: &str = "io_uring is switched off";

/// Why there is no ring, and what would bring one.
pub(super) fn refusal(error: &io::Error) -> (String, &'static str) {
    let (why, advice) = match socket::errno_of(error) {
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
