//! A pump that the caller's event loop drives, and that any thread may close.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use tautline::{Pump, Turn};
use tautline_ffi_common::lock;

use crate::error::{Error, Result};
use crate::result::{TAUTLINE_ERROR_CLOSED, TAUTLINE_ERROR_LOCAL};

/// The longest sleep of a thread that closes. The event loop may consume that thread's wakeup and
/// then stop calling [`ManualPump::turn`].
const POLL_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub struct ManualPump {
    pump: Mutex<Option<Pump>>,
    /// Watches `_busy`, the pump's own descriptor, and `closed`. The first is no longer readable
    /// once another thread has closed the endpoint, so the event loop needs the second to wake up.
    epoll: OwnedFd,
    _busy: OwnedFd,
    closed: OwnedFd,
}

fn local(why: impl std::fmt::Display) -> Error {
    Error::new(TAUTLINE_ERROR_LOCAL, format!("cannot make a descriptor: {why}"))
}

impl ManualPump {
    pub fn new(pump: Pump) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(local)?;
        let (busy, closed) =
            (pump.descriptor()?, eventfd(0, EventfdFlags::CLOEXEC).map_err(local)?);
        for source in [&busy, &closed] {
            epoll::add(&epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
                .map_err(local)?;
        }
        Ok(Self { pump: Mutex::new(Some(pump)), epoll, _busy: busy, closed })
    }

    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.epoll.try_clone().map_err(local)
    }

    /// Makes progress, and returns whether the caller may sleep.
    pub fn turn(&self) -> Result<bool> {
        match lock(&self.pump).as_mut().map_or(Turn::Closed, Pump::turn) {
            Turn::Closed => Err(Error::new(TAUTLINE_ERROR_CLOSED, "the endpoint has closed")),
            turn => Ok(turn == Turn::Idle),
        }
    }

    /// Makes progress until a close that has been submitted is over. It sleeps without the lock, so
    /// that it does not block the caller's event loop.
    pub fn close(&self) {
        while let Ok(is_idle) = self.turn() {
            if is_idle {
                // Any error, such as a signal, merely ends the sleep.
                _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&POLL_PERIOD));
            }
        }
        *lock(&self.pump) = None;
        // This can fail only if the counter is near 2^64.
        _ = rustix::io::write(&self.closed, &1u64.to_ne_bytes());
    }
}
