//! The way up: polls the back ends and the completion queue, and turns what they hold into events.

use std::time::Instant;

use super::burst::{Burst, LINES_PER_POLL};
use super::poll_timer::{Due, PollTimer};
use crate::link::Links;
use crate::link::host::{LinkTable, Sleep};
use crate::link::one_sided::OneSided;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{Arrival, KIND_MESSAGE};
use crate::types::{Cause, Completion, Event, Failure, Peer};

/// Polls an endpoint's sources in turn. It lends `links` and `one_sided` to the rest of the
/// endpoint, which posts work through them.
pub(super) struct Progress {
    pub links: Links,
    pub one_sided: OneSided,
    timer: PollTimer,
    /// The back ends that have ever had a queue pair. A host may have many ports that it never uses.
    polled: Vec<usize>,
    /// The place there of the last one polled. The next poll starts after it, so that none starves.
    turn: usize,
    /// The back end that had the last frame, and so is the likeliest to have the next.
    last_heard: usize,
    /// How many more cache lines bursts may take before the next poll.
    burst_lines: isize,
    is_simulated: bool,
    is_crowded: bool,
}

impl Progress {
    pub fn new(links: Links, one_sided: OneSided, is_crowded: bool) -> Self {
        Self {
            timer: PollTimer::new(links.host.now()),
            polled: Vec::new(),
            turn: 0,
            last_heard: 0,
            burst_lines: 0,
            is_simulated: links.host.is_virtual(),
            is_crowded,
            links,
            one_sided,
        }
    }

    pub fn now(&self) -> Instant {
        self.links.host.now()
    }

