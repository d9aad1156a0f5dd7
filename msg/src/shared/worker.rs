//! The body of the pump: runs jobs and commands in rounds, and closes the endpoint in stages.

use std::collections::VecDeque;
use std::sync::Arc;

use tautline_driver::Armed;

use super::handle::refusal_error;
use super::hub::{Command, Hub, Inbox, Refusal};
use super::jobs::{InFlightQueue, Job, JobContext};
use super::slot::{Completer, Intent};
use crate::api::{CloseLimit, Closing, Endpoint, last_outcome};
use tautline_core::{Error, ErrorKind, Result};

/// The most jobs that one round starts, so that a stream of jobs does not delay outcomes.
const JOBS_PER_ROUND: usize = 256;

/// The result of a round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    /// A job arrived or an operation ended.
    Active,
    Quiet,
    /// It is time for [`Worker::close`].
    Finished,
}

enum Stage {
    Serving,
    /// Every job has been started, and the open requests are ending.
    Finishing(Closing),
    /// The links are sending what is queued. The endpoint makes no other progress.
    Draining(Closing, Armed),
}

pub(super) struct Worker {
    endpoint: Endpoint,
    hub: Arc<Hub>,
    inbox: Inbox,
    queue: InFlightQueue,
    watchers: VecDeque<Box<dyn Job>>,
    room_waiters: Vec<Completer<()>>,
    close_waiters: Vec<Completer<Result<()>>>,
    stage: Stage,
    /// The tightest limit that any caller of `close` has asked for.
    limit: Option<CloseLimit>,
    /// Set if the rank must end as failed and not close in good order: the reason.
    failure: Option<&'static str>,
}

