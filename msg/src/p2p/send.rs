//! The sender's side.

use std::collections::VecDeque;

use tautline_driver::Key;
use tautline_driver::internal::heap::{Exhausted, Table};

use super::{redirect, status};
use crate::Status;
use crate::buffer::Segments;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::protocol::Family;
use crate::state::{CommId, Core, LastStep, Note, Owner, ProcessId, RequestId, Requests, State};
use crate::wire::{Carriage, Head, Kind, Refusal, Violation};

/// When a send is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Once the message is on the wire.
    Standard,
    /// Once a receive has also matched it.
    Synchronous,
    /// As that, for a send that a dead incarnation of the receiver may have seen.
    Repeated,
}

pub(crate) struct Outgoing {
    pub to: ProcessId,
    pub to_rank: u32,
    /// The head of its eager frame, from which the others are made.
    pub head: Head,
    pub data: Segments,
    pub mode: Mode,
    /// Whether the sender waits for it, and so has time to copy.
    pub attended: bool,
    pub phase: Phase,
}

pub(crate) enum Phase {
    /// The envelope waits for credit or for the link.
    Queued,
    /// The driver has the last of it, but has yet to put it on the wire.
    Flushing,
    Offered(Offered),
    Streaming(Stream),
    /// Waits for a replacement of its receiver, and perhaps for the end of driver work.
    Parked {
        in_driver: bool,
    },
}

pub(crate) struct Offered {
    pub carriage: Carriage,
    /// While a card serves this, the request ends only on the peer's word or failure: a card may
    /// honour a revoked key, or end the link over it.
    pub key: Option<Key>,
    withdrawn: bool,
    /// The error with which it is to end, unless it gets through first.
    doom: Option<Error>,
}

pub(crate) struct Stream {
    pub receive: u64,
    pub wanted: usize,
    pub sent: usize,
    /// The piece that the next byte is in, and that piece's offset in the message.
    pub piece: (usize, usize),
}

impl Offered {
    pub fn new(carriage: Carriage, key: Option<Key>) -> Self {
        Self { carriage, key, withdrawn: false, doom: None }
    }
}

impl Outgoing {
    /// Whether the caller has asked for it back.
    pub(super) fn is_withdrawn(&self) -> bool {
        matches!(self.phase, Phase::Offered(Offered { withdrawn: true, .. }))
    }

    #[inline]
    pub fn status(&self) -> Status {
        status(self.head.source, self.head.argument, self.data.len())
    }

    fn error(&self, error: Error, delivery: Delivery) -> Error {
        let delivery = if self.mode == Mode::Repeated { Delivery::Possibly } else { delivery };
        let is_undecided = error.kind() == ErrorKind::Cancelled && delivery == Delivery::Possibly;
        let error = if is_undecided { undecided() } else { error };
        error.during("send").with_peer(self.to_rank as usize).with_delivery(delivery)
    }

    pub fn delivery(&self) -> Delivery {
        match &self.phase {
            Phase::Queued | Phase::Streaming(_) | Phase::Parked { .. } => Delivery::Undelivered,
            // An empty message is all in its offer.
            Phase::Offered(Offered { carriage: Carriage::Streamed, .. }) if self.data.len() > 0 => {
                Delivery::Undelivered
            }
            Phase::Offered(_) | Phase::Flushing => Delivery::Possibly,
        }
    }
}

/// `Cancelled` would promise that the send had no effect.
fn undecided() -> Error {
    Error::new(ErrorKind::Abandoned, "it was cancelled before its receiver had answered")
}

