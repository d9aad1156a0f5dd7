//! The io_uring engine: it watches idle sockets at no cost per poll, and reads or writes many
//! sockets in one system call.
//!
//! Only watches stay pending. A transfer never waits and has ended when the call returns, so the
//! kernel never holds on to a buffer or to a stream's bytes, and a ring can be dropped at any time.
//!
//! Task work is deferred, or the kernel would interrupt the submitting thread's own system calls
//! whenever a socket became ready, even after the endpoint had left that thread. Such a ring
//! serves only the thread that made it: any other finds it spoilt.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use rustix::io::Errno;

use super::engine::{Direction, Fired, Transfer, WatchKey};
use super::socket::{SEND_FLAGS, errno_of};
use crate::os::poller::Readiness;

/// These make three pages, which count against the memlock limit.
const SUBMISSIONS: u32 = 64;
const COMPLETIONS: u32 = 256;

/// The low bits of a request's user data. The rest is a watch's key or a transfer's index.
const TAG_BITS: u32 = 2;
const TAG_TRANSFER: u64 = 0;
const TAG_READABLE: u64 = 1;
const TAG_WRITABLE: u64 = 2;

pub(super) struct Ring {
    ring: IoUring,
    /// Why the kernel no longer lets this thread use the ring.
    spoilt: Option<Errno>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(COMPLETIONS)
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(SUBMISSIONS)?;
        let mut ring = Self { ring, spoilt: None };
        // A filter may allow making a ring and refuse using it.
        ring.enter(0);
        ring.spoilt.map_or(Ok(ring), |errno| Err(errno.into()))
    }

    pub fn spoilt(&self) -> Option<Errno> {
        self.spoilt
    }

    /// Queues one-shot watches. The socket must stay open until the next [`Ring::collect`].
    pub fn watch(
        &mut self,
        socket: BorrowedFd<'_>,
        key: WatchKey,
        interest: Readiness,
        fired: &mut Vec<Fired>,
    ) {
        for (flag, tag) in [(Readiness::IN, TAG_READABLE), (Readiness::OUT, TAG_WRITABLE)] {
            if interest.contains(flag) {
                let poll = opcode::PollAdd::new(Fd(socket.as_raw_fd()), flag.bits()).build();
                // SAFETY: a poll refers to no memory.
                unsafe { self.push(&poll.user_data(key.0 << TAG_BITS | tag), &mut [], fired) };
            }
        }
    }

    /// Submits what is queued and collects the watches that have fired. With neither, it makes no
    /// system call.
    #[inline]
    pub fn collect(&mut self, fired: &mut Vec<Fired>) {
        while self.spoilt.is_none() && self.has_work() {
            self.enter(0);
            self.reap(&mut [], fired);
        }
    }

    /// Gives each transfer its outcome, except those that a spoilt ring never began.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(
        &mut self,
        direction: Direction,
        transfers: &mut [Transfer],
        fired: &mut Vec<Fired>,
    ) {
        for batch in transfers.chunks_mut(SUBMISSIONS as usize) {
            self.collect(fired);
            if self.spoilt.is_some() {
                return;
            }
            for index in 0..batch.len() {
                let Transfer { socket, bytes, .. } = batch[index];
                let (socket, start, len) = (Fd(socket), bytes.cast::<u8>(), bytes.len() as u32);
                let entry = match direction {
                    Direction::In => {
                        opcode::Recv::new(socket, start, len).flags(libc::MSG_DONTWAIT).build()
                    }
                    Direction::Out => opcode::Send::new(socket, start, len)
                        .flags(SEND_FLAGS.bits() as i32)
                        .build(),
                };
                let entry = entry.user_data((index as u64) << TAG_BITS | TAG_TRANSFER);
                // SAFETY: the caller's promise, and the loop below waits for the request's end.
                unsafe { self.push(&entry, batch, fired) };
            }
            while self.spoilt.is_none() && batch.iter().any(|each| each.outcome.is_none()) {
                self.enter(1);
                self.reap(batch, fired);
            }
            if let Some(errno) = self.spoilt {
                // These ran during their submission, so repeating them would garble the stream.
                let begun = batch.len() - self.ring.submission().len();
                for transfer in &mut batch[..begun] {
                    transfer.outcome.get_or_insert(Err(errno));
                }
            }
        }
    }

    #[inline]
    fn has_work(&mut self) -> bool {
        let (_, submissions, completions) = self.ring.split();
        submissions.taskrun()
            || submissions.cq_overflow()
            || !submissions.is_empty()
            || !completions.is_empty()
    }

    /// # Safety
    /// The memory that `entry` names stays valid until its completion.
    unsafe fn push(
        &mut self,
        entry: &squeue::Entry,
        batch: &mut [Transfer],
        fired: &mut Vec<Fired>,
    ) {
        // SAFETY: the caller's promise.
        while self.spoilt.is_none() && unsafe { self.ring.submission().push(entry) }.is_err() {
            self.enter(0);
            self.reap(batch, fired);
        }
    }

    fn enter(&mut self, awaited: u32) {
        let queued = self.ring.submission().len() as u32;
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and `push` vouches for what is queued.
        let entered =
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, awaited, flags, None) };
        match entered.map_err(|error| errno_of(&error)) {
            Ok(_) | Err(Errno::INTR | Errno::BUSY) => {}
            Err(errno) => self.spoilt = Some(errno),
        }
    }

    fn reap(&mut self, batch: &mut [Transfer], fired: &mut Vec<Fired>) {
        for completion in self.ring.completion() {
            let (name, result) = (completion.user_data() >> TAG_BITS, completion.result());
            let outcome = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            let ready = match completion.user_data() & ((1 << TAG_BITS) - 1) {
                TAG_READABLE => Readiness::IN,
                TAG_WRITABLE => Readiness::OUT,
                _ => {
                    batch[name as usize].outcome = Some(outcome);
                    continue;
                }
            };
            // A watch is cancelled when its thread exits. Trying the socket leads to a new one.
            if let Err(errno) = outcome
                && errno != Errno::CANCELED
            {
                self.spoilt = Some(errno);
            }
            fired.push(Fired { key: WatchKey(name), ready, spent: ready });
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring owns the descriptor.
        unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) }
    }
}