    #[inline]
    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.is_crowded = is_crowded;
        self.links.table.backends.iter_mut().for_each(|backend| backend.set_crowded(is_crowded));
    }

    /// Whether the completion queue holds entries.
    #[inline]
    pub fn has_entries(&self) -> bool {
        !self.links.table.cq.is_empty()
    }

    #[inline]
    pub fn has_more(&self) -> bool {
        let backend = self.links.table.backends.get(self.last_heard);
        self.has_entries() || backend.is_some_and(|backend| backend.has_more())
    }

    #[inline]
    pub fn poll(&mut self) -> Option<Event<'_>> {
        self.check_for_pause();
        self.count_call();
        // SAFETY: an event is returned at once, and borrows `self`.
        let event = unsafe { self.step_unbounded() };
        if event.is_none() && self.is_simulated {
            self.links.poll_host(Sleep::No);
            return self.step();
        }
        event
    }

    #[inline(always)]
    pub fn burst(&mut self, from: Option<Peer>) -> Option<Burst<'_>> {
        let LinkTable { peers, backends, cq } = &mut self.links.table;
        if self.burst_lines <= 0 || !cq.is_empty() {
            return None;
        }
        let (backend, wanted) = match from {
            Some(peer) => peers.route(peer).map(|route| (route.backend.into(), Some(route.qp)))?,
            None => (self.last_heard, None),
        };
        let may_spin = || !self.is_crowded && !self.one_sided.software.is_busy();
        let cursor = backends.get_mut(backend)?.cursor(wanted, may_spin, &self.one_sided, cq)?;
        Some(Burst::new(cursor, &mut self.burst_lines))
    }

    /// Polls the completion queue and each back end once, until one has an event.
    #[inline]
    pub fn step(&mut self) -> Option<Event<'_>> {
        // SAFETY: the event borrows `self`.
        unsafe { self.step_unbounded() }
    }

    /// As [`Progress::step`], with a free lifetime. The borrow checker does not let a loop return a
    /// borrow from one round and go on after another.
    ///
    /// # Safety
    /// `self` is neither used nor dropped while the event lives.
    #[inline]
    pub unsafe fn step_unbounded<'a>(&mut self) -> Option<Event<'a>> {
        self.burst_lines = LINES_PER_POLL;
        self.timer.note_poll();
        if self.has_entries()
            && let Some(event) = self.next_entry()
        {
            return Some(event);
        }
        if self.one_sided.software.is_busy() {
            self.one_sided.software.send_ready(&mut self.links.table, &self.one_sided.exports);
        }
        let LinkTable { backends, cq, .. } = &mut self.links.table;
        for _ in 0..self.polled.len() {
            self.turn = if self.turn + 1 >= self.polled.len() { 0 } else { self.turn + 1 };
            let index = self.polled[self.turn];
            let Some(arrival) = backends[index].receive(&self.one_sided, cq) else { continue };
            if arrival.kind != KIND_MESSAGE {
                return self.serve_one_sided(arrival);
            }
            self.last_heard = index;
            // SAFETY: the kind has been checked, and the caller leaves the back end alone.
            return Some(Event::Message(unsafe { arrival.message() }));
        }
        if self.has_entries() { self.next_entry() } else { None }
    }

    /// Prepares every back end for a sleep. `false` if there is something to do instead.
    pub fn arm(&mut self) -> bool {
        // A queue pair that never came up may need polling too, to be taken down.
        self.poll_used_backends();
        let LinkTable { backends, cq, .. } = &mut self.links.table;
        cq.is_empty()
            && !self.one_sided.software.is_busy()
            && backends.iter_mut().all(|backend| backend.arm(cq))
            && cq.is_empty()
    }

    fn poll_used_backends(&mut self) {
        for (index, backend) in self.links.table.backends.iter().enumerate() {
            if !self.polled.contains(&index) && !backend.is_unused() {
                self.polled.push(index);
            }
        }
    }

    /// Handles a frame of a read or write that software serves.
    #[inline(never)]
    fn serve_one_sided(&mut self, arrival: Arrival) -> Option<Event<'static>> {
        let OneSided { software, exports, .. } = &mut self.one_sided;
        match software.handle(&arrival, exports, &mut self.links.table.cq) {
            Ok(()) => software.send_ready(&mut self.links.table, exports),
            Err(why) => self.links.fence(arrival.peer, Failure::new(Cause::Protocol, why)),
        }
        self.next_entry()
    }

    /// Handles entries of the completion queue, until one is an event for the owner.
    fn next_entry(&mut self) -> Option<Event<'static>> {
        loop {
            let entry = self.links.table.cq.pop_front()?;
            if let Entry::Finished(token, outcome) = entry {
                return Some(Event::Completed(Completion { token, outcome }));
            }
            if let Some(event) = self.handle_entry(entry) {
                return Some(event);
            }
        }
    }

    /// Kept out of line, so that the common entry, a completion, saves no registers.
    #[inline(never)]
    fn handle_entry(&mut self, entry: Entry) -> Option<Event<'static>> {
        let completed = |token, outcome| Event::Completed(Completion { token, outcome });
        match entry {
            Entry::Connected(peer) => {
                self.poll_used_backends();
                self.links.is_remote(peer).then_some(Event::Connected(peer))
            }
            Entry::Credit(peer) => {
                self.one_sided.software.mark_ready(peer);
                self.links.table.peers.route(peer).map(|_| Event::Credit(peer))
            }
            Entry::Finished(token, outcome) => Some(completed(token, outcome)),
            Entry::Broken(peer, failure) => {
                self.links.broken(peer, failure);
                None
            }
            Entry::Ended(peer) => {
                let failure = self.links.ended(peer)?;
                self.one_sided.link_ended(peer, &failure, &mut self.links.table.cq);
                Some(Event::Failed(peer, failure))
            }
            Entry::Concealed(id) => Some(completed(self.one_sided.concealed(id)?, Ok(0))),
            Entry::Shared(peer, id, file) => {
                self.one_sided.keep_passed(peer, id, file);
                None
            }
            Entry::Notice(notice) => Some(Event::Notice(notice)),
            Entry::Alarm => Some(Event::Alarm),
            Entry::Woken => Some(Event::Woken),
        }
    }

    pub fn take_over_timer(&mut self) {
        self.timer.take_over();
    }

    #[inline(always)]
    pub fn is_timer_taken_over(&self) -> bool {
        self.timer.is_taken_over()
    }

    /// See [`super::Endpoint::read_clock`].
    #[inline(always)]
    pub fn read_clock(&mut self) -> bool {
        self.timer.note_coarse_reading();
        self.read_coarse_clock();
        self.count_call();
        self.timer.is_poll_due()
    }

    /// See [`super::Endpoint::is_poll_due`].
    #[inline(always)]
    pub fn is_poll_due(&mut self) -> bool {
        if self.timer.is_coarse_clock_due() {
            self.read_coarse_clock();
        }
        self.count_call();
        self.timer.is_poll_due()
    }

    /// Counts a post, unless the owner has taken the timer over.
    #[inline(always)]
    pub fn count_post(&mut self) {
        if !self.timer.is_taken_over() {
            self.read_coarse_clock();
            self.count_call();
        }
    }

    /// Reads the coarse clock, unless the owner has taken the timer over.
    #[inline(always)]
    pub fn check_for_pause(&mut self) {
        if !self.timer.is_taken_over() {
            self.read_coarse_clock();
        }
    }

    #[inline(always)]
    pub fn count_call(&mut self) {
        if self.timer.count_call() {
            self.serve_slow_sources();
        }
    }

    /// Reads the exact clock, serves the slow sources if they are due, and returns the time.
    #[cold]
    #[inline(never)]
    pub fn serve_slow_sources(&mut self) -> Instant {
        let now = self.now();
        let due = self.timer.check(now, self.links.host.is_busy() || self.is_simulated);
        if due != Due::No {
            self.links.poll_host(Sleep::No);
            self.links.table.backends.iter_mut().for_each(|backend| backend.on_pause());
            self.timer.note_served(due, self.has_entries());
        }
        now
    }

    #[inline(always)]
    fn read_coarse_clock(&mut self) {
        if self.timer.has_coarse_clock_moved() {
            self.on_coarse_clock_moved();
        }
    }

    #[cold]
    #[inline(never)]
    fn on_coarse_clock_moved(&mut self) {
        match self.is_simulated {
            true => self.timer.note_virtual_time(self.now()),
            false => self.timer.note_coarse_time(),
        }
    }
}
