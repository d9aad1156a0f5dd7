//! Copies straight between this process and a neighbour, by cross-memory attach.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::queue::queue_pair::Neighbour;
use crate::ring::copy_policy::CopyPolicy;

/// How long a check of the pidfd is trusted. The kernel copies by pid, so there is always a gap
/// between check and copy, and a preemption can make that gap far longer than this.
const LIVENESS_PERIOD: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Pull,
    Push,
}

/// A neighbour whose memory this process may read and write.
pub(super) struct CrossMemory {
    pid: libc::pid_t,
    pidfd: Arc<OwnedFd>,
    seen_alive: Cell<Option<Instant>>,
    ns_per_kib: OnceCell<Option<u64>>,
}

pub(super) fn has_exited(pidfd: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Times a read of this process's own memory, for which the kernel does the same work.
#[cold]
fn time_the_kernel() -> Option<u64> {
    const BYTES: usize = 64 << 10;
    let mut memory = bytemuck::try_zeroed_vec::<u8>(2 * BYTES).ok()?;
    memory.fill(1);
    let (from, to) = memory.split_at_mut(BYTES);
    let [from, to] =
        [from, to].map(|half| libc::iovec { iov_base: half.as_mut_ptr().cast(), iov_len: BYTES });
    let (pid, mut is_whole) = (std::process::id() as libc::pid_t, true);
    // SAFETY: the two are halves of the vector.
    let read = || unsafe { libc::process_vm_readv(pid, &to, 1, &from, 1, 0) };
    let best = (0..4)
        .map(|_| CopyPolicy::time_per_kib(BYTES, || is_whole &= read() == BYTES as isize))
        .min();
    best.filter(|_| is_whole)
}

impl CrossMemory {
    /// The lowest cost of a KiB. On some processors it equals a plain copy, and on others it is
    /// several times higher.
    pub fn ns_per_kib(&self) -> Option<u64> {
        *self.ns_per_kib.get_or_init(time_the_kernel)
    }

    /// Checks that copies work, by reading the neighbour's cookie. An error says why they do not.
    pub fn probe(near: &Neighbour, cookie_address: u64, cookie: u64) -> Result<Self, String> {
        let pid = near.pid.ok_or("the peer is in another pid namespace")?.as_raw_nonzero().get();
        let pidfd = near.pidfd.clone().ok_or("pidfd_open is refused")?;
        let cross = Self { pid, pidfd, seen_alive: Cell::new(None), ns_per_kib: OnceCell::new() };
        let mut seen = 0u64;
        // SAFETY: `seen` has 8 bytes.
        unsafe { cross.copy(Direction::Pull, (&raw mut seen).cast(), cookie_address, 8) }
            .map_err(|why| format!("process_vm_readv: {why}"))?;
        if seen != cookie {
            return Err("the peer's pid names another process here".into());
        }
        // Never write the cookie, which may be freed at any moment. Reads and writes need the same
        // permission, so an empty write is enough to show whether a filter forbids writes.
        // SAFETY: with no vectors, no memory is touched.
        if unsafe { libc::process_vm_writev(pid, ptr::null(), 0, ptr::null(), 0, 0) } < 0 {
            return Err(format!("process_vm_writev: {}", io::Error::last_os_error()));
        }
        Ok(cross)
    }

    /// `ESRCH` means that the neighbour has died.
    ///
    /// # Safety
    /// `len` bytes at `local` may be written (to pull) or read (to push), and the neighbour has
    /// granted as much at `remote`.
    pub unsafe fn copy(
        &self,
        direction: Direction,
        local: *mut u8,
        remote: u64,
        len: usize,
    ) -> io::Result<()> {
        // A dead neighbour's pid may have been reused while this endpoint was not being called.
        let now = Instant::now();
        if self.seen_alive.get().is_none_or(|then| now - then > LIVENESS_PERIOD) {
            if has_exited(&self.pidfd) {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            self.seen_alive.set(Some(now));
        }
        let call = match direction {
            Direction::Pull => libc::process_vm_readv,
            Direction::Push => libc::process_vm_writev,
        };
        let mut done = 0;
        while done < len {
            let iov_len = len - done;
            let here = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len };
            let there =
                libc::iovec { iov_base: (remote as usize).wrapping_add(done) as _, iov_len };
            // SAFETY: the caller's promise; the kernel checks the remote range.
            match unsafe { call(self.pid, &here, 1, &there, 1, 0) } {
                ..=0 => return Err(io::Error::last_os_error()),
                copied => done += copied as usize,
            }
        }
        Ok(())
    }
}
