//! An endpoint's links, and the queues that they share.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use slab::Slab;

use super::allowance::Allowance;
use super::card::Card;
use super::completions::{Booking, Completions};
use super::fate::{Fate, PATIENCE, Step};
use super::pool::Pool;
use super::port::Port;
use super::queue_pair::Link;
use super::raw_qp::QueuePair;
use super::registration::Pinned;
use super::send_queue::SendQueue;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::QueuePairId;
use crate::types::{Error, Failure, Peer, Result};

pub(super) struct Member {
    pub link: Link,
    pub fate: Fate,
    booking: Booking,
}

pub(super) struct Fabric {
    /// Declared first, so that the queue pairs go before the queues that they use.
    pub members: Slab<Member>,
    by_queue_pair: FxHashMap<u32, QueuePairId>,
    /// The last entry that was found there. Completions of one queue pair come in runs.
    last_found: Option<(u32, QueuePairId)>,
    /// Made for the first link.
    pub pool: Option<Pool>,
    pub completions: Completions,
    ending: Vec<QueuePairId>,
    /// Those of them whose sweeper will not come.
    pub given_up: Vec<QueuePairId>,
    /// Ticks while any link is ending.
    pub timer: OwnedFd,
}

impl Fabric {
    pub fn new(port: &Port) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            members: Slab::new(),
            by_queue_pair: FxHashMap::default(),
            last_found: None,
            pool: None,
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
    #[inline]
    pub fn find(&mut self, queue_pair: u32) -> Option<QueuePairId> {
        if self.last_found.is_none_or(|(last, _)| last != queue_pair) {
            self.last_found = Some((queue_pair, *self.by_queue_pair.get(&queue_pair)?));
        }
        self.last_found.map(|(_, id)| id)
    }

    /// Makes a link that is not yet connected, with at most the `wanted` credits.
    pub fn add(
        &mut self,
        peer: Peer,
        port: &Port,
        depth: u32,
        wanted: Allowance,
    ) -> Result<QueuePairId> {
        let allowance = wanted.min(Allowance::after(self.members.len() - self.ending.len()));
        let bounce = Pinned::new(&port.device, allowance.bounce_bytes())?;
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(Pool::new(&port.device)?),
        };
        let (booking, queue) = self.completions.book(depth as usize + allowance.slots())?;
        // SAFETY: both queues are on this device, and `members` is dropped before them.
        let pair = unsafe { QueuePair::new(port, depth, queue, pool.queue()) }
            .and_then(|pair| pool.book(allowance.slots()).map(|()| pair))
            .inspect_err(|_| self.completions.cancel(booking))?;
        let own = Card::new(port, pair.number, allowance);
        let link = Link::new(peer, SendQueue::new(pair, depth, bounce), own);
        let id =
            self.members.insert(Member { link, fate: Fate::default(), booking }) as QueuePairId;
        self.by_queue_pair.insert(own.queue_pair, id);
        Ok(id)
    }

    /// Halts a link, and tells the endpoint if this is the first sign of trouble.
    #[cold]
    pub fn fail(&mut self, id: QueuePairId, failure: Failure, cq: &mut CompletionQueue) {
        let Member { link, fate, .. } = self.member(id);
        link.halt();
        if fate.fail(&failure) {
            cq.push_back(Entry::Broken(link.peer, failure));
        }
    }

    /// Stops a link's queue pair and starts to take it down, unless that has been done.
    pub fn end(&mut self, id: QueuePairId, failure: &Failure) {
        let Member { link, fate, .. } = self.member(id);
        if !fate.end(failure, Instant::now()) {
            return;
        }
        link.halt();
        if link.queue.pair.stop().is_err() {
            self.give_up(id);
        }
        self.ending.push(id);
        if self.ending.len() == 1 {
            self.set_timer(PATIENCE);
        }
        self.step(id);
    }

    /// Takes a link's next step towards its end, if one is due.
    pub fn step(&mut self, id: QueuePairId) {
        let Member { link, fate, .. } = self.member(id);
        match fate.step(Instant::now()) {
            Step::Wait => {}
            Step::Sweep if link.queue.sweep().is_ok() => {}
            Step::Sweep | Step::GiveUp => self.give_up(id),
        }
    }

    pub fn give_up(&mut self, id: QueuePairId) {
        if !self.given_up.contains(&id) {
            self.given_up.push(id);
        }
    }

    pub fn on_tick(&mut self) {
        // It fails only if the timer has not expired after all.
        let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        for index in 0..self.ending.len() {
            self.step(self.ending[index]);
        }
    }

    /// Destroys a link whose queue pair has nothing left in the completion queues.
    pub fn remove(&mut self, id: QueuePairId, cq: &mut CompletionQueue) {
        let Member { link, fate, booking } = self.members.remove(id as usize);
        self.by_queue_pair.remove(&link.own.queue_pair);
        self.last_found = None;
        self.completions.cancel(booking);
        self.pool.iter_mut().for_each(|pool| pool.cancel(link.own.allowance.slots()));
        self.given_up.retain(|&other| other != id);
        self.ending.retain(|&other| other != id);
        if self.ending.is_empty() {
            self.set_timer(Duration::ZERO);
        }
        // One that never came up has no verdict, no work and nobody to tell.
        let Some(failure) = fate.failure() else { return };
        let peer = link.peer;
        link.destroy(failure, cq);
        if !fate.announced {
            cq.push_back(Entry::Ended(peer));
        }
    }

    /// Whether links that have ended still owe completions.
    pub fn lingers(&self) -> bool {
        self.ending.iter().any(|&id| self.members[id as usize].link.has_work())
    }

    fn set_timer(&self, period: Duration) {
        let (tv_sec, tv_nsec) = (period.as_secs() as _, period.subsec_nanos() as _);
        let period = time::Timespec { tv_sec, tv_nsec };
        let setting = Itimerspec { it_interval: period, it_value: period };
        // With a valid timer and setting it cannot fail.
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
