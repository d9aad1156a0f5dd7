//! What the two engines have in common, and the choice between them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use rustix::io::Errno;

use super::inbox::Room;
use super::plain::Plain;
use super::ring::Ring;
use super::socket::{self, Moved};
use crate::backend::LinkId;
use crate::error::{Error, Result};
use crate::os::poller::{Readiness, Watcher};

/// The engine's descriptor in the endpoint's set.
pub(super) const ENGINE_KEY: u32 = 0;

/// Each move to another thread costs a new ring. An endpoint that keeps moving is better off without.
const MAX_RINGS: u32 = 8;
/// Asking epoll is a system call, so only one poll in this many does it.
const POLLS_PER_EPOLL: u32 = 16;

/// Names a link in a watch, which can outlive it. It fits 62 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WatchKey(pub u64);

impl WatchKey {
    pub fn new(link: LinkId, serial: u32) -> Self {
        Self(u64::from(serial & (u32::MAX >> 2)) << 32 | u64::from(link))
    }

    pub fn link(self) -> LinkId {
        self.0 as LinkId
    }
}

/// A watch that has fired.
pub(super) struct Fired {
    pub key: WatchKey,
    /// What is worth trying.
    pub ready: Readiness,
    /// What is no longer watched.
    pub spent: Readiness,
}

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

enum Kind {
    Closed,
    Ring(Box<Ring>),
    Plain(Plain),
}

pub(super) struct Engine {
    kind: Kind,
    watcher: Watcher,
    /// Why io_uring is not used.
    fallback: Option<String>,
    rings_made: u32,
    polls: u32,
    pub fired: Vec<Fired>,
}

impl Engine {
    pub fn new(io_uring: bool, watcher: Watcher) -> Self {
        let fallback = (!io_uring).then(|| SWITCHED_OFF.to_owned());
        Self { kind: Kind::Closed, watcher, fallback, rings_made: 0, polls: 0, fired: Vec::new() }
    }

    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// Sets the engine up, unless that has been done.
    pub fn open(&mut self) -> Result<()> {
        if self.descriptor().is_some() {
            return Ok(());
        }
        let ring = self.fallback.is_none().then(Ring::new).transpose().unwrap_or_else(|error| {
            self.fallback = Some(refusal(&error).0);
            None
        });
        self.rings_made += 1;
        self.kind = match ring {
            Some(ring) => Kind::Ring(Box::new(ring)),
            None => Kind::Plain(Plain::new().map_err(|why| Error::os("create an epoll set", why))?),
        };
        let added = self.descriptor().map(|own| self.watcher.add(own, ENGINE_KEY, Readiness::IN));
        added.unwrap_or(Ok(())).inspect_err(|_| self.close())
    }

    /// Closes a ring that can no longer be used. `true` means that every watch is gone, and the
    /// engine is to be opened again.
    #[inline]
    pub fn close_if_spoilt(&mut self) -> bool {
        let Kind::Ring(ring) = &self.kind else { return false };
        let Some(errno) = ring.spoilt() else { return false };
        self.fallback = match errno {
            Errno::EXIST if self.rings_made < MAX_RINGS => None,
            Errno::EXIST => {
                Some("io_uring serves one thread, and the endpoint keeps moving".into())
            }
            _ => Some(refusal(&errno.into()).0),
        };
        tracing::debug!(%errno, fallback = self.fallback, "the ring is replaced");
        self.close();
        true
    }

    /// Has `wanted` reported once, besides what is `watched`. [`Engine::collect`] must follow
    /// before the socket is closed.
    pub fn watch(
        &mut self,
        socket: BorrowedFd<'_>,
        key: WatchKey,
        watched: Readiness,
        wanted: Readiness,
    ) -> Result<(), Errno> {
        match &mut self.kind {
            Kind::Closed => return Err(Errno::BADF),
            Kind::Ring(ring) => ring.watch(socket, key, wanted - watched, &mut self.fired),
            Kind::Plain(plain) => plain.watch(socket, key, wanted | watched)?,
        }
        Ok(())
    }

    /// Takes a socket out of the epoll set, where even a spent watch costs work for every packet.
    /// `true` if that ended its watches. The ring's leave nothing behind once they fire.
    pub fn forget(&self, socket: BorrowedFd<'_>) -> bool {
        let Kind::Plain(plain) = &self.kind else { return false };
        plain.forget(socket);
        true
    }

    /// Adds to `fired`. Unless it is to be `thorough`, it may leave that to a later call.
    #[inline]
    pub fn collect(&mut self, thorough: bool) {
        match &mut self.kind {
            Kind::Closed => {}
            Kind::Ring(ring) => ring.collect(&mut self.fired),
            Kind::Plain(plain) => {
                self.polls += 1;
                if thorough || self.polls >= POLLS_PER_EPOLL {
                    self.polls = 0;
                    plain.collect(&mut self.fired);
                }
            }
        }
    }

    /// Gives every transfer its outcome, without waiting for any socket.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(&mut self, direction: Direction, transfers: &mut [Transfer]) {
        if let Kind::Ring(ring) = &mut self.kind
            && transfers.len() > 1
        {
            // SAFETY: the caller's promise.
            unsafe { ring.transfer(direction, transfers, &mut self.fired) };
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

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.kind {
            Kind::Closed => None,
            Kind::Ring(ring) => Some(ring.as_fd()),
            Kind::Plain(plain) => Some(plain.as_fd()),
        }
    }

    fn close(&mut self) {
        if let Some(own) = self.descriptor() {
            self.watcher.remove(own);
        }
        self.kind = Kind::Closed;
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
