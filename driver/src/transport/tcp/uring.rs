//! What io_uring adds: transfers on many sockets in one system call, and a doorbell that shows
//! without any system call whether an idle socket has become ready.
//!
//! Only doorbells stay pending. A transfer never waits and has ended when the call returns, so the
//! kernel never keeps a buffer or the bytes of a stream.
//!
//! Two rules keep the kernel from interrupting the caller's own system calls:
//!
//! - Task work is deferred, or every socket that became ready would interrupt the thread. So a ring
//!   serves only the thread that made it. Nothing may sleep on its descriptor either, which the
//!   kernel may wake only after an RCU grace period.
//! - A ring lives as long as its thread, and serves all endpoints that the thread calls. Some
//!   milliseconds after a ring is closed, the kernel's `io_ring_exit_work` interrupts every thread
//!   that has made or used it, and no call lets a thread detach itself first.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Weak};

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, opcode};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::engine::{Direction, Transfer};
use super::socket::{SEND_FLAGS, errno_of};

/// With twice as many completions, a ring takes two pages, which count against the memlock limit.
const ENTRIES: usize = 64;
/// Set in the user data of a doorbell. A transfer's user data is its index in the batch.
const DOORBELL: u64 = 1 << 63;
/// The user data of a request that removes a doorbell. No doorbell has this key.
const REMOVAL: u64 = u64::MAX;

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

/// Names one engine's poll request, in the ring of each thread that has called the engine.
#[derive(Default)]
pub(super) struct Doorbell(Arc<()>);

impl Doorbell {
    /// Whether the doorbell is set in this thread's ring, and has not rung.
    #[inline]
    pub fn is_silent(&self) -> bool {
        let is_silent =
            |ring: &mut Ring| ring.doorbells.contains_key(&self.key()) && !ring.has_completions();
        RING.try_with(|ring| ring.borrow_mut().as_mut().is_some_and(is_silent)) == Ok(true)
    }

    /// No other doorbell has this key while a ring holds a `Weak` of this one.
    #[inline]
    fn key(&self) -> u64 {
        DOORBELL | Arc::as_ptr(&self.0).addr() as u64
    }
}

pub(super) struct Ring {
    ring: ManuallyDrop<IoUring>,
    /// The process that made the ring. A forked child shares the ring's memory, and must not use
    /// it.
    creator: Pid,
    /// The doorbells whose requests have yet to complete, by key.
    doorbells: FxHashMap<u64, Weak<()>>,
    /// Why the kernel no longer lets this thread use the ring.
    error: Option<Errno>,
}

impl Ring {
    /// Runs `work` on this thread's ring, which is made if need be. An error says why the ring
    /// cannot be used from now on. `work` may have run all the same.
    pub fn with(work: impl FnOnce(&mut Self)) -> Result<(), Errno> {
        let lend = |slot: &RefCell<Option<Self>>| {
            let mut slot = slot.borrow_mut();
            let ring = match &mut *slot {
                Some(ring) if ring.creator == getpid() => ring,
                other => other.insert(Self::new()?),
            };
            if ring.error.is_none() {
                work(ring);
            }
            ring.error.map_or(Ok(()), Err)
        };
        // A thread that is exiting has dropped its ring.
        RING.try_with(lend).unwrap_or(Err(Errno::SRCH))
    }

    /// Whether this thread can use a ring. A filter may allow making one and refuse using it.
    pub fn probe() -> Result<(), Errno> {
        Self::with(|ring| ring.enter(0, &mut []))
    }

    /// Removes the doorbells of dropped engines from this thread's ring, if the thread has a ring.
    pub fn release_unused() {
        let is_ours = |ring: &Self| ring.creator == getpid();
        if RING.try_with(|ring| ring.borrow().as_ref().is_some_and(is_ours)) == Ok(true) {
            // If the ring fails here, its next user gets the error.
            let _ = Self::with(Self::remove_unused_doorbells);
        }
    }

    fn new() -> Result<Self, Errno> {
        let ring = IoUring::builder()
            .setup_submit_all()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(ENTRIES as u32);
        let ring = ManuallyDrop::new(ring.map_err(|error| errno_of(&error))?);
        Ok(Self { ring, creator: getpid(), doorbells: FxHashMap::default(), error: None })
    }

