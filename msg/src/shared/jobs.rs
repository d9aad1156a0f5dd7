//! What handles give the pump to do, with their types erased.

use tautline_driver::contain;

use super::hub::Hub;
use super::leftover::Leftover;
use super::operation::{Completer, Intent, Nature};
use crate::api::collective;
use crate::api::recovery;
use crate::buffer::{Held, Seal, Src, retain};
use crate::error::{Delivery, Error, ErrorKind, Failed, Result};
use crate::p2p::unread::Unread;
use crate::{Comm, CommId, CompletionQueue, Endpoint, Outcome, Request, Status};

/// What jobs work on. Nothing here keeps the engine borrowed while a task is woken.
pub(super) struct Site<'a> {
    pub endpoint: &'a Endpoint,
    pub hub: &'a Hub,
}

impl Site<'_> {
    fn end<T>(&self, completer: Completer<T>, value: T, leftover: Option<Leftover>) {
        // First, so that the task which is woken finds room for its next operation.
        self.hub.note_end();
        if let Some(leftover) = completer.complete(value, leftover) {
            leftover.hand_to(&mut self.endpoint.engine());
        }
    }

    fn end_request<B>(
        &self,
        completer: Completer<Outcome<B>>,
        outcome: Outcome<B>,
        message: Option<Unread>,
    ) {
        let leftover = match &outcome {
            Err(Failed { error, .. }) if error.delivery().is_some() => unheard(error),
            _ => message.map(Leftover::Message),
        };
        self.end(completer, outcome, leftover);
    }

    /// Ends a request that has not been started.
    fn end_refused<B>(&self, completer: Completer<Outcome<B>>, nature: Nature, failed: Failed<B>) {
        let Failed { mut error, buffer } = failed;
        if nature == Nature::Send {
            error = error.with_delivery(Delivery::Undelivered);
        }
        // Its caller may count on it to go on unwatched, as all but a receive would.
        let leftover = (nature != Nature::Receive).then(|| unheard(&error)).flatten();
        self.end(completer, Err(Failed { error, buffer }), leftover);
    }
}

fn unheard(error: &Error) -> Option<Leftover> {
    (error.kind() != ErrorKind::Cancelled).then(|| Leftover::Error(error.clone()))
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
    fn contents(&self) -> Option<Src>;

    fn end(self: Box<Self>, site: &Site<'_>, result: Result<Status>, message: Option<Unread>);
}

impl<B: Held + Send> Ending for (Completer<Outcome<B>>, B) {
    fn contents(&self) -> Option<Src> {
        self.1.contents(Seal)
    }

    fn end(self: Box<Self>, site: &Site<'_>, result: Result<Status>, message: Option<Unread>) {
        site.end_request(self.0, crate::api::outcome(result, self.1), message);
    }
}

impl Held for Parcel {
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
    pub nature: Nature,
    pub buffer: B,
    pub begin: F,
    pub completer: Completer<Outcome<B>>,
}

/// Runs the closure that starts a request. Only that closure knows what it starts, so it runs even
/// if the queue has no room, and the endpoint then refuses its request.
///
/// A collective or agreement that it fails to start uses up its turn. Its caller hears too late to
/// repeat it, and the next one would take its place at the other ranks.
fn begin_in_turn<R, E>(
    endpoint: &Endpoint,
    queue: &mut Parcels,
    begin: impl FnOnce() -> Result<R, E>,
) -> Result<R, E> {
    let has_room = queue.try_reserve(endpoint, 1).is_ok();
    let mut engine = endpoint.engine();
    engine.core.requests.set_exhausted(!has_room);
    // Earlier closures have had their own refusals back at once.
    engine.protocols.collectives.take_refused();
    recovery::take_refused_agreement(&mut engine);
    drop(engine);

    let started = begin();

    let mut engine = endpoint.engine();
    engine.core.requests.set_exhausted(false);
    if started.is_err() {
        if let Some(comm) = engine.protocols.collectives.take_refused() {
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
    fn run(self: Box<Self>, site: &Site<'_>, queue: &mut Parcels) -> Option<Box<dyn Job>> {
        let view = match (self.nature, self.completer.intent()) {
            (Nature::Send, Intent::Cancel) => Err(Error::cancelled().during("send")),
            (Nature::Receive, Intent::Cancel | Intent::Dropped) => {
                Err(Error::cancelled().during("receive"))
            }
            _ => site.endpoint.comm(self.comm),
        };
        let view = match view {
            Ok(view) => view,
            Err(error) => {
                self.refuse(site, error);
                return None;
            }
        };
        let Self { nature, buffer, begin, completer, .. } = *self;
        match begin_in_turn(site.endpoint, queue, || begin(view, buffer)) {
            Err(failed) => site.end_refused(completer, nature, failed),
            Ok(mut request) if request.is_done() => {
                let message = request.take_unread();
                site.end_request(completer, request.wait(), message);
            }
            Ok(request) => {
                let mut wishes = [None, None];
                queue.push_as(request, 0, |buffer, ticket| {
                    wishes = completer.started(ticket);
                    Parcel(Box::new((completer, buffer)))
                });
                wishes.into_iter().flatten().for_each(|wish| site.hub.wish(wish));
            }
        }
        None
    }

    fn refuse(self: Box<Self>, site: &Site<'_>, error: Error) {
        let Self { nature, buffer, begin, completer, .. } = *self;
        contain(|| drop(begin));
        site.end_refused(completer, nature, Failed { error, buffer });
    }
}

/// Runs a closure until it gives a value.
pub(super) struct Watch<R, F> {
    pub check: F,
    /// Whether it is skipped once nobody wants its value.
    pub optional: bool,
    pub completer: Completer<Result<R>>,
}

impl<R: 'static, F> Watch<R, F> {
    fn end(self, site: &Site<'_>, result: Result<R>) {
        contain(|| drop(self.check));
        let leftover = result.as_ref().ok().and_then(|value| Leftover::of_value(value));
        site.end(self.completer, result, leftover);
    }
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
        self.end(site, Ok(value));
        None
    }

    fn refuse(self: Box<Self>, site: &Site<'_>, error: Error) {
        self.end(site, Err(error));
    }
}
