//! What handles give the pump to do, with their types erased.

use super::hub::Hub;
use super::operation::{Completer, Intent, Nature};
use crate::buffer::{Held, Seal, keepsake};
use crate::error::{Delivery, Error, Failed, Result};
use crate::{Comm, CommId, CompletionQueue, Endpoint, Outcome, Request, Status, collective};

/// What jobs work on. Nothing here keeps the engine borrowed while a task is woken.
pub(super) struct Site<'a> {
    pub endpoint: &'a Endpoint,
    pub hub: &'a Hub,
}

impl Site<'_> {
    fn end<T>(&self, completer: Completer<T>, value: T, error: Option<Error>) {
        // First, so that the task which is woken finds room for its next operation.
        self.hub.note_end();
        if let Some(error) = completer.complete(value, error) {
            self.endpoint.engine().overhear(Err(error));
        }
    }

    fn end_request<B>(&self, completer: Completer<Outcome<B>>, buffer: B, result: Result<Status>) {
        match result {
            Ok(status) => self.end(completer, Ok((buffer, status)), None),
            Err(error) => {
                let of_a_send = error.delivery().map(|_| error.clone());
                self.end(completer, Err(Failed { error, buffer }), of_a_send);
            }
        }
    }
}

pub(super) trait Job: Send {
    /// Returns what must be run again in the pump's next round, if anything.
    fn run(self: Box<Self>, site: &Site<'_>, queue: &mut Parcels) -> Option<Box<dyn Job>>;

    /// Ends it without running any of the caller's closures.
    fn refuse(self: Box<Self>, site: &Site<'_>, error: Error);
}

pub(super) type Parcels = CompletionQueue<Parcel>;

/// An open request's buffer, and where its outcome goes.
pub(super) struct Parcel(pub Box<dyn Ending>);

pub(super) trait Ending: Send {
    fn end(self: Box<Self>, site: &Site<'_>, result: Result<Status>);
}

impl<B: Send> Ending for (Completer<Outcome<B>>, B) {
    fn end(self: Box<Self>, site: &Site<'_>, result: Result<Status>) {
        site.end_request(self.0, self.1, result);
    }
}

impl Held for Parcel {
    fn into_keepsake(self, _: Seal) -> Option<Box<dyn Send>> {
        keepsake(self)
    }
}

/// Starts a request.
pub(super) struct Start<B, F> {
    pub comm: CommId,
    pub nature: Nature,
    pub buffer: B,
    pub begin: F,
    pub completer: Completer<Outcome<B>>,
}

/// A send that is refused this late may have been dropped, and must then be heard of on closing.
fn unstarted(nature: Nature, error: Error) -> Result<Status> {
    Err(if nature == Nature::Send { error.with_delivery(Delivery::Undelivered) } else { error })
}

impl<B, F> Job for Start<B, F>
where
    B: Held + Send + 'static,
    F: for<'e> FnOnce(Comm<'e>, B) -> Result<Request<'e, B>, Failed<B>> + Send,
{
    fn run(self: Box<Self>, site: &Site<'_>, queue: &mut Parcels) -> Option<Box<dyn Job>> {
        let Self { comm, nature, buffer, begin, completer } = *self;
        let view = match (nature, completer.intent()) {
            (Nature::Send, Intent::Cancel) => Err(Error::cancelled().during("send")),
            (Nature::Receive, Intent::Cancel | Intent::Dropped) => {
                Err(Error::cancelled().during("receive"))
            }
            _ => queue.try_reserve(site.endpoint, 1).and_then(|()| site.endpoint.comm(comm)),
        };
        let refusals = || site.endpoint.engine().protocols.collectives.refusals;
        let before = refusals();
        let (started, may_be_collective) = match view {
            Ok(view) => (begin(view, buffer), refusals() != before),
            Err(error) => (Err(Failed { error, buffer }), nature == Nature::Request),
        };
        // The next one may be on its way, and would take its place.
        if may_be_collective && started.is_err() {
            collective::forgo(&mut site.endpoint.engine(), comm);
        }
        match started {
            Err(Failed { error, buffer }) => {
                site.end_request(completer, buffer, unstarted(nature, error));
            }
            Ok(request) if request.is_done() => match request.wait() {
                Ok((buffer, status)) => site.end_request(completer, buffer, Ok(status)),
                Err(Failed { error, buffer }) => site.end_request(completer, buffer, Err(error)),
            },
            Ok(request) => {
                let mut intent = Intent::Finish;
                let ticket = queue.push_as(request, 0, |buffer, ticket| {
                    intent = completer.started(ticket);
                    Parcel(Box::new((completer, buffer)))
                });
                match intent {
                    Intent::Finish => {}
                    Intent::Cancel => queue.cancel(site.endpoint, ticket),
                    Intent::Dropped => queue.forsake(site.endpoint, ticket),
                }
            }
        }
        None
    }

    fn refuse(self: Box<Self>, site: &Site<'_>, error: Error) {
        site.end_request(self.completer, self.buffer, unstarted(self.nature, error));
    }
}

/// Runs a closure until it gives a value.
pub(super) struct Watch<R, F> {
    pub check: F,
    /// Whether it is skipped once nobody wants its value.
    pub optional: bool,
    pub completer: Completer<Result<R>>,
}

impl<R, F> Job for Watch<R, F>
where
    R: Send + 'static,
    F: FnMut(&Endpoint) -> Option<R> + Send + 'static,
{
    fn run(mut self: Box<Self>, site: &Site<'_>, _: &mut Parcels) -> Option<Box<dyn Job>> {
        if self.optional && self.completer.intent() != Intent::Finish {
            self.refuse(site, Error::cancelled());
            return None;
        }
        let Some(value) = (self.check)(site.endpoint) else { return Some(self) };
        site.end(self.completer, Ok(value), None);
        None
    }

    fn refuse(self: Box<Self>, site: &Site<'_>, error: Error) {
        site.end(self.completer, Err(error), None);
    }
}