    /// Sets `doorbell` to ring once `source` is readable.
    pub fn listen(&mut self, doorbell: &Doorbell, source: BorrowedFd<'_>) {
        if self.has_completions() {
            self.enter(0, &mut []);
        }
        if !self.doorbells.contains_key(&doorbell.key()) {
            // An engine that was dropped in another thread could not remove its doorbell here.
            // Sweeping only when the table is full costs a constant time for each doorbell.
            if self.doorbells.len() == self.doorbells.capacity() {
                self.remove_unused_doorbells();
                self.doorbells.reserve(self.doorbells.len() + 2);
            }
            let poll = opcode::PollAdd::new(Fd(source.as_raw_fd()), libc::POLLIN as u32).build();
            self.doorbells.insert(doorbell.key(), Arc::downgrade(&doorbell.0));
            self.submit(&poll.user_data(doorbell.key()));
        }
    }

    /// Removes the doorbells of dropped engines. Each keeps its source open in the kernel.
    fn remove_unused_doorbells(&mut self) {
        let unused = self.doorbells.iter().filter(|(_, owner)| owner.strong_count() == 0);
        for key in Vec::from_iter(unused.map(|(&key, _)| key)) {
            self.submit(&opcode::PollRemove::new(key).build().user_data(REMOVAL));
        }
    }

    /// Gives each transfer its outcome, except those that a failed ring never began.
    ///
    /// # Safety
    /// Every transfer names an open socket, and memory that is valid for `direction`.
    pub unsafe fn transfer(&mut self, direction: Direction, mut rest: &mut [Transfer]) {
        while self.error.is_none() && !rest.is_empty() {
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
            while self.error.is_none() && batch.iter().any(|each| each.outcome.is_none()) {
                self.enter(1, batch);
            }
            if let Some(errno) = self.error {
                // These transfers ran when they were submitted. Repeating them would corrupt the
                // stream.
                let begun = count.saturating_sub(self.ring.submission().len());
                for transfer in &mut batch[..begun] {
                    transfer.outcome.get_or_insert(Err(errno));
                }
            }
        }
    }

    /// Whether any doorbell has rung since the last [`Ring::enter`].
    #[inline]
    fn has_completions(&mut self) -> bool {
        let submissions = self.ring.submission();
        let is_deferred = submissions.taskrun() || submissions.cq_overflow();
        drop(submissions);
        is_deferred || !self.ring.completion().is_empty()
    }

    /// Submits a request that sets or removes a doorbell.
    fn submit(&mut self, entry: &io_uring::squeue::Entry) {
        // SAFETY: such a request refers to no memory.
        if self.error.is_none() && unsafe { self.ring.submission().push(entry) }.is_err() {
            self.error = Some(Errno::BUSY);
        }
        self.enter(0, &mut []);
    }

    /// Submits what is queued, and handles all completions.
    fn enter(&mut self, awaited: u32, batch: &mut [Transfer]) {
        if self.error.is_some() {
            return;
        }
        let queued = self.ring.submission().len() as u32;
        let flags = EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and whoever queued a request vouches for it.
        let entered =
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, awaited, flags, None) };
        match entered.map_err(|error| errno_of(&error)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => self.error = Some(errno),
        }
        for completion in self.ring.completion() {
            let result = completion.result();
            let outcome = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            match completion.user_data() {
                REMOVAL => {}
                key @ DOORBELL.. => drop(self.doorbells.remove(&key)),
                index => batch[index as usize].outcome = Some(outcome),
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // A forked child may have closed the descriptor, and opened another under its number.
        if self.creator == getpid() {
            // SAFETY: the ring is not used again.
            unsafe { ManuallyDrop::drop(&mut self.ring) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    #[ignore = "needs io_uring"]
    fn doorbells_share_a_ring_and_go_with_their_owners() {
        let pipes = [(); 2].map(|()| std::io::pipe().unwrap());
        let doorbells = [(); 2].map(|()| Doorbell::default());
        let listen =
            |at: usize| Ring::with(|ring| ring.listen(&doorbells[at], pipes[at].0.as_fd()));
        (0..2).try_for_each(listen).unwrap();
        assert!(doorbells.iter().all(Doorbell::is_silent));

        rustix::io::write(&pipes[0].1, &[0]).unwrap();
        // The owner of the other doorbell handles the completion.
        listen(1).unwrap();
        assert_eq!(doorbells.each_ref().map(Doorbell::is_silent), [false, true]);

        drop(doorbells);
        Ring::release_unused();
        Ring::with(|ring| assert!(ring.doorbells.is_empty())).unwrap();
    }
}
