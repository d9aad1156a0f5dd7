//! The card's completion queues, and the channel on which they wake a sleeper.
//!
//! Each queue pair reserves an entry for every request and credited receive, so that no queue
//! overruns. Not every card can resize a queue, so a larger one is added when the
//! others are fully reserved.

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use super::device::Device;
use super::frame::Immediate;
use super::receive_queue::RECEIVE;
use super::sys::{self, Owned};
use crate::types::{Error, Result, WorkStatus};

const FIRST_ENTRIES: usize = 4095;
const GROWTH: usize = 4;
/// What an entry pins on common cards.
const ENTRY_BYTES: usize = 64;
const BATCH: usize = 16;
/// What [`Queue::poll_lockless`] reads.
const LOCKLESS_FIELDS: u32 =
    sys::IBV_WC_EX_WITH_BYTE_LEN | sys::IBV_WC_EX_WITH_IMM | sys::IBV_WC_EX_WITH_QP_NUM;

/// One entry of a completion queue. Only [`WorkCompletion::check`] gives what the work did.
#[derive(Clone, Copy)]
pub(super) struct WorkCompletion<'a>(&'a sys::ibv_wc);

/// What a receive took in. It means nothing for other work.
#[derive(Clone, Copy)]
pub(super) struct Received {
    pub len: usize,
    pub immediate: Option<Immediate>,
}

impl WorkCompletion<'_> {
    #[inline(always)]
    pub fn id(self) -> u64 {
        self.0.wr_id
    }

    #[inline(always)]
    pub fn queue_pair(self) -> u32 {
        self.0.qp_num
    }

    /// Checks the status. `completion_error` explains a bad one.
    #[inline(always)]
    pub fn check(self) -> Result<Received, WorkStatus> {
        let Self(entry) = self;
        WorkStatus::check(entry.status)?;
        let has_immediate = entry.wc_flags & sys::IBV_WC_WITH_IMM != 0;
        let immediate = Immediate::from_bits(u32::from_be(entry.imm_data));
        Ok(Received { len: entry.byte_len as usize, immediate: has_immediate.then_some(immediate) })
    }
}

struct Queue {
    raw: Owned<sys::ibv_cq>,
    /// Whether it is an `ibv_cq_ex` that only one thread at a time polls.
    is_lockless: bool,
    entries: usize,
    reserved: usize,
}

impl Queue {
    /// As `ibv_poll_cq`.
    #[inline(always)]
    fn poll(&self, batch: &mut [sys::ibv_wc; BATCH]) -> c_int {
        if self.is_lockless {
            return self.poll_lockless(batch);
        }
        // SAFETY: the queue lives, and the batch has room for this many.
        unsafe { sys::ibv_poll_cq(self.raw.as_ptr(), BATCH as c_int, batch.as_mut_ptr()) }
    }

    /// In `ibv_poll_cq`, mlx5 locks even a queue that is marked as single-threaded.
    #[inline(never)]
    fn poll_lockless(&self, batch: &mut [sys::ibv_wc; BATCH]) -> c_int {
        let (queue, mut count) = (self.raw.as_ptr().cast::<sys::ibv_cq_ex>(), 0);
        // SAFETY: the queue lives and was made with these fields. Each is read only between the
        // start and the end of a poll, and only where the status gives it a meaning.
        unsafe {
            let mut code = sys::ibv_start_poll(queue, &mut sys::ibv_poll_cq_attr { comp_mask: 0 });
            while code == 0 {
                let entry = &mut batch[count];
                (entry.wr_id, entry.status) = ((*queue).wr_id, (*queue).status);
                entry.qp_num = sys::ibv_wc_read_qp_num(queue);
                if entry.wr_id & RECEIVE != 0 && WorkStatus::check(entry.status).is_ok() {
                    entry.byte_len = sys::ibv_wc_read_byte_len(queue);
                    entry.wc_flags = sys::ibv_wc_read_wc_flags(queue);
                    entry.imm_data = sys::ibv_wc_read_imm_data(queue);
                }
                count += 1;
                code = if count < BATCH { sys::ibv_next_poll(queue) } else { libc::ENOENT };
            }
            if count > 0 {
                sys::ibv_end_poll(queue);
            }
            if code == libc::ENOENT { count as c_int } else { -1 }
        }
    }
}

/// A queue pair's entries in one of the queues.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    queue: usize,
    entries: usize,
}

/// The queues and their channel. They must outlive the queue pairs that use them.
pub(super) struct Completions {
    /// Declared first, so that they go before their channel.
    queues: Vec<Queue>,
    channel: Owned<sys::ibv_comp_channel>,
    /// The queue that was polled last.
    turn: usize,
    batch: [sys::ibv_wc; BATCH],
    unread: std::ops::Range<usize>,
    device: Arc<Device>,
}

