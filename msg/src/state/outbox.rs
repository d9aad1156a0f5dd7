//! What waits to go to one process, and the terms of the link to it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Budget, CommId, Counters, RequestId};
use crate::matching::Place;
use crate::wire::{Channel, Head};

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
}