/// Opens a request for a send that could not be completed at once. Only one that has yet to be
/// posted can be refused.
pub(crate) fn start(
    core: &mut Core,
    comm: CommId,
    owner: Owner,
    send: Outgoing,
) -> Result<RequestId, Exhausted> {
    let to = send.to;
    if !matches!(send.phase, Phase::Queued) {
        return Ok(core.open_request(comm, owner, State::Send(send)));
    }
    if let Some(link) = core.processes.link(to) {
        make_room(&mut link.envelopes, &mut core.requests)?;
    }
    redirect::make_room(core, comm, send.to_rank)?;
    let id = core.open_request(comm, owner, State::Send(send));
    if core.contexts[comm].revoked {
        abort(core, id, &Error::revoked());
    } else if core.contexts[comm].detours && redirect::enlist(core, comm, id) {
        return Ok(id);
    } else if let Some(link) = core.processes.stir(to) {
        link.envelopes.push_back(id);
    } else if let Some(error) = core.processes[to].failure.as_ref().map(Error::of_failure) {
        abort(core, id, &error);
    }
    Ok(id)
}

/// Notes that the sender will wait for a send that it has just started.
pub(crate) fn attend(core: &mut Core, id: RequestId) {
    if let Some(send) = core.requests.send(id) {
        send.attended = true;
    }
}

/// Sends that have ended stay behind in a queue, and must not pile up in one that stands still.
#[inline]
pub(super) fn make_room(
    queue: &mut VecDeque<RequestId>,
    requests: &mut Requests,
) -> Result<(), Exhausted> {
    if queue.len() < queue.capacity() {
        return Ok(());
    }
    queue.retain(|&id| requests.send(id).is_some());
    queue.make_room(queue.len().max(1))
}

/// Ends a send, once the driver has taken back whatever it lent.
fn end(core: &mut Core, id: RequestId, outcome: Result<(), (Error, Delivery)>) {
    let Some(send) = core.requests.send(id) else { return };
    let outcome =
        outcome.map(|()| send.status()).map_err(|(error, delivery)| send.error(error, delivery));
    match send.phase {
        Phase::Offered(Offered { key: Some(key), .. }) => {
            core.requests.settle(id, outcome, LastStep::Release);
            core.to_unlend.push((id, key));
        }
        Phase::Parked { in_driver: true } => core.requests.settle(id, outcome, LastStep::Release),
        _ => core.requests.finish(id, outcome),
    }
}

/// The send that a peer's reply names. A stale name finds nothing, as a send can end early.
fn named(
    core: &mut Core,
    from: ProcessId,
    id: RequestId,
) -> Result<Option<&mut Outgoing>, Violation> {
    match core.requests.send(id) {
        Some(send) if send.to != from => Err("it answered a send that went to another rank"),
        send => Ok(send),
    }
}

pub(crate) fn on_wire(core: &mut Core, id: RequestId, outcome: Result<()>) {
    if let Err(error) = &outcome {
        redirect::rescue(core, id, error);
    }
    if let Some(Outgoing { phase: Phase::Parked { in_driver }, .. }) = core.requests.send(id) {
        *in_driver = false;
        return core.schedule(Family::Fault);
    }
    end(core, id, outcome.map_err(|error| (error, Delivery::Possibly)));
}

pub(super) fn on_clear(
    core: &mut Core,
    from: ProcessId,
    id: RequestId,
    receive: u64,
    wanted: u64,
) -> Result<(), Violation> {
    let Some(send) = named(core, from, id)? else {
        core.processes.note(from, Note::new(Head::new(Kind::Abort, receive, 0)));
        return Ok(());
    };
    let offered =
        matches!(send.phase, Phase::Offered(Offered { carriage: Carriage::Streamed, .. }));
    if !offered || !(1..=send.data.len() as u64).contains(&wanted) {
        return Err("it asked for data that was not on offer");
    }
    send.phase =
        Phase::Streaming(Stream { receive, wanted: wanted as usize, sent: 0, piece: (0, 0) });
    if let Some(link) = core.processes.stir(from) {
        // If the link is doomed instead, its end fails the send.
        link.queue(|link| &mut link.streams, id);
    }
    Ok(())
}

pub(super) fn on_taken(core: &mut Core, from: ProcessId, id: RequestId) -> Result<(), Violation> {
    match named(core, from, id)?.map(|send| &send.phase) {
        Some(Phase::Offered(_)) => end(core, id, Ok(())),
        Some(_) => return Err("it took a message that was not on offer"),
        None => {}
    }
    Ok(())
}

