//! What io_uring adds: transfers on many sockets in one system call, and a bell in shared memory
//! that says without one whether any idle socket has become ready.
//!
//! Only bells stay pending. A transfer never waits and has ended when the call returns, so the
//! kernel never holds on to a buffer or to a stream's bytes.
//!
//! The kernel must not interrupt the caller's own system calls, and two rules see to that:
//!
//! - Task work is deferred, or every socket that became ready would interrupt the thread. So a ring
//!   serves only the thread that made it. Nothing can sleep on its descriptor either, which the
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

/// With twice as many completions this makes two pages, which count against the memlock limit.
const ENTRIES: usize = 64;
/// Set in the user data of a bell. A transfer's user data is its index in the batch.
const BELL: u64 = 1 << 63;
/// The user data of a request that removes a bell. No bell has it.
const REMOVAL: u64 = u64::MAX;

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

/// Names one engine's poll request, in the ring of each thread that has called the engine.
#[derive(Default)]
pub(super) struct Bell(Arc<()>);

impl Bell {
    /// Whether the bell is set in this thread's ring, and has not rung.
    #[inline]
    pub fn is_silent(&self) -> bool {
        let is_silent = |ring: &mut Ring| ring.bells.contains_key(&self.key()) && !ring.has_news();
        RING.try_with(|ring| ring.borrow_mut().as_mut().is_some_and(is_silent)) == Ok(true)
    }

    /// No other bell has this key while a ring holds a `Weak` of this one.
    #[inline]
    fn key(&self) -> u64 {
        BELL | Arc::as_ptr(&self.0).addr() as u64
    }
}

pub(super) struct Ring {
    ring: ManuallyDrop<IoUring>,
    /// A forked child inherits the ring's memory, still shared with its parent.
    maker: Pid,
    /// The bells whose requests have yet to complete, by key.
    bells: FxHashMap<u64, Weak<()>>,
    /// Why the kernel no longer lets this thread use the ring.
    spoilt: Option<Errno>,
}

impl Ring {
    /// Lends this thread's ring, which is made if need be. An error says why the ring cannot be
    /// used from now on. `work` may have run all the same.
    pub fn with(work: impl FnOnce(&mut Self)) -> Result<(), Errno> {
        let lend = |slot: &RefCell<Option<Self>>| {
            let mut slot = slot.borrow_mut();
            let ring = match &mut *slot {
                Some(ring) if ring.maker == getpid() => ring,
                other => other.insert(Self::new()?),
            };
            if ring.spoilt.is_none() {
                work(ring);
            }
            ring.spoilt.map_or(Ok(()), Err)
        };
        // A thread that is exiting has dropped its ring.
        RING.try_with(lend).unwrap_or(Err(Errno::SRCH))
    }

    /// Whether this thread can use a ring. A filter may allow making one and refuse using it.
    pub fn probe() -> Result<(), Errno> {
        Self::with(|ring| ring.enter(0, &mut []))
    }

    /// Has this thread's ring, if it has one, let go of the engines that are gone.
    pub fn tidy() {
        let is_ours = |ring: &Self| ring.maker == getpid();
        if RING.try_with(|ring| ring.borrow().as_ref().is_some_and(is_ours)) == Ok(true) {
            // A ring that fails here tells its next user.
            let _ = Self::with(Self::remove_unused_bells);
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
        Ok(Self { ring, maker: getpid(), bells: FxHashMap::default(), spoilt: None })
    }

    /// Sets `bell` to ring once `source` is readable.
    pub fn listen(&mut self, bell: &Bell, source: BorrowedFd<'_>) {
        if self.has_news() {
            self.enter(0, &mut []);
        }
        if !self.bells.contains_key(&bell.key()) {
            // An engine that was dropped in another thread could not remove its bell here. Looking
            // only when the table is full bounds such bells at a constant cost for each new one.
            if self.bells.len() == self.bells.capacity() {
                self.remove_unused_bells();
                self.bells.reserve(self.bells.len() + 2);
            }
            let poll = opcode::PollAdd::new(Fd(source.as_raw_fd()), libc::POLLIN as u32).build();
            self.bells.insert(bell.key(), Arc::downgrade(&bell.0));
            self.submit(&poll.user_data(bell.key()));
        }
    }

    /// Removes the bells of engines that are gone. Each keeps its source open in the kernel.
    fn remove_unused_bells(&mut self) {
        let unused = self.bells.iter().filter(|(_, owner)| owner.strong_count() == 0);
        for key in Vec::from_iter(unused.map(|(&key, _)| key)) {
            self.submit(&opcode::PollRemove::new(key).build().user_data(REMOVAL));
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

    /// Whether any bell has rung since the last [`Ring::enter`].
    #[inline]
    fn has_news(&mut self) -> bool {
        let submissions = self.ring.submission();
        let is_deferred = submissions.taskrun() || submissions.cq_overflow();
        drop(submissions);
        is_deferred || !self.ring.completion().is_empty()
    }

    /// Submits a request about a bell.
    fn submit(&mut self, entry: &io_uring::squeue::Entry) {
        // SAFETY: such a request refers to no memory.
        if self.spoilt.is_none() && unsafe { self.ring.submission().push(entry) }.is_err() {
            self.spoilt = Some(Errno::BUSY);
        }
        self.enter(0, &mut []);
    }

    /// Submits what is queued, and takes in all completions.
    fn enter(&mut self, awaited: u32, batch: &mut [Transfer]) {
        if self.spoilt.is_some() {
            return;
        }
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
                REMOVAL => {}
                key @ BELL.. => drop(self.bells.remove(&key)),
                index => batch[index as usize].outcome = Some(outcome),
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // A forked child may have closed the descriptor, and opened another under its number.
        if self.maker == getpid() {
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
    fn bells_share_a_ring_and_go_with_their_owners() {
        let pipes = [(); 2].map(|()| std::io::pipe().unwrap());
        let bells = [(); 2].map(|()| Bell::default());
        let listen = |at: usize| Ring::with(|ring| ring.listen(&bells[at], pipes[at].0.as_fd()));
        (0..2).try_for_each(listen).unwrap();
        assert!(bells.iter().all(Bell::is_silent));

        rustix::io::write(&pipes[0].1, &[0]).unwrap();
        // The other bell's owner takes the completion in.
        listen(1).unwrap();
        assert_eq!(bells.each_ref().map(Bell::is_silent), [false, true]);

        drop(bells);
        Ring::tidy();
        Ring::with(|ring| assert!(ring.bells.is_empty())).unwrap();
    }
}
