//! The body of the pump: runs jobs and commands in rounds, and closes the endpoint in stages.

use std::sync::Arc;

use tautline_driver::Armed;

use super::hub::{Command, Hub, Inbox, Refusal};
use super::jobs::{JobContext, refusal_error};
use super::slot::Completer;
use crate::api::{CloseLimit, Closing, Endpoint};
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

pub(super) struct Worker {
    context: JobContext,
    inbox: Inbox,
    room_waiters: Vec<Completer<()>>,
    close_waiters: Vec<Completer<Result<()>>>,
    /// The tightest limit that any caller of `close` has asked for.
    limit: Option<CloseLimit>,
    /// Set once every job has been started, and the open requests are ending.
    closing: Option<Closing>,
    /// Set once only the links are sending what is queued. The endpoint makes no other progress.
    draining: Option<Armed>,
    /// Set if the rank must end as failed and not close in good order: the reason.
    failure: Option<&'static str>,
}

impl Worker {
    pub fn new(endpoint: Endpoint, hub: Arc<Hub>, inbox: Inbox) -> Self {
        let context = JobContext::new(endpoint, hub);
        let (room_waiters, close_waiters, limit, closing, draining, failure) = Default::default();
        Self { context, inbox, room_waiters, close_waiters, limit, closing, draining, failure }
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.context.endpoint()
    }

    pub fn hub(&self) -> &Arc<Hub> {
        self.context.hub()
    }

    /// Makes [`Worker::close`] end the rank as failed.
    pub fn fail(&mut self, why: &'static str) {
        self.failure = Some(why);
    }

    /// Does all that can be done without waiting.
    pub fn round(&mut self) -> Round {
        if self.draining.is_some() {
            self.apply_commands(self.inbox.commands());
        }
        let is_active = self.draining.is_none() && self.serve();
        if self.failure.is_some() || self.advance_closing() {
            return Round::Finished;
        }
        if is_active { Round::Active } else { Round::Quiet }
    }

    /// Prepares to sleep. Returns whether it is safe to sleep on the endpoint's descriptor.
    pub fn arm(&mut self) -> bool {
        if self.draining.unwrap_or_else(|| self.context.endpoint().arm()) != Armed::Idle {
            return false;
        }
        if self.closing.is_some() { !self.inbox.has_commands() } else { self.inbox.arm() }
    }

    /// Starts jobs, makes progress and delivers outcomes. Returns whether a job arrived or an
    /// operation ended.
    fn serve(&mut self) -> bool {
        let mut count = 0;
        while count < JOBS_PER_ROUND {
            let (commands, job) = self.inbox.next();
            count += self.apply_commands(commands);
            let Some(job) = job else { break };
            self.context.run(job);
            count += 1;
        }
        self.context.endpoint().progress();
        count += self.context.deliver();
        self.context.run_watchers();
        if !self.room_waiters.is_empty() && self.context.hub().has_room() {
            self.room_waiters.drain(..).for_each(|completer| drop(completer.complete((), None)));
        }
        count > 0
    }

    /// Returns how many operations have ended.
    fn apply_commands(&mut self, commands: Vec<Command>) -> usize {
        if commands.is_empty() {
            return 0;
        }
        let mut cancels = Vec::new();
        for command in commands {
            match command {
                Command::Cancel(_) | Command::Detach(_) if self.draining.is_some() => {}
                Command::Cancel(ticket) => cancels.push(ticket),
                Command::Detach(ticket) => self.context.detach(ticket),
                Command::PutBack(unclaimed) => {
                    unclaimed.put_back(&mut self.context.endpoint().engine())
                }
                Command::AwaitRoom(completer) => {
                    // Purge dropped waiters before the list grows, which keeps it bounded.
                    if self.room_waiters.len() == self.room_waiters.capacity() {
                        self.room_waiters.retain(|waiter| !waiter.intent().was_dropped);
                        self.room_waiters.reserve(self.room_waiters.len());
                    }
                    self.room_waiters.push(completer);
                }
                Command::Close(deadline, completer) => {
                    let endpoint = self.context.endpoint();
                    let own = deadline.map(|it| CloseLimit::of_deadline(endpoint.resolve(it)));
                    let limit = own.unwrap_or_else(|| endpoint.close_limit());
                    self.limit = Some(self.limit.map_or(limit, |other| other.min(limit)));
                    self.close_waiters.push(completer);
                }
                Command::Abandon => self.fail("a thread panicked with the last handle"),
                Command::Wake => {}
            }
        }
        // A dropped receive may have ended already, with its message in its outcome.
        let ended = self.context.deliver();
        // Cancel last. A cancel makes progress, and no new message may overtake one that is being
        // put back.
        cancels.into_iter().for_each(|ticket| self.context.cancel(ticket));
        ended
    }

    /// Advances closing without waiting. Returns `true` once only [`Worker::close`] is left to do.
    fn advance_closing(&mut self) -> bool {
        if self.closing.is_none() {
            let Some(commands) = self.inbox.finished() else { return false };
            self.apply_commands(commands);
            self.context.refuse_jobs([]);
            if self.failure.is_some() {
                return true;
            }
        }
        let endpoint = self.context.endpoint();
        let limit = *self.limit.get_or_insert_with(|| endpoint.close_limit());
        let begin = || Closing::begin(&mut endpoint.engine(), limit, true);
        let closing = self.closing.get_or_insert_with(begin);
        closing.set_limit(limit);
        if self.draining.is_none() {
            if !closing.poll(&mut endpoint.engine()) {
                return false;
            }
            self.context.deliver();
        }
        self.draining = closing.try_drain(&mut self.context.endpoint().engine());
        self.draining.is_none()
    }

    /// Closes the endpoint and ends every operation, after [`Round::Finished`] or [`Worker::fail`].
    pub fn close(mut self) -> Result<()> {
        let context = &mut self.context;
        let result = match (self.closing, self.failure) {
            (Some(closing), None) => context.endpoint_mut().end_closing(closing),
            (_, why) => {
                context.endpoint_mut().cut_off();
                Err(Error::new(ErrorKind::Local, why.unwrap_or_default()))
            }
        };
        let result = result.map_err(|error| error.during("close"));
        context.hub().close(Command::Wake);
        context.refuse_jobs(std::iter::from_fn(|| self.inbox.next_after_close()));
        context.end_open_requests(result.clone().err().unwrap_or(refusal_error(Refusal::Closed)));
        if let (Err(error), true) = (&result, self.close_waiters.is_empty()) {
            tautline_driver::log!(warn, %error, "a shared endpoint did not close cleanly");
        }

        // Drop the endpoint first. That tells the launcher of the departure before any caller can
        // exit.
        self.context.into_hub().set_closed(&result);
        self.room_waiters.into_iter().for_each(|completer| drop(completer.complete((), None)));
        self.close_waiters.into_iter().for_each(|it| drop(it.complete(result.clone(), None)));
        result
    }
}
