//! What waits to go to one process, and the terms of the link to it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tautline_driver::internal::heap::{Exhausted, Table};

use super::{Budget, CommId, Counters, RequestId};
use crate::matching::Place;
use crate::p2p::ping::Ping;
use crate::wire::{Channel, Head, Rejection};

/// A frame of the library's own. Notes to one process keep their order, but overtake messages.
#[derive(Clone)]
pub(crate) struct Note {
    pub head: Head,
    /// At most 1 KiB, which every link takes.
    pub payload: SmallVec<[u8; 16]>,
    /// A request whose outcome is settled, and which ends once this is on the wire.
    pub concludes: Option<RequestId>,
}

impl Note {
    pub fn new(head: Head) -> Self {
        Self::with_payload(head, &[])
    }

    pub fn with_payload(head: Head, payload: &[u8]) -> Self {
        Self { head, payload: SmallVec::from_slice(payload), concludes: None }
    }
}

/// Made when a process is first talked to. Its queues may hold requests that have since ended.
#[derive(Default)]
// In this order, so that the counters share the lines that every message touches anyway.
#[repr(C)]
pub(crate) struct Link {
    pub up: bool,
    /// Whether it is on the list of links with something to send.
    pub stirred: bool,
    pub eager_limit_bytes: usize,
    pub max_payload_bytes: usize,
    /// Nothing is affordable until the link is up.
    pub budget: Budget,
    pub counters: Counters,

    /// Whether it leads to this endpoint itself.
    pub is_mirror: bool,
    /// Whether a send has been given up for want of its answer, and no answer has come since.
    pub owes_verdict: bool,
    pub ping: Ping,
    /// Why it must be cut: something that it had to carry could not be queued.
    pub doom: Option<Rejection>,
    pub notes: VecDeque<Note>,
    /// Sends whose envelope has yet to leave, in matching order.
    pub envelopes: VecDeque<RequestId>,
    /// Sends whose data has been asked for.
    pub streams: VecDeque<RequestId>,
    /// Receives whose read has yet to be posted.
    pub pulls: VecDeque<RequestId>,

    /// Where the peer's unmatched offers are, by its name for the send.
    pub offers: FxHashMap<u64, (CommId, Channel, Place)>,
    /// The peer's own limit on open requests, which bounds those.
    pub max_offers: usize,
    /// More notes than the requests of both ends could call for.
    pub max_notes: usize,
}

impl Link {
    /// `false` if the link is doomed instead.
    pub fn queue_note(&mut self, note: Note) -> bool {
        if self.up && self.notes.len() >= self.max_notes && !self.is_mirror {
            self.doom = Some("it asks for answers and does not read them".into());
        }
        self.queue(|link| &mut link.notes, note)
    }

    /// Adds to one of its queues. `false` if the link is doomed instead.
    #[inline]
    pub fn queue<T>(&mut self, queue: impl Fn(&mut Self) -> &mut VecDeque<T>, item: T) -> bool {
        // The mirror cannot be cut, and is emptied in every call. A queue's first few places are
        // part of the link's own cost, so that a refusal can be told to anybody.
        let may_refuse = !self.is_mirror && queue(self).capacity() > 0;
        if self.doom.is_none() && may_refuse && queue(self).make_room(1).is_err() {
            self.doom = Some(Exhausted.into());
        }
        let lives = self.doom.is_none();
        queue(self).extend(lives.then_some(item));
        lives
    }

    /// Whether a message of this length can go whole, ahead of its receive.
    #[inline(always)]
    pub fn is_eager(&self, len: usize) -> bool {
        len <= self.eager_limit_bytes && self.budget.affords(len)
    }

    /// Accounts for such a message, which has been sent.
    #[inline(always)]
    pub fn pay_for(&mut self, len: usize) {
        self.budget.pay(len);
        self.counters.count_sent(len);
    }

    /// Begins to count a run of such messages that have arrived.
    #[inline(always)]
    pub fn intake(&self) -> Intake {
        Intake { room: self.budget.room(), held: 0, messages: 0, bytes: 0 }
    }

    /// Accounts for that run. `true` once a return of budget is worth a frame.
    #[inline(always)]
    pub fn settle(&mut self, intake: Intake) -> bool {
        self.counters.count_all_received(intake.messages, intake.bytes);
        self.budget.take_in(self.budget.room() - intake.room, intake.held)
    }
}

/// A run of eager messages from one link, counted apart so that the sums stay in registers.
#[derive(Clone, Copy)]
pub(crate) struct Intake {
    /// What is left of the budget, and how much of it the unmatched ones hold.
    room: usize,
    held: usize,
    messages: u64,
    bytes: u64,
}

impl Intake {
    /// The run with one more message, unless that overruns the budget.
    #[inline(always)]
    pub fn with(self, len: usize) -> Option<Self> {
        let room = self.room.checked_sub(Budget::cost(len))?;
        Some(Self { room, messages: self.messages + 1, bytes: self.bytes + len as u64, ..self })
    }

    /// Notes that such a message has found no receive.
    #[inline(always)]
    pub fn hold(&mut self, len: usize) {
        self.held += Budget::cost(len);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.messages == 0
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_peer_that_leaves_more_answers_unread_than_it_could_need_dooms_its_link() {
        let mut link = Link { up: true, max_notes: 3, ..Link::default() };
        let queued = [(); 5].map(|()| link.queue_note(Note::new(Head::zeroed())));
        assert_eq!((queued, link.notes.len()), ([true, true, true, false, false], 3));
        assert!(matches!(link.doom, Some(Rejection::Violation(_))));
    }
}