impl Worker {
    pub fn new(endpoint: Endpoint, hub: Arc<Hub>, inbox: Inbox) -> Self {
        Self {
            queue: InFlightQueue::new(&endpoint),
            endpoint,
            hub,
            inbox,
            watchers: VecDeque::new(),
            room_waiters: Vec::new(),
            close_waiters: Vec::new(),
            stage: Stage::Serving,
            limit: None,
            failure: None,
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// Makes [`Worker::close`] end the rank as failed.
    pub fn fail(&mut self, why: &'static str) {
        self.failure = Some(why);
    }

    /// Does all that can be done without waiting.
    pub fn round(&mut self) -> Round {
        let is_active = match self.stage {
            Stage::Draining(..) => {
                self.apply_commands(self.inbox.commands());
                false
            }
            _ => self.serve(),
        };
        if self.failure.is_some() || self.advance_closing() {
            return Round::Finished;
        }
        if is_active { Round::Active } else { Round::Quiet }
    }

    /// Prepares to sleep. Returns whether it is safe to sleep on the endpoint's descriptor.
    pub fn arm(&mut self) -> bool {
        match self.stage {
            Stage::Serving => self.endpoint.arm() == Armed::Idle && self.inbox.arm(),
            Stage::Finishing(_) => self.endpoint.arm() == Armed::Idle && !self.inbox.has_commands(),
            Stage::Draining(_, armed) => armed == Armed::Idle && !self.inbox.has_commands(),
        }
    }

    /// Starts jobs, makes progress and delivers outcomes. Returns whether a job arrived or an
    /// operation ended.
    fn serve(&mut self) -> bool {
        let mut count = 0;
        while count < JOBS_PER_ROUND {
            let (commands, job) = self.inbox.next();
            count += self.apply_commands(commands);
            let Some(job) = job else { break };
            self.run(job);
            count += 1;
        }
        self.endpoint.progress();
        count += self.deliver();
        // Take the watchers out one at a time, so that a panic in one does not lose the others.
        for _ in 0..self.watchers.len() {
            self.watchers.pop_front().into_iter().for_each(|job| self.run(job));
        }
        if !self.room_waiters.is_empty() && self.hub.has_room() {
            self.room_waiters.drain(..).for_each(|completer| drop(completer.complete((), None)));
        }
        count > 0
    }

    fn run(&mut self, job: Box<dyn Job>) {
        let context = JobContext { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers.extend(job.run(&context, &mut self.queue));
        self.endpoint.engine().put_back();
    }

    /// Returns how many operations have ended.
    fn apply_commands(&mut self, commands: Vec<Command>) -> usize {
        if commands.is_empty() {
            return 0;
        }
        let (is_draining, mut cancels) = (matches!(self.stage, Stage::Draining(..)), Vec::new());
        for command in commands {
            match command {
                Command::Cancel(_) | Command::Detach(_) if is_draining => {}
                Command::Cancel(ticket) => cancels.push(ticket),
                Command::Detach(ticket) => self.queue.abandon(&mut self.endpoint.engine(), ticket),
                Command::PutBack(unclaimed) => unclaimed.put_back(&mut self.endpoint.engine()),
                Command::AwaitRoom(completer) => {
                    // Purge dropped waiters before the list grows, which keeps it bounded.
                    if self.room_waiters.len() == self.room_waiters.capacity() {
                        self.room_waiters.retain(|waiter| waiter.intent() != Intent::Dropped);
                        self.room_waiters.reserve(self.room_waiters.len());
                    }
                    self.room_waiters.push(completer);
                }
                Command::Close(deadline, completer) => {
                    let own = deadline
                        .map(|it| CloseLimit::Deadline(it.resolve(&self.endpoint.engine())));
                    let limit = own.unwrap_or_else(|| self.endpoint.close_limit());
                    self.limit = Some(self.limit.map_or(limit, |other| other.tighter(limit)));
                    self.close_waiters.push(completer);
                }
                Command::Abandon => self.fail("a thread panicked with the last handle"),
                Command::Wake => {}
            }
        }
        // A dropped receive may have ended already, with its message in its outcome.
        let ended = self.deliver();
        // Cancel last. A cancel makes progress, and no new message may overtake one that is being
        // put back.
        cancels.into_iter().for_each(|ticket| self.queue.cancel(&self.endpoint, ticket));
        ended
    }

    /// Ends the operations whose requests have ended, and puts unclaimed messages back. Returns how
    /// many operations ended.
    fn deliver(&mut self) -> usize {
        let (context, mut count) = (JobContext { endpoint: &self.endpoint, hub: &self.hub }, 0);
        while let Some((in_flight, result, message)) = self.queue.take_with_message(&self.endpoint)
        {
            in_flight.end(&context, result, message);
            count += 1;
        }
        self.endpoint.engine().put_back();
        count
    }

    /// Advances closing without waiting. Returns `true` once only [`Worker::close`] is left to do.
    fn advance_closing(&mut self) -> bool {
        if let Stage::Serving = self.stage {
            let Some(commands) = self.inbox.finished() else { return false };
            self.apply_commands(commands);
            self.refuse_watchers();
            if self.failure.is_some() {
                return true;
            }
            let limit = *self.limit.get_or_insert_with(|| self.endpoint.close_limit());
            let closing = Closing::begin(&mut self.endpoint.engine(), limit, true);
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
        closing.try_drain(&mut engine).map(|now| *armed = now).is_none()
    }

    fn refuse_watchers(&mut self) {
        let context = JobContext { endpoint: &self.endpoint, hub: &self.hub };
        self.watchers
            .drain(..)
            .for_each(|job| job.refuse(&context, refusal_error(Refusal::Closed)));
    }

    /// Closes the endpoint and ends every operation, after [`Round::Finished`] or with a `failure`.
    pub fn close(mut self) -> Result<()> {
        self.endpoint.set_closing();
        let result = match (std::mem::replace(&mut self.stage, Stage::Serving), self.failure) {
            (Stage::Draining(closing, _), None) => {
                closing.end(&mut self.endpoint.engine(), self.endpoint.world_id())
            }
            (_, why) => {
                self.endpoint.engine().cut_off();
                Err(Error::new(ErrorKind::Local, why.unwrap_or_default()))
            }
        };
        let result = result.map_err(|error| error.during("close"));
        self.hub.close(Command::Wake);
        self.watchers.extend(std::iter::from_fn(|| self.inbox.next_after_close()));
        self.refuse_watchers();
        self.end_open_requests(
            result.clone().err().unwrap_or_else(|| refusal_error(Refusal::Closed)),
        );
        if let (Err(error), true) = (&result, self.close_waiters.is_empty()) {
            tautline_driver::log!(warn, %error, "a shared endpoint did not close cleanly");
        }

        // Drop the endpoint first. That tells the launcher of the departure before any caller can
        // exit.
        drop(self.endpoint);
        self.hub.set_closed(&result);
        self.room_waiters.into_iter().for_each(|completer| drop(completer.complete((), None)));
        self.close_waiters.into_iter().for_each(|it| drop(it.complete(result.clone(), None)));
        result
    }

    /// Ends the requests that closing cut short, and returns their buffers. The endpoint makes no
    /// more progress.
    fn end_open_requests(&mut self, why: Error) {
        self.deliver();
        if self.queue.is_empty() {
            return;
        }
        self.endpoint.engine().parts().0.driver_mut().await_release(None);
        let context = JobContext { endpoint: &self.endpoint, hub: &self.hub };
        for (id, in_flight) in self.queue.take_all() {
            let result = last_outcome(&self.endpoint.engine(), id, &why);
            in_flight.end(&context, result, None);
        }
    }
}
