//! The pump's rounds, and its closing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::handle::refused;
use super::hub::{Hub, Inbox, Refusal, Wish};
use super::jobs::{Job, Parcels, Site};
use super::operation::{Completer, Intent};
use crate::api::close::{self, Closing, Limit};
use crate::error::{Error, ErrorKind, Result};
use crate::{Armed, Endpoint};

/// The most jobs that one round starts, so that a stream of them does not hold outcomes up.
const JOBS_PER_ROUND: usize = 256;

/// What came of a round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    /// A job came or ended.
    Active,
    Quiet,
    /// It is time for [`Work::close`].
    Finished,
}

enum Stage {
    Serving,
    /// Every job has been started, and the open requests are ending.
    Finishing(Closing),
    /// The links are taking what has been sent. The endpoint makes no other progress.
    Draining(Closing, Armed),
}

pub(super) struct Work {
    pub endpoint: Endpoint,
    pub hub: Arc<Hub>,
    inbox: Inbox,
    queue: Parcels,
    watchers: VecDeque<Box<dyn Job>>,
    want_room: Vec<Completer<()>>,
    want_result: Vec<Completer<Result<()>>>,
    stage: Stage,
    /// The tightest that a caller of `close` has asked for.
    limit: Option<Limit>,
    /// Why the rank fails instead of departing, if it does.
    pub failure: Option<&'static str>,
}

impl Work {
    pub fn new(endpoint: Endpoint, hub: Arc<Hub>, inbox: Inbox) -> Self {
        Self {
            queue: Parcels::new(&endpoint),
            endpoint,
            hub,
            inbox,
            watchers: VecDeque::new(),
            want_room: Vec::new(),
            want_result: Vec::new(),
            stage: Stage::Serving,
            limit: None,
            failure: None,
        }
    }

    /// Does all that can be done without waiting.
    pub fn round(&mut self) -> Round {
        let is_active = match self.stage {
            Stage::Draining(..) => {
                self.grant(self.inbox.wishes());
                false
            }
            _ => self.serve(),
        };
        if self.failure.is_some() || self.advance_closing() {
            return Round::Finished;
        }
        if is_active { Round::Active } else { Round::Quiet }
    }

    /// Whether the endpoint's descriptor can be slept on.
    pub fn arm(&mut self) -> bool {
        match self.stage {
            Stage::Serving => self.endpoint.arm() == Armed::Idle && self.inbox.arm(),
            Stage::Finishing(_) => self.endpoint.arm() == Armed::Idle && !self.inbox.has_wishes(),
            Stage::Draining(_, armed) => armed == Armed::Idle && !self.inbox.has_wishes(),
        }
    }

    /// `false` if no job came and none ended.
    fn serve(&mut self) -> bool {
        let mut count = 0;
        while count < JOBS_PER_ROUND {
            let (wishes, job) = self.inbox.next();
            count += self.grant(wishes);
            let Some(job) = job else { break };
            self.run(job);
            count += 1;
        }
        self.endpoint.progress();
        count += self.deliver();
        // One at a time, so that a panic loses no other.
        for _ in 0..self.watchers.len() {
            self.watchers.pop_front().into_iter().for_each(|job| self.run(job));
        }
        if !self.want_room.is_empty() && self.hub.has_room() {
            self.want_room.drain(..).for_each(|completer| drop(completer.complete((), None)));
        }
        count > 0
    }

    fn run(&mut self, job: Box<dyn Job>) {
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers.extend(job.run(&site, &mut self.queue));
        self.endpoint.engine().put_back();
    }

    /// Returns how many operations have ended.
    fn grant(&mut self, wishes: Vec<Wish>) -> usize {
        if wishes.is_empty() {
            return 0;
        }
        let (is_draining, mut cancels) = (matches!(self.stage, Stage::Draining(..)), Vec::new());
        for wish in wishes {
            match wish {
                Wish::Cancel(_) | Wish::Forsake(_) if is_draining => {}
                Wish::Cancel(ticket) => cancels.push(ticket),
                Wish::Forsake(ticket) => self.queue.forsake(&mut self.endpoint.engine(), ticket),
                Wish::Return(leftover) => leftover.hand_to(&mut self.endpoint.engine()),
                Wish::Room(completer) => {
                    if self.want_room.len() == self.want_room.capacity() {
                        self.want_room.retain(|waiter| waiter.intent() != Intent::Dropped);
                        self.want_room.reserve(self.want_room.len());
                    }
                    self.want_room.push(completer);
                }
                Wish::Close(deadline, completer) => {
                    let own =
                        deadline.map(|it| Limit::Deadline(it.resolve(&self.endpoint.engine())));
                    let limit = own.unwrap_or_else(|| limit_as_set(&self.endpoint));
                    self.limit = Some(self.limit.map_or(limit, |other| other.tighter(limit)));
                    self.want_result.push(completer);
                }
                Wish::Abandon => self.failure = Some("a thread panicked with the last handle"),
                Wish::Look => {}
            }
        }
        // A dropped receive may have ended already, with its message in its outcome.
        let ended = self.deliver();
        // Last, since a cancel makes progress, and no later message may pass one that goes back.
        cancels.into_iter().for_each(|ticket| self.queue.cancel(&self.endpoint, ticket));
        ended
    }