impl Completions {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        // SAFETY: `self` holds the device.
        let channel = unsafe {
            let channel = sys::ibv_create_comp_channel(device.context());
            Owned::new(channel, sys::ibv_destroy_comp_channel)
        };
        let channel = channel.map_err(|why| Error::os("create a completion channel", why))?;
        let (batch, device) = (Default::default(), device.clone());
        Ok(Self { queues: Vec::new(), channel, turn: 0, batch, unread: 0..0, device })
    }

    /// Readable once a queue that was armed has a new entry.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor for as long as it lives.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    pub fn reserve(&mut self, entries: usize) -> Result<(Reservation, *mut sys::ibv_cq)> {
        let free = self.queues.iter().position(|queue| queue.reserved + entries <= queue.entries);
        let index = free.map_or_else(|| self.add_queue(entries), Ok)?;
        self.queues[index].reserved += entries;
        Ok((Reservation { queue: index, entries }, self.queues[index].raw.as_ptr()))
    }

    pub fn cancel(&mut self, reservation: Reservation) {
        self.queues[reservation.queue].reserved -= reservation.entries;
    }

    fn add_queue(&mut self, at_least: usize) -> Result<usize> {
        // One less than a power of two, since cards keep one entry free and then round up.
        let next = self.queues.last().map_or(FIRST_ENTRIES, |last| (last.entries + 1) * GROWTH - 1);
        let entries = next.min(self.device.limits.max_cqe as usize).max(at_least);
        let (context, channel) = (self.device.context(), self.channel.as_ptr());
        let mut init = sys::ibv_cq_init_attr_ex {
            cqe: entries as u32,
            channel,
            wc_flags: LOCKLESS_FIELDS.into(),
            // Only the endpoint's owner polls, so the provider needs no lock.
            comp_mask: sys::IBV_CQ_INIT_ATTR_MASK_FLAGS,
            flags: sys::IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
            ..Default::default()
        };
        // SAFETY: both outlive the queue, and `acknowledge` leaves no event unacknowledged.
        let (raw, is_lockless) = unsafe {
            let lockless = |_| sys::ibv_create_cq_ex(context, &mut init);
            let lockless = self.device.thread_domain().map(lockless).filter(|raw| !raw.is_null());
            let plain = || sys::ibv_create_cq(context, entries as i32, ptr::null_mut(), channel, 0);
            (Owned::new(lockless.unwrap_or_else(plain), sys::ibv_destroy_cq), lockless.is_some())
        };
        let raw = raw.map_err(|why| {
            self.device.refusal("create a completion queue", entries * ENTRY_BYTES, why)
        })?;
        self.queues.push(Queue { raw, is_lockless, entries, reserved: 0 });
        Ok(self.queues.len() - 1)
    }

    /// The oldest completion that has been polled and not yet handled.
    #[inline(always)]
    pub fn front(&self) -> Option<WorkCompletion<'_>> {
        (!self.unread.is_empty()).then(|| WorkCompletion(&self.batch[self.unread.start % BATCH]))
    }

    #[inline(always)]
    pub fn pop_front(&mut self) {
        self.unread.start += 1;
    }

    /// The first bad status of this queue pair that has been polled and not yet handled.
    pub fn unread_error_of(&self, queue_pair: u32) -> Option<WorkStatus> {
        let unread = self.batch[self.unread.clone()].iter().map(WorkCompletion);
        unread.filter(|it| it.queue_pair() == queue_pair).find_map(|it| it.check().err())
    }

    /// Polls the queues in turn, unless a completion is unread. Says whether one is now.
    #[inline(always)]
    pub fn poll(&mut self) -> io::Result<bool> {
        let mut left = self.queues.len();
        while self.unread.is_empty() {
            if left == 0 {
                return Ok(false);
            }
            left -= 1;
            self.turn = self.turn.checked_sub(1).unwrap_or(self.queues.len() - 1);
            let count = self.queues[self.turn].poll(&mut self.batch);
            self.unread =
                0..count.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EIO))?;
        }
        Ok(true)
    }

    /// Asks for a wakeup at the next new entry. `false` if there are entries already.
    pub fn arm(&mut self) -> io::Result<bool> {
        for queue in &self.queues {
            // SAFETY: the queue lives.
            sys::checked(unsafe { sys::ibv_req_notify_cq(queue.raw.as_ptr(), 0) })?;
        }
        Ok(!self.poll()?)
    }

    /// Empties the descriptor, which must not block.
    pub fn acknowledge(&mut self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel lives, and names only queues that live.
        unsafe {
            while sys::ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
        }
    }
}
