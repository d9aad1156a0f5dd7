//! One end of a link: its send queue, its credits and what waits to be polled.

use std::collections::VecDeque;

use super::card::Transfer;
use super::counters::Traffic;
use super::events::EventId;
use super::settings::Settings;
use super::wire::{Body, Packet};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::credit::{Credits, Window};
use crate::types::{Failure, Lane, Operation, Peer, Token};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// The acceptor's end, before its endpoint has seen the request.
    #[default]
    Unclaimed,
    Dialing,
    Up,
    /// Delivers the frames that have arrived, and then closes.
    Ending,
    Closed,
}

/// What a refused post lacked. Each need includes the needs listed before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Slot,
    ControlCredit,
    DataCredit,
}

/// An entry of the completion queue.
pub(super) enum WorkCompletion {
    Received(Body),
    /// All sends up to this one have arrived.
    Sent(u64),
    Transferred(u64),
}

#[derive(Default)]
pub(super) struct QueuePair {
    pub node: usize,
    /// The other end, which for a loopback is this one.
    pub remote: usize,
    pub peer: Option<Peer>,
    pub phase: Phase,
    /// Whether the queue pair is in the error state, where it neither sends nor receives.
    pub broken: bool,
    pub said_goodbye: bool,
    /// Whether the queue pair is in its node's `ready` list.
    pub is_ready: bool,
    /// Posted, and waiting for the doorbell.
    pub awaiting_doorbell: Vec<Packet>,
    pub in_transit: VecDeque<Packet>,
    /// How many arrivals of packets in transit a cut has blocked.
    pub blocked: u32,
    pub host_timer: Option<EventId>,
    pub completions: VecDeque<WorkCompletion>,
    pub free_receives: u32,
    pub credits: Credits,
    pub transfers: Vec<Transfer>,
    pub traffic: Traffic,
    pub refused: Option<Need>,
    /// Whether the endpoint waits for this queue pair to drain.
    pub is_draining: bool,
    depth: u64,
    /// Sends are numbered from 1. These fields hold the latest number of each kind.
    posted: u64,
    signalled: u64,
    polled: u64,
    last_frame: u64,
    tokens: VecDeque<(u64, Token)>,
}

impl QueuePair {
    pub fn new(node: usize, remote: usize, settings: &Settings) -> Self {
        let window = Window::new(settings.data_credits, settings.control_credits);
        Self {
            node,
            remote,
            free_receives: window.slots(),
            credits: Credits::new(window),
            depth: settings.queue_depth.into(),
            ..Self::default()
        }
    }

    /// Whether the card still answers the peer on this queue pair.
    pub fn is_alive(&self) -> bool {
        !self.broken && matches!(self.phase, Phase::Dialing | Phase::Up)
    }

    pub fn wants_polling(&self) -> bool {
        self.phase == Phase::Ending || self.phase == Phase::Up && !self.completions.is_empty()
    }

    /// A send holds its slot until it, or a later one, has been signalled and polled.
    pub fn has(&self, need: Need) -> bool {
        let slot = self.posted - self.polled + (self.transfers.len() as u64) < self.depth;
        let credit = match need {
            Need::Slot => true,
            Need::ControlCredit => self.credits.can_spend(Lane::Control),
            Need::DataCredit => self.credits.can_spend(Lane::Data),
        };
        self.is_alive() && slot && credit
    }

    /// Whether a post can go ahead. If not, a `Credit` event follows once it can.
    pub fn admits(&mut self, need: Need) -> bool {
        let admitted = self.has(need);
        if !admitted {
            self.refused = Some(self.refused.map_or(need, |earlier| earlier.min(need)));
        }
        admitted
    }

    /// Puts a send into the queue. Few sends are signalled, but enough that the queue always empties.
    pub fn post(&mut self, body: Body, token: Option<Token>) -> Packet {
        self.posted += 1;
        if matches!(body, Body::Frame(_)) {
            self.last_frame = self.posted;
        }
        self.tokens.extend(token.map(|token| (self.posted, token)));
        let signal = token.is_some()
            || matches!(body, Body::Probe)
            || self.posted - self.signalled >= self.depth.div_ceil(2);
        if signal {
            self.signalled = self.posted;
        }
        Packet::Send { body, signal: signal.then_some(self.posted) }
    }

    pub fn is_drained(&self) -> bool {
        self.is_alive() && self.polled >= self.last_frame && self.transfers.is_empty()
    }

    /// Whether only a further, signalled send can show that the last frame has arrived.
    pub fn needs_probe(&self) -> bool {
        self.is_draining && self.signalled < self.last_frame
    }

    /// Polls the completion of a send or of one-sided work.
    pub fn complete(&mut self, entry: &WorkCompletion, cq: &mut CompletionQueue) {
        match *entry {
            WorkCompletion::Received(_) => {}
            WorkCompletion::Sent(number) => {
                self.polled = number;
                let done = self.tokens.partition_point(|&(posted, _)| posted <= number);
                let tokens = self.tokens.drain(..done);
                cq.extend(tokens.map(|(_, token)| Entry::Finished(token, Ok(0))));
            }
            WorkCompletion::Transferred(serial) => {
                let done = self.transfers.extract_if(.., |transfer| transfer.serial == serial);
                cq.extend(done.map(|it| Entry::Finished(it.work.token, Ok(it.earlier))));
            }
        }
    }

    /// Ends all work. Completed work succeeds, and the rest fails with `failure`.
    pub fn flush(&mut self, peer: Peer, failure: &Failure, cq: &mut CompletionQueue) {
        self.broken = true;
        self.awaiting_doorbell = Vec::new();
        for entry in std::mem::take(&mut self.completions) {
            match entry {
                WorkCompletion::Received(Body::Frame(_)) => self.completions.push_back(entry),
                _ => self.complete(&entry, cq),
            }
        }
        for (_, token) in std::mem::take(&mut self.tokens) {
            cq.push_back(Entry::lost(peer, Operation::Send, token, failure));
        }
        for Transfer { work, .. } in std::mem::take(&mut self.transfers) {
            cq.push_back(Entry::lost(peer, work.action.operation(), work.token, failure));
        }
    }
}
