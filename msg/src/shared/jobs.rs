//! The jobs that handles submit to the pump.

use std::collections::VecDeque;
use std::sync::Arc;

use tautline_core::{CommId, Delivery, Error, ErrorKind, Result, ReturnedMessage, Src, Status};
use tautline_driver::contain;

use super::hub::{Command, Hub, Refusal};
use super::operation::Kind;
use super::slot::{Completer, Intent};
use super::unclaimed::Unclaimed;
use crate::api::{
    Comm, CompletionQueue, Endpoint, Failed, Outcome, Request, Ticket, collective, last_outcome,
    outcome,
};
use crate::buffer::{Held, Seal, retain};

/// How many operations can wait for the pump to start them.
pub(super) const RING_CAPACITY: usize = 4096;

pub(super) fn refusal_error(why: Refusal) -> Error {
    let retry = |why: String| Error::new(ErrorKind::Retry, why);
    match why {
        Refusal::Limit(limit) => {
            retry(format!("{limit} operations are open, which is the limit; finish some"))
        }
        Refusal::RingFull => retry(format!("{RING_CAPACITY} operations are waiting for the pump")),
        Refusal::Closed => Error::new(ErrorKind::Closed, "the endpoint has been closed"),
    }
}

/// What a job runs against. The engine must not be borrowed while a task is woken.
pub(super) struct JobContext {
    endpoint: Endpoint,
    hub: Arc<Hub>,
    /// The open requests.
    queue: CompletionQueue<InFlight>,
    /// The jobs that run again in the pump's next round.
    watchers: VecDeque<Box<dyn Job>>,
}

impl JobContext {
    pub fn new(endpoint: Endpoint, hub: Arc<Hub>) -> Self {
        let queue = CompletionQueue::new(&endpoint);
        Self { endpoint, hub, queue, watchers: VecDeque::new() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn endpoint_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }

    /// Drops the endpoint, which has been closed.
    pub fn into_hub(self) -> Arc<Hub> {
        self.hub
    }

    pub fn run(&mut self, job: Box<dyn Job>) {
        job.run(self);
        self.endpoint.engine().put_back();
    }

    /// Runs each watcher once.
    pub fn run_watchers(&mut self) {
        // Take the watchers out one at a time, so that a panic in one does not lose the others.
        for _ in 0..self.watchers.len() {
            self.watchers.pop_front().into_iter().for_each(|job| self.run(job));
        }
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        self.queue.cancel(&self.endpoint, ticket);
    }

    /// Treats a request as dropped, because its operation has been.
    pub fn detach(&mut self, ticket: Ticket) {
        self.queue.abandon(&mut self.endpoint.engine(), ticket);
    }

    /// Ends the operations whose requests have ended, and puts unclaimed messages back. Returns how
    /// many operations ended.
    pub fn deliver(&mut self) -> usize {
        let mut count = 0;
        while let Some((in_flight, result, message)) = self.queue.take_with_message(&self.endpoint)
        {
            in_flight.0.end(self, result, message);
            count += 1;
        }
        self.endpoint.engine().put_back();
        count
    }

    /// Ends the requests that closing cut short, and returns their buffers. The endpoint makes no
    /// more progress.
    pub fn end_open_requests(&mut self, why: Error) {
        self.deliver();
        if self.queue.is_empty() {
            return;
        }
        self.endpoint.engine().parts().0.driver_mut().await_release(None);
        for (id, in_flight) in Vec::from_iter(self.queue.take_all()) {
            let result = last_outcome(&self.endpoint.engine(), id, &why);
            in_flight.0.end(self, result, None);
        }
    }

    /// Refuses the watchers, and then the jobs that have not been started.
    pub fn refuse_jobs(&mut self, unstarted: impl IntoIterator<Item = Box<dyn Job>>) {
        self.watchers.extend(unstarted);
        while let Some(job) = self.watchers.pop_front() {
            job.refuse(self, refusal_error(Refusal::Closed));
        }
    }

    fn end<T>(&self, completer: Completer<T>, value: T, unclaimed: Option<Unclaimed>) {
        // Lower the count first, so that the woken task finds room for its next operation.
        self.hub.operation_ended();
        if let Some(unclaimed) = completer.complete(value, unclaimed) {
            unclaimed.put_back(&mut self.endpoint.engine());
        }
    }

    fn end_request<B>(
        &self,
        completer: Completer<Outcome<B>>,
        outcome: Outcome<B>,
        message: Option<ReturnedMessage>,
    ) {
        let unclaimed = match &outcome {
            Err(Failed { error, .. }) if error.delivery().is_some() => unclaimed_error(error),
            _ => message.map(Unclaimed::Message),
        };
        self.end(completer, outcome, unclaimed);
    }

    /// Ends a request that has not been started.
    fn end_refused<B>(&self, completer: Completer<Outcome<B>>, kind: Kind, failed: Failed<B>) {
        let Failed { mut error, buffer } = failed;
        if kind == Kind::Send {
            error = error.with_delivery(Delivery::Undelivered);
        }
        // A caller may drop any operation but a receive and expect it to go on, so closing must
        // report the error.
        let unclaimed = (kind != Kind::Receive).then(|| unclaimed_error(&error)).flatten();
        self.end(completer, Err(Failed { error, buffer }), unclaimed);
    }
}

fn unclaimed_error(error: &Error) -> Option<Unclaimed> {
    (error.kind() != ErrorKind::Cancelled).then(|| Unclaimed::Error(error.clone()))
}

pub(super) trait Job: Send {
    fn run(self: Box<Self>, context: &mut JobContext);