pub(super) fn on_refused(
    core: &mut Core,
    from: ProcessId,
    id: RequestId,
    why: Refusal,
) -> Result<(), Violation> {
    let (doom, withdrawn) = match named(core, from, id)?.map(|send| &mut send.phase) {
        Some(Phase::Offered(offered)) => (offered.doom.take(), offered.withdrawn),
        Some(Phase::Streaming(_)) => (None, false),
        Some(Phase::Queued) => return Err("it refused a message that was not on offer"),
        Some(Phase::Flushing | Phase::Parked { .. }) | None => return Ok(()),
    };
    let rank = core.requests.send(id).map_or(0, |send| send.to_rank as usize);
    let abandoned = |why| Error::new(ErrorKind::Abandoned, why);
    let error = doom.unwrap_or_else(|| match why {
        _ if withdrawn => Error::cancelled(),
        Refusal::Revoked => Error::revoked(),
        Refusal::Withdrawn => abandoned("the receiver gave the message up"),
        Refusal::Freed => abandoned("the receiver has freed the communicator").with_rank(rank),
        Refusal::Closing => abandoned("the receiver is closing its endpoint").with_rank(rank),
    });
    let comm = core.requests.get(id).map(|request| request.comm);
    end(core, id, Err((error, Delivery::Undelivered)));
    // Whoever sees this error must also find the communicator revoked.
    if let (Refusal::Revoked, Some(comm)) = (why, comm) {
        crate::fault::revoke::mark(core, comm);
    }
    Ok(())
}

fn withdraw(core: &mut Core, id: RequestId) {
    if let Some(Outgoing { to, head, phase: Phase::Offered(offered), .. }) = core.requests.send(id)
        && !std::mem::replace(&mut offered.withdrawn, true)
    {
        let (to, head) = (*to, Head { kind: Kind::Withdraw as u8, argument: id.0, ..*head });
        // The receiver must hear of a revoke first, or a later message would pass for this one.
        let comm = core.requests.get(id).map(|request| request.comm);
        if let Some(comm) = comm.filter(|&comm| core.contexts[comm].revoked) {
            crate::fault::revoke::tell(core, to, comm);
        }
        core.processes.note(to, Note::new(head));
    }
}

pub(super) fn cancel(core: &mut Core, id: RequestId) {
    match core.requests.send(id).map(|send| &send.phase) {
        Some(Phase::Queued | Phase::Parked { .. }) => abort(core, id, &Error::cancelled()),
        Some(Phase::Offered(_)) => withdraw(core, id),
        _ => {}
    }
}

pub(super) fn give_up(core: &mut Core, id: RequestId) {
    let Some(send) = core.requests.send(id) else { return };
    if let (true, Some(link)) = (send.is_withdrawn(), core.processes.link(send.to)) {
        link.owes_verdict = true;
    }
    end_alone(core, id, &Error::cancelled(), Delivery::Possibly);
}

pub(super) fn abort(core: &mut Core, id: RequestId, error: &Error) {
    if let Some(delivery) = core.requests.send(id).map(|send| send.delivery()) {
        end_alone(core, id, error, delivery);
    }
}

/// Ends a send with no word from its receiver. A receive that has matched it, or does so before it
/// hears, fails: a stream is aborted, and a key is revoked before the buffer goes back.
fn end_alone(core: &mut Core, id: RequestId, error: &Error, delivery: Delivery) {
    withdraw(core, id);
    let Some(send) = core.requests.send(id) else { return };
    match &mut send.phase {
        Phase::Offered(Offered { key: Some(key), doom, .. })
            if key.is_on_card() && core.processes[send.to].failure.is_none() =>
        {
            doom.get_or_insert_with(|| error.clone());
            return;
        }
        Phase::Streaming(stream) => {
            core.processes.note(send.to, Note::new(Head::new(Kind::Abort, stream.receive, 0)));
        }
        _ => {}
    }
    end(core, id, Err((error.clone(), delivery)));
}
