//! The pump's rounds, and its closing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::hub::{Hub, Jobs, Wish, closed};
use super::jobs::{Job, Parcels, Site};
use super::operation::{Completer, Intent};
use crate::api::close;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::{Armed, Endpoint};

/// The most jobs that one round starts, so that a stream of them does not hold outcomes up.
const JOBS_PER_ROUND: usize = 256;

pub(super) struct Work {
    pub endpoint: Endpoint,
    hub: Arc<Hub>,
    jobs: Jobs,
    queue: Parcels,
    watchers: VecDeque<Box<dyn Job>>,
    want_room: Vec<Completer<()>>,
    want_result: Vec<Wish>,
}

impl Work {
    pub fn new(endpoint: Endpoint, hub: Arc<Hub>, jobs: Jobs) -> Self {
        let (queue, (watchers, want_room, want_result)) =
            (Parcels::new(&endpoint), Default::default());
        Self { endpoint, hub, jobs, queue, watchers, want_room, want_result }
    }

    /// Does all that can be done without waiting. `false` if no job came and none ended.
    pub fn round(&mut self) -> bool {
        self.grant_wishes();
        let mut started = 0;
        while started < JOBS_PER_ROUND
            && let Some(job) = self.jobs.pop()
        {
            self.run(job);
            started += 1;
        }
        self.endpoint.progress();
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        // One at a time, so that a panic loses no other.
        for _ in 0..self.watchers.len() {
            let again = self.watchers.pop_front().and_then(|job| job.run(&site, &mut self.queue));
            self.watchers.extend(again);
        }
        let ended = self.deliver();
        if !self.want_room.is_empty() && self.hub.has_room() {
            self.want_room.drain(..).for_each(|completer| drop(completer.complete((), None)));
        }
        started + ended > 0
    }

    /// Whether the endpoint's descriptor can be slept on.
    pub fn arm(&mut self) -> bool {
        // A wish comes with a wakeup, but a job that armed the endpoint may have used that up.
        self.endpoint.arm() == Armed::Idle && !self.hub.has_wishes() && self.jobs.arm()
    }

    /// Whether closing has been asked for, and every job that came before has been started.
    pub fn is_finished(&self) -> bool {
        self.jobs.is_finished()
    }

    fn run(&mut self, job: Box<dyn Job>) {
        // A receive that was dropped before this job was submitted must not get its answer.
        self.grant_wishes();
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers.extend(job.run(&site, &mut self.queue));
    }

    fn grant_wishes(&mut self) {
        if !self.hub.has_wishes() {
            return;
        }
        for wish in self.hub.take_wishes() {
            match wish {
                Wish::Cancel(ticket) => self.queue.cancel(&self.endpoint, ticket),
                Wish::Forsake(ticket) => self.queue.forsake(&self.endpoint, ticket),
                Wish::Overhear(error) => self.endpoint.engine().overhear(Err(error)),
                Wish::Room(completer) => {
                    if self.want_room.len() == self.want_room.capacity() {
                        self.want_room.retain(|waiter| waiter.intent() != Intent::Dropped);
                        self.want_room.reserve(self.want_room.len());
                    }
                    self.want_room.push(completer);
                }
                Wish::Close(_) => self.want_result.push(wish),
                Wish::Look => {}
            }
        }
    }

    fn deliver(&mut self) -> usize {
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        let outcomes = self.queue.outcomes(&self.endpoint);
        outcomes.fold(0, |count, (_, outcome)| {
            match outcome {
                Ok((parcel, status)) => parcel.0.end(&site, Ok(status)),
                Err(failed) => failed.buffer.0.end(&site, Err(failed.error)),
            }
            count + 1
        })
    }

    /// Empties the ring for good. During a panic, none of the caller's closures runs any more.
    pub fn finish_jobs(&mut self) {
        self.hub.refuse_jobs();
        while !self.jobs.is_finished() {
            match self.jobs.pop() {
                Some(job) if std::thread::panicking() => self.watchers.push_back(job),
                Some(job) => self.run(job),
                // A sender is between its claim and its store.
                None => std::thread::yield_now(),
            }
        }
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers.drain(..).for_each(|job| job.refuse(&site, closed()));
    }

    /// Closes the endpoint after [`Work::finish_jobs`], and ends every operation.
    pub fn close(mut self) -> Result<()> {
        let timeout = self.endpoint.close_timeout;
        let deadline = timeout.and_then(|timeout| self.endpoint.now().checked_add(timeout));
        let result = if std::thread::panicking() {
            self.cut_off();
            Err(Error::new(ErrorKind::Local, "the pump has panicked"))
        } else {
            self.endpoint.close_timeout = None;
            close::begin(&mut self.endpoint.engine());
            self.serve_until(deadline, close::is_ready);
            let open = self.endpoint.engine().core.requests.unfinished().count();
            if !self.queue.is_empty() {
                self.cut_off();
            }
            self.grant_wishes();
            close::end(&mut self.endpoint.engine(), open, deadline)
        };
        let result = result.map_err(|error| error.during("close"));
        // The job's launcher hears of the departure before any caller does, who may then exit.
        drop(self.endpoint);
        self.hub.seal(&result);
        let waiting = self.want_room.into_iter().map(Wish::Room).chain(self.want_result);
        waiting.for_each(|wish| wish.answer_late(&result));
        result
    }

    /// Gets back the buffers of all that is still open, which no peer can reach once it is fenced.
    fn cut_off(&mut self) {
        self.queue.cancel_all(&self.endpoint);
        close::fence_all(&mut self.endpoint.engine());
        while !self.queue.is_empty() {
            self.wait_for_outcome(None, |_| false);
        }
    }

    /// Goes on delivering outcomes, since the peers that closing waits for may depend on them.
    fn serve_until(&mut self, deadline: Option<Instant>, done: fn(&mut Engine) -> bool) {
        while self.wait_for_outcome(deadline, done) && !done(&mut self.endpoint.engine()) {}
        self.deliver();
    }

    /// `false` at the deadline.
    fn wait_for_outcome(
        &mut self,
        deadline: Option<Instant>,
        done: fn(&mut Engine) -> bool,
    ) -> bool {
        let woke = self.endpoint.engine().wait_until(deadline, |engine| {
            self.queue.has_outcome(engine) || self.hub.has_wishes() || done(engine)
        });
        self.grant_wishes();
        self.deliver();
        woke
    }
}
