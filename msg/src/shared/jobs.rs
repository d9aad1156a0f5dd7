//! The jobs that handles submit to the pump.

use tautline_driver::contain;

use tautline_core::{CommId, Delivery, Error, ErrorKind, Result, ReturnedMessage, Src, Status};

use super::hub::{Command, Hub};
use super::operation::Kind;
use super::slot::{BeforeStart, Completer, Intent};
use super::unclaimed::Unclaimed;
use crate::api::{Comm, CompletionQueue, Endpoint, Failed, Outcome, Request, collective, recovery};
use crate::buffer::{Held, Seal, retain};

/// What a job runs against. The engine must not be borrowed while a task is woken.
pub(super) struct JobContext<'a> {
    pub endpoint: &'a Endpoint,
    pub hub: &'a Hub,
}

impl JobContext<'_> {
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
    /// Runs the job. Returns the job if it must run again in the pump's next round.
    fn run(
        self: Box<Self>,
        context: &JobContext<'_>,
        queue: &mut InFlightQueue,
    ) -> Option<Box<dyn Job>>;

    /// Ends the job with `error`, without running the caller's closure.
    fn refuse(self: Box<Self>, context: &JobContext<'_>, error: Error);
}

pub(super) type InFlightQueue = CompletionQueue<InFlight>;

/// An open request's buffer, and where its outcome goes.
pub(super) struct InFlight(Box<dyn Deliver>);

impl InFlight {
    /// Ends the operation with its request's result.
    pub fn end(
        self,
        context: &JobContext<'_>,
        result: Result<Status>,
        message: Option<ReturnedMessage>,
    ) {
        self.0.end(context, result, message);
    }
}

/// Erases the type of the buffer in an [`InFlight`].
trait Deliver: Send {
    fn contents(&self) -> Option<Src>;

    fn end(
        self: Box<Self>,
        context: &JobContext<'_>,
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
        context: &JobContext<'_>,
        result: Result<Status>,
        message: Option<ReturnedMessage>,
    ) {
        context.end_request(self.0, crate::api::outcome(result, self.1), message);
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
    recovery::take_refused_agreement(&mut engine);
    drop(engine);

    let started = begin();

    if started.is_err() {
        let mut engine = endpoint.engine();
        if let Some(comm) = engine.parts().1.collectives.take_refused() {
            collective::skip_turn(&mut engine, comm);
        }
        if let Some(comm) = recovery::take_refused_agreement(&mut engine) {
            recovery::forgo_agreement(&mut engine, comm);
        }
    }
    started
}

impl<B, F> Job for Start<B, F>
where
    B: Held + Send + 'static,
    F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send,
{
    fn run(
        self: Box<Self>,
        context: &JobContext<'_>,
        queue: &mut InFlightQueue,
    ) -> Option<Box<dyn Job>> {
        let comm = match (self.kind, self.completer.intent()) {
            (Kind::Send, Intent::Cancel) => Err(Error::cancelled().during("send")),
            (Kind::Receive, Intent::Cancel | Intent::Dropped) => {
                Err(Error::cancelled().during("receive"))
            }
            _ => context.endpoint.comm(self.comm),
        };
        let comm = match comm {
            Ok(comm) => comm,
            Err(error) => {
                self.refuse(context, error);
                return None;
            }
        };
        let Self { kind, buffer, begin, completer, .. } = *self;
        match begin_in_turn(context.endpoint, || begin(comm, buffer)) {
            Err(failed) => context.end_refused(completer, kind, failed),
            Ok(mut request) if request.is_done() => {
                let message = request.take_message();
                context.end_request(completer, request.wait(), message);
            }
            Ok(request) => {
                let mut before = BeforeStart::default();
                let ticket = queue.push_as(request, 0, |buffer, ticket| {
                    before = completer.started(ticket);
                    InFlight(Box::new((completer, buffer)))
                });
                if before.was_dropped {
                    context.hub.send(Command::Detach(ticket));
                }
                if before.was_cancelled {
                    context.hub.send(Command::Cancel(ticket));
                }
            }
        }
        None
    }

    fn refuse(self: Box<Self>, context: &JobContext<'_>, error: Error) {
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
    fn end(self, context: &JobContext<'_>, result: Result<R>) {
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
    fn run(
        mut self: Box<Self>,
        context: &JobContext<'_>,
        _: &mut InFlightQueue,
    ) -> Option<Box<dyn Job>> {
        if self.is_cancellable && self.completer.intent() != Intent::Finish {
            self.refuse(context, Error::cancelled());
            return None;
        }
        let Some(value) = (self.check)(context.endpoint) else { return Some(self) };
        self.end(context, Ok(value));
        None
    }

    fn refuse(self: Box<Self>, context: &JobContext<'_>, error: Error) {
        self.end(context, Err(error));
    }
}