    /// Ends the operations whose requests have ended, and puts back what nobody takes.
    fn deliver(&mut self) -> usize {
        let (site, mut count) = (Site { endpoint: &self.endpoint, hub: &self.hub }, 0);
        while let Some((parcel, result, message)) = self.queue.take_with_unread(&self.endpoint) {
            parcel.0.end(&site, result, message);
            count += 1;
        }
        self.endpoint.engine().put_back();
        count
    }

    /// Takes closing as far as it goes without waiting. `true` once only [`Work::close`] is left.
    fn advance_closing(&mut self) -> bool {
        if let Stage::Serving = self.stage {
            let Some(wishes) = self.inbox.finished() else { return false };
            self.grant(wishes);
            self.refuse_watchers();
            if self.failure.is_some() {
                return true;
            }
            let limit = *self.limit.get_or_insert_with(|| limit_as_set(&self.endpoint));
            let world = self.endpoint.world_id();
            let closing = Closing::begin_shared(&mut self.endpoint.engine(), world, limit);
            self.stage = Stage::Finishing(closing);
        }
        let mut engine = self.endpoint.engine();
        if let Stage::Finishing(closing) | Stage::Draining(closing, _) = &mut self.stage {
            self.limit.into_iter().for_each(|limit| closing.tighten(limit));
        }
        if let Stage::Finishing(closing) = &mut self.stage {
            if !closing.poll(&mut engine) {
                return false;
            }
            if let Stage::Finishing(closing) = std::mem::replace(&mut self.stage, Stage::Serving) {
                self.stage = Stage::Draining(closing, Armed::Busy);
            }
            drop(engine);
            self.deliver();
            engine = self.endpoint.engine();
        }
        let Stage::Draining(closing, armed) = &mut self.stage else { return false };
        closing.drain(&mut engine).map(|now| *armed = now).is_none()
    }

    fn refuse_watchers(&mut self) {
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers.drain(..).for_each(|job| job.refuse(&site, refused(Refusal::Closed)));
    }

    /// Closes the endpoint and ends every operation, after [`Round::Finished`] or with a `failure`.
    pub fn close(mut self) -> Result<()> {
        self.endpoint.close_timeout = None;
        let result = match (std::mem::replace(&mut self.stage, Stage::Serving), self.failure) {
            (Stage::Draining(closing, _), None) => closing.end(&mut self.endpoint.engine()),
            (_, why) => {
                self.endpoint.engine().abandon();
                Err(Error::new(ErrorKind::Local, why.unwrap_or_default()))
            }
        };
        let result = result.map_err(|error| error.during("close"));
        self.hub.close(Wish::Look);
        self.watchers.extend(std::iter::from_fn(|| self.inbox.next_of_last()));
        self.refuse_watchers();
        self.end_open_requests(result.clone().err().unwrap_or_else(|| refused(Refusal::Closed)));
        if let (Err(error), true) = (&result, self.want_result.is_empty()) {
            crate::log!(warn, %error, "a shared endpoint did not close cleanly");
        }

        // The job's launcher hears of the departure before any caller does, who may then exit.
        drop(self.endpoint);
        self.hub.seal(&result);
        self.want_room.into_iter().for_each(|completer| drop(completer.complete((), None)));
        self.want_result.into_iter().for_each(|it| drop(it.complete(result.clone(), None)));
        result
    }

    /// Hands back the buffers of what closing has cut short. The endpoint makes no progress again.
    fn end_open_requests(&mut self, why: Error) {
        self.deliver();
        if self.queue.is_empty() {
            return;
        }
        self.endpoint.engine().courier.driver.await_release(None);
        let site = Site { endpoint: &self.endpoint, hub: &self.hub };
        for (id, parcel) in self.queue.take_all() {
            let result = close::last_outcome(&self.endpoint.engine(), id, &why);
            parcel.0.end(&site, result, None);
        }
    }
}

fn limit_as_set(endpoint: &Endpoint) -> Limit {
    Limit::of_timeout(endpoint.close_timeout.unwrap_or(Duration::MAX), &endpoint.engine())
}
