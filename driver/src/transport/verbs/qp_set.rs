//! An endpoint's queue pairs, and the queues that they share.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use slab::Slab;

use super::completion_queue::{Completions, Reservation};
use super::credit_limit::CreditLimit;
use super::port::Port;
use super::qp_info::QpInfo;
use super::queue_pair::QueuePair;
use super::raw_qp::RawQp;
use super::receive_queue::ReceiveQueue;
use super::registration::Pinned;
use super::send_queue::SendQueue;
use super::teardown::{LAST_RECEIVE_TIMEOUT, Step, Teardown};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Error, Failure, Peer, Result};

pub(super) struct Member {
    pub qp: QueuePair,
    pub teardown: Teardown,
    reservation: Reservation,
}

pub(super) struct QpSet {
    /// Declared first, so that the queue pairs go before the queues that they use.
    pub members: Slab<Member>,
    by_queue_pair: FxHashMap<u32, QueuePairId>,
    /// The last entry that was found there. Completions of one queue pair come in runs.
    pub last_found: Option<(u32, QueuePairId)>,
    /// Made for the first queue pair.
    pub receive_queue: Option<ReceiveQueue>,
    pub completions: Completions,
    ending: Vec<QueuePairId>,
    /// Ending queue pairs whose drain marker will not complete.
    pub given_up: Vec<QueuePairId>,
    /// Ticks while any queue pair is ending.
    pub timer: OwnedFd,
}

