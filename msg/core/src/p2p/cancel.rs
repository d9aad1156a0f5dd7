//! Cancelling a receive without losing its message, and how long a cancel waits for a peer.
//!
//! Only the receiver knows whether it has matched an RTS, and only the sender can finish a message
//! that has been matched. A peer that is in the library answers at once, and the outcome is exact.
//! A peer that computes is not waited for: this rank then gives the request up alone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::receive::Receiver;
use super::returned::placeholder;
use crate::matching::Label;
use crate::tables::*;
use crate::types::{Error, ErrorKind, RequestId};

/// Far above a round trip and a scheduler's time slice, and small beside a deadline for a hang.
const GRACE: Duration = Duration::from_millis(50);

/// The cancelled requests that may still be open, each with the end of its grace, oldest first.
#[derive(Default)]
pub(super) struct CancelTimer(VecDeque<(RequestId, Instant)>);

impl CancelTimer {
    pub fn start(&mut self, requests: &Requests, id: RequestId, now: Instant) {
        while self.0.front().is_some_and(|&(oldest, _)| requests.is_done(oldest)) {
            self.0.pop_front();
        }
        self.0.push_back((id, now + GRACE));
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.0.front().map(|&(_, end)| end)
    }

    /// The next request whose grace has ended.
    pub fn pop_expired(&mut self, now: Instant) -> Option<RequestId> {
        self.alarm().filter(|&end| end <= now)?;
        self.0.pop_front().map(|(id, _)| id)
    }
}

/// Ends a receive as cancelled, unless it is fetching. A message that it has claimed is returned.
pub(crate) fn unless_fetching(receiver: &mut Receiver, tables: &mut Tables, id: RequestId) {
    let Some(Request { comm, state, .. }) = tables.requests.get_mut(id) else { return };
    match state {
        State::Receive(Incoming { phase: ReceivePhase::Posted { .. }, .. }) => {
            receiver.fail(tables, id, &Error::cancelled());
        }
        State::Receive(Incoming { phase: ReceivePhase::Claimed(..), .. }) => {
            if let State::Receive(Incoming {
                phase: ReceivePhase::Claimed(label, message), ..
            }) = std::mem::replace(state, State::Vacant)
            {
                receiver.returned.add_unexpected(*comm, label, message);
                end_cancelled(&mut tables.requests, id, label);
            }
        }
        _ => {}
    }
}

/// Returns whatever message a receive has matched, since nobody will take its outcome. The
/// receive's buffer must stay readable until it has ended.
pub(crate) fn reclaim(receiver: &mut Receiver, tables: &mut Tables, id: RequestId) {
    if receiver.returned.is_fetcher(id) {
        return;
    }
    if let Some(message) = tables.requests.take_message(id) {
        return receiver.returned.add(tables, message);
    }
    if let Some(Request { comm, state: State::Receive(receive), .. }) = tables.requests.get(id) {
        match receive.fetching() {
            Some(matched) => receiver.returned.add_arriving(tables, *comm, matched, id),
            None => unless_fetching(receiver, tables, id),
        }
    }
}

/// Ends a cancelled receive whose message is still arriving. A caller's message is returned.
pub(super) fn give_up(receiver: &mut Receiver, tables: &mut Tables, id: RequestId) {
    let Some(Request { owner, state: State::Receive(receive), .. }) = tables.requests.get(id)
    else {
        return;
    };
    match receive.phase {
        _ if tables.is_closing || matches!(owner, Owner::Service(_)) => {
            receiver.abort(tables, id, &stalled());
        }
        ReceivePhase::ReadQueued(matched, key) => {
            hand_over(receiver, tables, (id, matched), ReceivePhase::ReadQueued(matched, key));
        }
        ReceivePhase::Streaming(matched, received) => {
            hand_over(receiver, tables, (id, matched), ReceivePhase::Streaming(matched, received));
        }
        // Stop the read first. It is handed over once the driver has let go of the buffer.
        ReceivePhase::Reading(..) => receiver.abort(tables, id, &Error::cancelled()),
        ReceivePhase::Posted { .. } | ReceivePhase::Claimed(..) => {}
    }
}

/// Ends a receive as cancelled, and returns its message. A fetcher goes on from `phase`.
pub(super) fn hand_over(
    receiver: &mut Receiver,
    tables: &mut Tables,
    (id, matched): (RequestId, Matched),
    phase: ReceivePhase,
) {
    let Some(&Request { comm, state: State::Receive(Incoming { into, .. }), .. }) =
        tables.requests.get(id)
    else {
        return;
    };
    let received = if let ReceivePhase::Streaming(_, bytes) = phase { Some(bytes) } else { None };
    let was_returned = receiver.returned.is_fetcher(id);
    let opened = receiver.returned.open_fetcher(tables, (id, matched), into.len(), phase);
    let Some((fetcher, buffer)) = opened else { return receiver.fail(tables, id, &stalled()) };
    match received {
        Some(received) => {
            buffer.write(0, into.part(0, received).as_src().bytes());
            receiver.returned.divert(id, fetcher);
            end_cancelled(&mut tables.requests, id, matched.label);
        }
        None => {
            end_cancelled(&mut tables.requests, id, matched.label);
            receiver.fetch(tables, fetcher);
        }
    }
    if !was_returned {
        let message = placeholder(tables, matched.label, matched.len);
        receiver.returned.add_unexpected(comm, matched.label, message);
        receiver.put_back(tables);
    }
}

fn end_cancelled(requests: &mut Requests, id: RequestId, label: Label) {
    let error = Error::cancelled().during("receive").with_peer(label.source as usize);
    requests.finish(id, (Err(error), Receipt::None));
}

fn stalled() -> Error {
    let why = "it was cancelled while its message was arriving, and the sender did not go on";
    Error::new(ErrorKind::Abandoned, why)
}
