//! Closing an endpoint without losing a send or freeing memory that is still in use.

use std::time::{Duration, Instant};

use tautline_driver::Failure;

use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Family, News};
use crate::state::{Owner, Request, State};
use crate::wire::{Channel, Refusal};
use crate::{Cause, p2p};

pub(super) fn run(engine: &mut Borrowed<'_>, deadline: Option<Instant>) -> Result<()> {
    begin(engine);
    engine.wait_until(deadline, is_ready);
    let open = engine.core.requests.unfinished().count();
    end(engine, open, deadline)
}

/// Gives up all that only the caller could finish.
pub(crate) fn begin(engine: &mut Borrowed<'_>) {
    // Two ranks that close with unreceived sends to each other must not wait for each other.
    engine.core.closing = true;
    engine.core.news.push_back(News::Closing);
    for comm in engine.core.contexts.ids() {
        p2p::purge(&mut engine.core, comm, &[Channel::User], Refusal::Closing);
    }
    // Other ranks need a collective to finish, as they need a send to.
    let unwanted = |request: &Request| {
        matches!(request.state, State::Receive(_))
            && !matches!(request.owner, Owner::Protocol(Family::Collective, _))
    };
    engine.core.for_requests(unwanted, p2p::cancel);

    // News that has arrived must not leave with this rank.
    engine.poll_until(|_| false);
}

/// Whether nothing is open, and no peer is owed anything.
pub(crate) fn is_ready(engine: &mut Engine) -> bool {
    let all_said = |engine: &Engine| {
        let mut links =
            engine.core.processes.iter().filter_map(|(_, process)| process.link.as_ref());
        // The driver would report a note that is lost with a departing peer as an error.
        engine.courier.notes_in_flight == 0 && links.all(|link| link.notes.is_empty())
    };
    engine.core.requests.all_ended()
        && Family::ALL.into_iter().all(|family| engine.protocols.get(family).is_quiet(&engine.core))
        && all_said(engine)
}

/// Leaves. `open` is how many requests the deadline has cut short.
pub(crate) fn end(engine: &mut Engine, open: usize, deadline: Option<Instant>) -> Result<()> {
    let closed = cut(engine, deadline);
    if open > 0 {
        let why =
            format!("the deadline passed with {open} requests open, whose peers were cut off");
        return Err(Error::new(ErrorKind::TimedOut, why));
    }
    engine.unheard.take().map_or(closed, Err)
}

/// Leaves without a farewell, so that the peers see a failure.
pub(super) fn abandon(engine: &mut Engine, timeout: Duration) -> Result<()> {
    fence_all(engine);
    cut(engine, engine.now().checked_add(timeout))
}

pub(crate) fn fence_all(engine: &mut Engine) {
    for peer in engine.core.processes.iter().filter_map(|(_, process)| process.peer) {
        engine.courier.driver.fence(peer, Failure::new(Cause::Evicted, "this endpoint has closed"));
    }
}

/// Closes the driver, after which no link can reach what is still open.
fn cut(engine: &mut Engine, deadline: Option<Instant>) -> Result<()> {
    let closed = engine.courier.driver.shut_down(deadline);
    if closed.is_err() && engine.outwaits_writers {
        engine.courier.driver.await_release();
    } else if closed.is_err() {
        // A stopped peer may yet write into a buffer, which must therefore never be freed.
        engine.protocols.windows.leak();
        if !engine.core.requests.all_ended() {
            std::mem::forget(engine.queues.estates.clone());
            engine.core.requests.leak();
        }
    }
    Ok(closed?)
}
