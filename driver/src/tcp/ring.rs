//! What io_uring adds: transfers on many sockets in one system call, and a bell in shared memory
//! that says without one whether any idle socket has become ready.
//!
//! Only the bell stays pending. A transfer never waits and has ended when the call returns, so the
//! kernel never holds on to a buffer or to a stream's bytes, and a ring can be dropped at any time.
//!
//! Task work is deferred, or the kernel would interrupt the submitting thread's own system calls
//! whenever a socket became ready, even after the endpoint had left that thread. That has two
//! costs. The ring serves only the thread that made it: any other finds it spoilt. And nothing can
//! sleep on its descriptor, which the kernel may wake only after an RCU grace period.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, opcode};
use rustix::io::Errno;

use super::engine::{Direction, Transfer};
use super::socket::{SEND_FLAGS, errno_of};

/// With twice as many completions this makes two pages, which count against the memlock limit.
const ENTRIES: usize = 64;
/// The bell's user data. A transfer's is its index in the batch.
const BELL: u64 = u64::MAX;

pub(super) struct Ring {
    ring: IoUring,
    /// Whether the bell's request has yet to complete.
    listening: bool,
    /// Why the kernel no longer lets this thread use the ring.
    spoilt: Option<Errno>,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(ENTRIES as u32)?;
        let mut ring = Self { ring, listening: false, spoilt: None };
        // A filter may allow making a ring and refuse using it.
        ring.enter(0, &mut []);
        ring.spoilt.map_or(Ok(ring), |errno| Err(errno.into()))
    }

    pub fn spoilt(&self) -> Option<Errno> {
        self.spoilt
    }

    /// Whether the bell is set and has not rung.
    #[inline]
    pub fn is_silent(&mut self) -> bool {
        self.listening && !self.ring.submission().taskrun() && self.ring.completion().is_empty()
    }

    /// Sets the bell to ring once `source` is readable.
    pub fn listen(&mut self, source: BorrowedFd<'_>) {
        if self.listening {
            self.enter(0, &mut []);
        }
        if !self.listening && self.spoilt.is_none() {
            let poll = opcode::PollAdd::new(Fd(source.as_raw_fd()), libc::POLLIN as u32).build();
            // SAFETY: a poll refers to no memory.
            self.listening = unsafe { self.ring.submission().push(&poll.user_data(BELL)) }.is_ok();
            self.enter(0, &mut []);
        }
    }

    /// Gives each transfer its outcome, except those that a spoilt ring never began.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(&mut self, direction: Direction, mut rest: &mut [Transfer]) {
        while self.spoilt.is_none() && !rest.is_empty() {
            let mut submissions = self.ring.submission();
            let entries = rest.iter().zip(0..).map(|(transfer, index)| {
                let (socket, bytes) = (Fd(transfer.socket), transfer.bytes);
                let (start, len) = (bytes.cast::<u8>(), bytes.len() as u32);
                let entry = match direction {
                    Direction::In => {
                        opcode::Recv::new(socket, start, len).flags(libc::MSG_DONTWAIT).build()
                    }
                    Direction::Out => opcode::Send::new(socket, start, len)
                        .flags(SEND_FLAGS.bits() as i32)
                        .build(),
                };
                entry.user_data(index)
            });
            // SAFETY: the caller's promise, and the loop below waits for each request's end.
            let count =
                entries.take_while(|entry| unsafe { submissions.push(entry) }.is_ok()).count();
            drop(submissions);
            let batch;
            (batch, rest) = rest.split_at_mut(count);
            while self.spoilt.is_none() && batch.iter().any(|each| each.outcome.is_none()) {
                self.enter(1, batch);
            }
            if let Some(errno) = self.spoilt {
                // These ran during their submission, so repeating them would garble the stream.
                let begun = count.saturating_sub(self.ring.submission().len());
                for transfer in &mut batch[..begun] {
                    transfer.outcome.get_or_insert(Err(errno));
                }
            }
        }
    }

    /// Submits what is queued, and takes in all completions.
    fn enter(&mut self, awaited: u32, batch: &mut [Transfer]) {
        let queued = self.ring.submission().len() as u32;
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and whoever queued a request vouches for it.
        let entered =
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, awaited, flags, None) };
        match entered.map_err(|error| errno_of(&error)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => self.spoilt = Some(errno),
        }
        for completion in self.ring.completion() {
            let result = completion.result();
            let outcome = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            match completion.user_data() {
                BELL => self.listening = false,
                index => batch[index as usize].outcome = Some(outcome),
            }
        }
    }
}
