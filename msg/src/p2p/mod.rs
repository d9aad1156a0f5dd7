//! The point-to-point protocol: eager messages, and rendezvous for all else.
//!
//! These functions take frames and completions as arguments and leave what must be sent in the
//! outboxes. [`crate::courier`] does the I/O.

mod grace;
pub(crate) mod ping;
pub(crate) mod receive;
pub(crate) mod redirect;
pub(crate) mod send;
pub(crate) mod unread;

pub(crate) use grace::Grace;
pub(crate) use receive::{Incoming, Unexpected};
pub(crate) use send::{Mode, Outgoing};

use crate::Status;
use crate::error::{Error, Result};
use crate::state::{CommId, Core, ProcessId, Request, RequestId, State};
use crate::wire::{Channel, Head, Kind, Refusal, Violation, split};

/// Takes in a frame that names no context.
pub(crate) fn on_reply(
    core: &mut Core,
    from: ProcessId,
    kind: Kind,
    head: Head,
    payload: &[u8],
) -> Result<(), Violation> {
    let (subject, argument) = (RequestId(head.subject), head.argument);
    if let Some(link) = core.processes.link(from) {
        link.owes_verdict = false;
    }
    match kind {
        Kind::Clear => send::on_clear(core, from, subject, argument, split(payload)?.0),
        Kind::Taken => send::on_taken(core, from, subject),
        Kind::Refused => send::on_refused(core, from, subject, head.detail.try_into()?),
        Kind::Data => receive::on_data(core, from, subject, argument, payload),
        Kind::Abort => receive::on_abort(core, from, subject),
        Kind::Budget => {
            core.processes.link(from).map_or(Ok(()), |link| link.budget.refund(head.subject))
        }
        Kind::Pong => ping::on_pong(core, from, head.subject != 0),
        _ => Err("it sent a frame out of place"),
    }
}

/// Takes in the end of a request's driver work.
pub(crate) fn on_completion(core: &mut Core, id: RequestId, outcome: Result<()>) {
    match core.requests.get(id).map(|request| &request.state) {
        Some(State::Send(_)) => send::on_wire(core, id, outcome),
        Some(State::Receive(_)) => receive::on_pulled(core, id, outcome),
        // The outcome stands even if the peer is no longer there to hear of it.
        Some(State::Concluding(..)) => core.requests.conclude(id),
        _ => {}
    }
}

/// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not. The
/// verdict may need a call by the peer: see [`Grace`].
pub(crate) fn cancel(core: &mut Core, id: RequestId) {
    send::cancel(core, id);
    receive::cancel(core, id);
}

/// Ends a cancelled request without its peer's answer.
fn give_up(core: &mut Core, id: RequestId) {
    send::give_up(core, id);
    receive::give_up(core, id);
    core.requests.conclude_unanswered(id);
}

/// Ends a request with `error` as soon as its memory is safe. That takes no call by the peer, unless
/// a card may be reading the memory. The request may yet succeed instead.
pub(crate) fn abort(core: &mut Core, id: RequestId, error: &Error) {
    send::abort(core, id, error);
    receive::abort(core, id, error);
    core.requests.conclude_unanswered(id);
}

/// The one process without which a send or a receive cannot end well.
pub(crate) fn partner(request: &Request) -> Option<ProcessId> {
    match &request.state {
        State::Send(send) => Some(send.to),
        State::Receive(receive) => receive.needs(),
        _ => None,
    }
}

/// Why a receive from any source may never be matched, if there is reason to think so.
#[inline]
pub(crate) fn interruption(core: &mut Core, id: RequestId) -> Option<Error> {
    core.requests.receive(id).filter(|receive| receive.is_wildcard())?;
    let context = &core.contexts[core.requests.get(id)?.comm];
    Some(context.wildcard_trouble(&core.processes)?.during("receive"))
}

/// A queue has no way to say "interrupted", so such a receive ends and hands its buffer back.
pub(crate) fn end_if_interrupted(core: &mut Core, id: RequestId) {
    if let Some(error) = interruption(core, id) {
        abort(core, id, &error);
    }
}

/// Ends all that needs a process whose failure has just been recorded. Its offers stay, and fail
/// the receives that match them: a later message must not pass for one that was lost.
pub(crate) fn on_failure(core: &mut Core, process: ProcessId, error: &Error) {
    if let Some(link) = core.processes.take_link(process) {
        link.notes
            .iter()
            .filter_map(|note| note.concludes)
            .for_each(|id| core.requests.conclude(id));
    }
    let needs_it = |request: &Request| partner(request) == Some(process);
    core.for_requests(needs_it, |core, id| {
        if !redirect::rescue(core, id, error) {
            abort(core, id, error);
        }
    });
}

/// Drops a communicator's unexpected messages, returning their budget and answering their offers.
pub(crate) fn purge(core: &mut Core, comm: CommId, channels: &[Channel], why: Refusal) {
    for &channel in channels {
        while let Some(place) = core.contexts[comm].matcher(channel).oldest_message() {
            let (_, message) = receive::take_unexpected(core, comm, channel, place);
            receive::discard(core, message, why);
        }
    }
}

#[inline]
pub(crate) fn status(source: u32, tag: u64, bytes: usize) -> Status {
    Status { source: source as usize, tag, bytes }
}