    /// Ends the job with `error`, without running the caller's closure.
    fn refuse(self: Box<Self>, context: &JobContext, error: Error);
}

/// An open request's buffer, and where its outcome goes.
pub(super) struct InFlight(Box<dyn Deliver>);

/// Erases the type of the buffer in an [`InFlight`].
trait Deliver: Send {
    fn contents(&self) -> Option<Src>;

    fn end(
        self: Box<Self>,
        context: &JobContext,
        result: Result<Status>,
        message: Option<ReturnedMessage>,
    );
}

impl<B: Held + Send> Deliver for (Completer<Outcome<B>>, B) {
    fn contents(&self) -> Option<Src> {
        self.1.contents(Seal)
    }

    fn end(
        self: Box<Self>,
        context: &JobContext,
        result: Result<Status>,
        message: Option<ReturnedMessage>,
    ) {
        context.end_request(self.0, outcome(result, self.1), message);
    }
}

impl Held for InFlight {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        retain(self)
    }

    fn contents(&self, _: Seal) -> Option<Src> {
        self.0.contents()
    }
}

/// Starts a request.
pub(super) struct Start<B, F> {
    pub comm: CommId,
    pub kind: Kind,
    pub buffer: B,
    pub begin: F,
    pub completer: Completer<Outcome<B>>,
}

/// Runs the closure that starts a request. If the endpoint refuses a collective or an agreement in
/// it, this uses up that call's turn.
///
/// The submitter learns of the refusal too late to repeat the call. Without a skipped turn, the
/// next collective here would pair with the refused one at the other ranks.
fn begin_in_turn<R, E>(endpoint: &Endpoint, begin: impl FnOnce() -> Result<R, E>) -> Result<R, E> {
    let mut engine = endpoint.engine();
    // Forget earlier refusals. Those were returned directly to closures, which could repeat the
    // call.
    engine.parts().1.collectives.take_refused();
    engine.parts().1.recovery.agreements.take_refused();
    drop(engine);

    let started = begin();

    if started.is_err() {
        let mut engine = endpoint.engine();
        if let Some(comm) = engine.parts().1.collectives.take_refused() {
            collective::skip_turn(&mut engine, comm);
        }
        let refused = engine.parts().1.recovery.agreements.take_refused();
        drop(engine);
        if let Some(Ok(comm)) = refused.map(|id| endpoint.comm(id)) {
            comm.forgo_agreement();
        }
    }
    started
}

impl<B, F> Job for Start<B, F>
where
    B: Held + Send + 'static,
    F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send,
{
    fn run(self: Box<Self>, context: &mut JobContext) {
        let Intent { was_dropped, was_cancelled } = self.completer.intent();
        let comm = match self.kind {
            Kind::Send if was_cancelled => Err(Error::cancelled().during("send")),
            Kind::Receive if was_cancelled || was_dropped => {
                Err(Error::cancelled().during("receive"))
            }
            _ => context.endpoint.comm(self.comm),
        };
        let comm = match comm {
            Ok(comm) => comm,
            Err(error) => return self.refuse(context, error),
        };
        let Self { kind, buffer, begin, completer, .. } = *self;
        match begin_in_turn(&context.endpoint, || begin(comm, buffer)) {
            Err(failed) => context.end_refused(completer, kind, failed),
            Ok(mut request) if request.is_done() => {
                let message = request.take_message();
                context.end_request(completer, request.wait(), message);
            }
            Ok(request) => {
                context.queue.push_as(request, 0, |buffer, ticket| {
                    let before = completer.started(ticket);
                    if before.was_dropped {
                        context.hub.send(Command::Detach(ticket));
                    }
                    if before.was_cancelled {
                        context.hub.send(Command::Cancel(ticket));
                    }
                    InFlight(Box::new((completer, buffer)))
                });
            }
        }
    }

    fn refuse(self: Box<Self>, context: &JobContext, error: Error) {
        let Self { kind, buffer, begin, completer, .. } = *self;
        contain(|| drop(begin));
        context.end_refused(completer, kind, Failed { error, buffer });
    }
}

/// Calls a closure in every round until it returns a value.
pub(super) struct Watch<R, F> {
    pub check: F,
    /// Whether the job ends once its operation is cancelled or dropped.
    pub is_cancellable: bool,
    pub completer: Completer<Result<R>>,
}

impl<R: 'static, F> Watch<R, F> {
    fn end(self, context: &JobContext, result: Result<R>) {
        contain(|| drop(self.check));
        let unclaimed = result.as_ref().ok().and_then(|value| Unclaimed::of_value(value));
        context.end(self.completer, result, unclaimed);
    }
}

impl<R, F> Job for Watch<R, F>
where
    R: Send + 'static,
    F: FnMut(&Endpoint) -> Option<R> + Send + 'static,
{
    fn run(mut self: Box<Self>, context: &mut JobContext) {
        let Intent { was_dropped, was_cancelled } = self.completer.intent();
        if self.is_cancellable && (was_dropped || was_cancelled) {
            return self.refuse(context, Error::cancelled());
        }
        match (self.check)(&context.endpoint) {
            Some(value) => self.end(context, Ok(value)),
            None => context.watchers.push_back(self),
        }
    }

    fn refuse(self: Box<Self>, context: &JobContext, error: Error) {
        self.end(context, Err(error));
    }
}