impl QpSet {
    pub fn new(port: &Port) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            members: Slab::new(),
            by_queue_pair: FxHashMap::default(),
            last_found: None,
            receive_queue: None,
            completions: Completions::new(&port.device)?,
            ending: Vec::new(),
            given_up: Vec::new(),
            timer: time::timerfd_create(TimerfdClockId::Monotonic, flags)
                .map_err(|why| Error::os("create a timer", why))?,
        })
    }

    #[inline]
    pub fn member(&mut self, id: QueuePairId) -> &mut Member {
        &mut self.members[id as usize]
    }

    /// The queue pair to which the card has given this number.
    #[inline(always)]
    pub fn find(&mut self, queue_pair: u32) -> Option<QueuePairId> {
        match self.last_found {
            Some((last, id)) if last == queue_pair => Some(id),
            _ => self.look_up(queue_pair),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, queue_pair: u32) -> Option<QueuePairId> {
        let id = *self.by_queue_pair.get(&queue_pair)?;
        self.last_found = Some((queue_pair, id));
        Some(id)
    }

    /// Makes an unconnected queue pair, with at most the `wanted` credits.
    pub fn add(
        &mut self,
        peer: Peer,
        port: &Port,
        depth: u32,
        wanted: CreditLimit,
    ) -> Result<QueuePairId> {
        let credit_limit = wanted.min(CreditLimit::after(self.members.len() - self.ending.len()));
        let bounce = Pinned::new(&port.device, credit_limit.bounce_bytes())?;
        let receive_queue = match &mut self.receive_queue {
            Some(receive_queue) => receive_queue,
            none => none.insert(ReceiveQueue::new(&port.device)?),
        };
        let slots = credit_limit.slots();
        let (reservation, queue) =
            self.completions.reserve(depth as usize + receive_queue.max_completions(slots))?;
        // SAFETY: both queues are on this device, and `members` is dropped before them. `remove`
        // cancels the slots before it destroys the queue pair.
        let pair = unsafe {
            RawQp::for_link(port, depth, queue, receive_queue.queue())
                .and_then(|pair| receive_queue.reserve(pair.as_ptr(), slots).map(|()| pair))
        };
        let pair = pair.inspect_err(|_| self.completions.cancel(reservation))?;
        let own = QpInfo::new(port, pair.number, credit_limit);
        let qp = QueuePair::new(peer, SendQueue::new(pair, depth, bounce), own);
        let id = self.members.insert(Member { qp, teardown: Teardown::default(), reservation })
            as QueuePairId;
        self.by_queue_pair.insert(own.queue_pair, id);
        Ok(id)
    }

    /// Halts a queue pair. Its first failure goes to the endpoint's completion queue.
    #[cold]
    pub fn fail(&mut self, id: QueuePairId, failure: Failure, cq: &mut CompletionQueue) {
        self.halt(id);
        let Member { qp, teardown, .. } = self.member(id);
        if teardown.fail(&failure) {
            cq.push_back(Entry::Broken(qp.peer, failure));
        }
    }

    /// Posts neither requests nor receives to a queue pair from here on.
    fn halt(&mut self, id: QueuePairId) {
        let qp = &mut self.members[id as usize].qp;
        qp.halt();
        self.receive_queue.iter_mut().for_each(|queue| queue.halt(qp.queue.pair.as_ptr()));
    }

    /// Stops a queue pair and starts its teardown, unless that has been done.
    pub fn end(&mut self, id: QueuePairId, failure: &Failure) {
        if !self.member(id).teardown.end(failure, Instant::now()) {
            return;
        }
        self.halt(id);
        let pair = &self.members[id as usize].qp.queue.pair;
        let mark = |queue: &mut ReceiveQueue| queue.post_drain_marker(pair.as_ptr());
        if pair.stop().and_then(|()| self.receive_queue.as_mut().map_or(Ok(()), mark)).is_err() {
            self.give_up(id);
        }
        self.ending.push(id);
        if self.ending.len() == 1 {
            self.set_timer(LAST_RECEIVE_TIMEOUT);
        }
        self.step(id);
    }

    /// Notes that a stopped queue pair will complete no further receive.
    #[cold]
    pub fn on_last_receive(&mut self, queue_pair: u32) {
        if let Some(id) = self.find(queue_pair) {
            self.member(id).teardown.took_last_receive = true;
            self.step(id);
        }
    }

    /// Whether a receive of a destroyed queue pair still holds its slot. The slots of a queue
    /// pair's own queue were all taken back with it.
    #[cold]
    pub fn strays_hold_slots(&self) -> bool {
        self.receive_queue.as_ref().is_some_and(ReceiveQueue::is_shared)
    }

    /// Takes the next step of a queue pair's teardown, if one is due.
    pub fn step(&mut self, id: QueuePairId) {
        let Member { qp, teardown, .. } = self.member(id);
        match teardown.step(Instant::now()) {
            Step::Wait => {}
            Step::PostDrainMarker if qp.queue.post_drain_marker().is_ok() => {}
            Step::PostDrainMarker | Step::GiveUp => self.give_up(id),
        }
    }

    pub fn give_up(&mut self, id: QueuePairId) {
        if !self.given_up.contains(&id) {
            self.given_up.push(id);
        }
    }

    pub fn on_tick(&mut self) {
        // This fails only if the timer has not expired after all.
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        for index in 0..self.ending.len() {
            self.step(self.ending[index]);
        }
    }

    /// Destroys a queue pair that has nothing left in the card's completion queues.
    pub fn remove(&mut self, id: QueuePairId, cq: &mut CompletionQueue) {
        let Member { qp, teardown, reservation } = self.members.remove(id as usize);
        self.by_queue_pair.remove(&qp.own.queue_pair);
        self.last_found = None;
        self.completions.cancel(reservation);
        if let Some(receive_queue) = &mut self.receive_queue {
            receive_queue.cancel(qp.queue.pair.as_ptr(), qp.own.credit_limit.slots());
        }
        self.given_up.retain(|&other| other != id);
        self.ending.retain(|&other| other != id);
        if self.ending.is_empty() {
            self.set_timer(Duration::ZERO);
        }
        // A queue pair that never came up has no failure and no work to report.
        let Some(failure) = teardown.failure() else { return };
        let peer = qp.peer;
        qp.destroy(failure, cq);
        if !teardown.has_reported_end {
            cq.push_back(Entry::Ended(peer));
        }
    }

    /// Whether queue pairs that have ended still owe completions.
    pub fn lingers(&self) -> bool {
        self.ending.iter().any(|&id| self.members[id as usize].qp.has_work())
    }

    fn set_timer(&self, period: Duration) {
        let period = period.try_into().unwrap_or_default();
        let setting = Itimerspec { it_interval: period, it_value: period };
        // This cannot fail with a valid timer and setting.
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
