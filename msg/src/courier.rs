//! Carries what the protocols have left in the outboxes to the driver.

use smallvec::SmallVec;
use tautline_driver::internal::heap::{Exhausted, Table};
use tautline_driver::{
    self as driver, CONTROL_PAYLOAD_BYTES, Cause, Failure, Key, Lane, Peer, Posted, Token,
};

use crate::Status;
use crate::buffer::{Segments, Src};
use crate::error::Error;
use crate::mirror::{self, Mirror};
use crate::p2p::receive::{self, Phase as Receiving};
use crate::p2p::send::{self, Offered, Phase as Sending};
use crate::p2p::{self, Mode, Outgoing};
use crate::state::{Budget, CommId, Core, Link, Note, Owner, ProcessId, RequestId};
use crate::wire::{Carriage, Channel, Greeting, Head, Kind, Offer, Rejection};

/// The token of a note that no request waits for. No request has this id.
pub(crate) const NOTE: Token = u64::MAX;

/// Requests that the library may open on top of a peer's own limit.
const LIBRARY_REQUESTS: usize = 1 << 20;

type Parts<'a> = SmallVec<[&'a [u8]; 4]>;

/// Where a message goes.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub comm: CommId,
    pub channel: Channel,
    /// In range for the communicator.
    pub to: u32,
    pub tag: u64,
}

/// How an operation has begun.
#[derive(Clone, Copy)]
pub(crate) enum Begun {
    /// It is complete, and never had a request.
    Ended(Status),
    Open(RequestId),
}

pub(crate) struct Courier {
    pub driver: driver::Endpoint,
    pub mirror: Mirror,
    /// Notes that the driver has taken but not put on the wire.
    pub notes_in_flight: usize,
    /// Keys that it has lent and has yet to revoke.
    lent: usize,
    greeting: Greeting,
    eager_limit_bytes: usize,
}

impl Courier {
    pub fn new(
        driver: driver::Endpoint,
        greeting: Greeting,
        eager_limit_bytes: Option<usize>,
    ) -> Self {
        let eager_limit_bytes = eager_limit_bytes.unwrap_or(usize::MAX);
        let (mirror, notes_in_flight, lent) = Default::default();
        Self { driver, mirror, notes_in_flight, lent, greeting, eager_limit_bytes }
    }

    /// Takes up the terms of a link that has come up. `None` is the link to this endpoint itself.
    pub fn set_up(&self, link: &mut Link, peer: Option<Peer>) {
        let info = peer.and_then(|peer| self.driver.link(peer));
        let (max_payload_bytes, theirs) = match info {
            Some(info) => (info.max_payload_bytes, bytemuck::cast(info.greeting)),
            None => (mirror::MAX_PAYLOAD_BYTES, self.greeting),
        };
        link.up = true;
        link.is_mirror = peer.is_none();
        link.max_payload_bytes = max_payload_bytes;
        link.eager_limit_bytes = self.eager_limit_bytes.min(max_payload_bytes);
        link.budget =
            Budget::new(theirs.budget_bytes as usize, self.greeting.budget_bytes as usize);
        link.max_offers = theirs.max_requests as usize + LIBRARY_REQUESTS;
        link.max_notes = 2 * (link.max_offers + self.greeting.max_requests as usize);
    }

    /// Starts a send, with no request if it completes at once.
    #[inline(never)]
    pub fn send(
        &mut self,
        core: &mut Core,
        envelope: Envelope,
        data: Segments,
        mode: Mode,
        owner: Owner,
    ) -> Result<Begun, Exhausted> {
        let Envelope { comm, channel, to: to_rank, tag } = envelope;
        data.check_whole()?;
        core.requests.make_room(&owner)?;
        if to_rank == core.contexts[comm].rank {
            self.mirror.make_room(data.len())?;
            receive::make_room_for_own(core, comm, channel, data.len())?;
        }
        let context = &core.contexts[comm];
        let (to, direct) =
            (context.members[to_rank as usize], mode == Mode::Standard && !context.detours);
        let head = Head::eager(comm.context(), channel, context.rank, tag);
        let process = &mut core.processes[to];
        let posted = match process.link.as_deref_mut() {
            Some(link) if direct && link.envelopes.is_empty() => {
                self.post_eager(process.peer, link, head, &data, core.requests.next_id())
            }
            _ => None,
        };
        let phase = match posted {
            Some(Posted::Done) => {
                return Ok(Begun::Ended(p2p::status(head.source, tag, data.len())));
            }
            Some(Posted::InFlight) => Sending::Flushing,
            Some(Posted::NoCredit) | None => Sending::Queued,
        };
        let send = Outgoing { to, to_rank, head, data, mode, attended: false, phase };
        send::start(core, comm, owner, send).map(Begun::Open)
    }

    /// Posts one frame. A link that is ending has no credit: its failure is about to be reported.
    #[inline(always)]
    pub fn post(
        &mut self,
        peer: Option<Peer>,
        lane: Lane,
        head: Head,
        parts: &[&[u8]],
        token: Option<Token>,
    ) -> Posted {
        let Some(peer) = peer else { return self.mirror.send(head.to_words(), parts) };
        self.driver.send(peer, lane, head.to_words(), parts, token).unwrap_or_else(|error| {
            self.refused(peer, &error);
            Posted::NoCredit
        })
    }

    /// Posts a note ahead of the outbox, on a link that is up.
    pub fn post_note(&mut self, core: &Core, to: ProcessId, lane: Lane, note: &Note) -> Posted {
        let peer = core.processes[to].peer;
        let posted = self.post(peer, lane, note.head, &[&note.payload], Some(NOTE));
        self.notes_in_flight += usize::from(posted == Posted::InFlight);
        posted
    }

    /// Where a process is, unless it ended before it joined.
    pub fn address_of<'a>(
        &'a self,
        core: &'a Core,
        process: ProcessId,
    ) -> Option<&'a driver::Address> {
        match core.processes[process].peer {
            Some(peer) => self.driver.peer_address(peer),
            None if process == core.processes.me => Some(self.driver.address()),
            None => core.processes.last_addresses.get(&process),
        }
    }

    /// Whatever makes the driver refuse a frame must end the link, or its requests would hang.
    #[cold]
    fn refused(&mut self, peer: Peer, error: &driver::Error) {
        if error.failure().is_none() {
            self.driver.fence(peer, Failure::new(Cause::LocalFault, error.to_string()));
        }
    }

    /// Ends a link, and drops what else has come on it.
    #[cold]
    pub fn cut(&mut self, peer: Peer, why: Rejection) {
        let failure = why.failure();
        crate::log!(warn, %peer, %failure, "a link is cut");
        // The first cause is the one reported. The second lets no later message pass for one that
        // was lost.
        for failure in [failure.clone(), Failure::new(Cause::Evicted, failure.detail())] {
            self.driver.fence(peer, failure);
        }
    }

    /// Sends a whole message, if the link's limit and budget allow that.
    #[inline(always)]
    fn post_eager(
        &mut self,
        peer: Option<Peer>,
        link: &mut Link,
        head: Head,
        data: &Segments,
        id: RequestId,
    ) -> Option<Posted> {
        if !link.is_eager(data.len()) {
            return None;
        }
        let posted = match data.pieces() {
            [only] => self.post(peer, Lane::Data, head, &[only.bytes()], Some(id.0)),
            many => self.post(
                peer,
                Lane::Data,
                head,
                &many.iter().map(Src::bytes).collect::<Parts<'_>>(),
                Some(id.0),
            ),
        };
        if posted != Posted::NoCredit {
            link.pay_for(data.len());
        }
        Some(posted)
    }

    /// Sends all that a process's link has credit for.
    pub fn pump(&mut self, core: &mut Core, process: ProcessId) {
        let peer = core.processes[process].peer;
        let Some(link) = core.processes.link(process) else { return };
        link.stirred = false;
        if !link.up {
            if let Some((peer, Err(error))) = peer.map(|peer| (peer, self.driver.connect(peer))) {
                self.refused(peer, &error);
            }
            return;
        }
        // Only once it is up, or the peer would have no link to see the end of.
        if let Some((peer, why)) = peer.zip(link.doom) {
            return self.cut(peer, why);
        }
        self.pump_notes(core, process, peer);
        self.pump_queue(
            core,
            process,
            |link| &mut link.pulls,
            |courier, core, id| courier.pull(core, peer, id),
        );
        self.pump_queue(
            core,
            process,
            |link| &mut link.envelopes,
            |courier, core, id| courier.envelope(core, peer, id),
        );
        self.pump_queue(
            core,
            process,
            |link| &mut link.streams,
            |courier, core, id| courier.stream(core, peer, id),
        );
    }

    /// Takes back the memory of sends that have ended, and of receives that have been aborted.
    pub fn take_back(&mut self, core: &mut Core) {
        while let Some((id, from)) = core.to_cancel.pop() {
            if let Some(peer) = core.processes.get(from).and_then(|process| process.peer) {
                self.driver.cancel(peer, id.0);
            }
        }
        while let Some((id, key)) = core.to_unlend.pop() {
            self.lent -= 1;
            if !matches!(self.driver.revoke(&key, id.0), Ok(Posted::InFlight)) {
                p2p::on_completion(core, id, Ok(()));
            }
        }
    }

    fn pump_notes(&mut self, core: &mut Core, process: ProcessId, peer: Option<Peer>) {
        let Some(link) = core.processes.link(process) else { return };
        while let Some(note) = link.notes.front() {
            let lane = if note.payload.len() <= CONTROL_PAYLOAD_BYTES {
                Lane::Control
            } else {
                Lane::Data
            };
            let token = note.concludes.map_or(NOTE, |id| id.0);
            match (self.post(peer, lane, note.head, &[&note.payload], Some(token)), note.concludes)
            {
                (Posted::NoCredit, _) => return,
                (Posted::Done, Some(id)) => core.requests.conclude(id),
                (Posted::InFlight, None) => self.notes_in_flight += 1,
                _ => {}
            }
            link.notes.pop_front();
        }
        if let Some(bytes) = link.budget.due()
            && self.post(peer, Lane::Control, Head::new(Kind::Budget, bytes as u64, 0), &[], None)
                != Posted::NoCredit
        {
            crate::log!(trace, ?peer, bytes, "eager budget is returned");
            link.budget.returned();
        }
    }

    /// Serves a queue from its front until `serve` runs out of credit and says `false`.
    #[inline]
    fn pump_queue(
        &mut self,
        core: &mut Core,
        process: ProcessId,
        queue: impl Fn(&mut Link) -> &mut std::collections::VecDeque<RequestId>,
        serve: impl Fn(&mut Self, &mut Core, RequestId) -> bool,
    ) {
        while let Some(&id) = core.processes.link(process).and_then(|link| queue(link).front()) {
            if !serve(self, core, id) {
                crate::log!(trace, peer = ?core.processes[process].peer, "a link has no credit");
                core.processes.counters_mut(process).credit_stalls += 1;
                return;
            }
            core.processes.link(process).and_then(|link| queue(link).pop_front());
        }
    }

    fn envelope(&mut self, core: &mut Core, peer: Option<Peer>, id: RequestId) -> bool {
        let Some(send) = core.requests.send(id) else { return true };
        let Some(link) = core.processes.link(send.to) else { return false };
        let eager = (send.mode == Mode::Standard)
            .then(|| self.post_eager(peer, link, send.head, &send.data, id));
        match eager.flatten() {
            Some(Posted::Done) => send::on_wire(core, id, Ok(())),
            Some(Posted::InFlight) => send.phase = Sending::Flushing,
            Some(Posted::NoCredit) => return false,
            None => {
                let key = peer.and_then(|peer| self.lend(peer, link, send, &mut core.to_unlend));
                return self.offer(peer, link, send, id, key);
            }
        }
        true
    }

    /// Lets the receiver read a send's data. What is not lent goes through ordinary slots, be it
    /// small, gathered, faster that way, or one key too many.
    fn lend(
        &mut self,
        peer: Peer,
        link: &Link,
        send: &Outgoing,
        to_unlend: &mut Vec<(RequestId, Key)>,
    ) -> Option<Key> {
        let [only] = send.data.pieces() else { return None };
        if only.len() <= link.eager_limit_bytes
            || self.driver.plan(peer, only.len(), send.attended) == driver::Plan::Stream
        {
            return None;
        }
        // A death ends them all at once.
        to_unlend.make_room(self.lent + 1 - to_unlend.len()).ok()?;
        self.driver.lend(peer, only.span()).ok().inspect(|_| self.lent += 1)
    }

    fn offer(
        &mut self,
        peer: Option<Peer>,
        link: &mut Link,
        send: &mut Outgoing,
        id: RequestId,
        key: Option<Key>,
    ) -> bool {
        let len = send.data.len();
        let small = len <= link.eager_limit_bytes;
        let inline =
            small && len + size_of::<Offer>() <= link.max_payload_bytes && link.budget.affords(len);
        let (offer, key_bytes) =
            (Offer { send: id.0, len: len as u64 }, key.map(|key| key.to_bytes()));
        let mut parts = Parts::from_slice(&[bytemuck::bytes_of(&offer)]);
        let carriage = if let Some(key) = &key_bytes {
            parts.push(key.as_ref());
            Carriage::Lent
        } else if inline {
            parts.extend(send.data.pieces().iter().map(Src::bytes));
            Carriage::Inline
        } else {
            Carriage::Streamed
        };
        let head = Head { kind: Kind::Offer as u8, ..send.head }.with_detail(carriage as u8);
        if self.post(peer, Lane::Data, head, &parts, None) == Posted::NoCredit {
            // No peer has seen the key, so nothing can delay or refuse this.
            let revoked = key.map(|key| self.driver.revoke(&key, NOTE));
            self.lent -= usize::from(key.is_some());
            self.notes_in_flight += usize::from(matches!(revoked, Some(Ok(Posted::InFlight))));
            return false;
        }
        crate::log!(trace, ?peer, tag = head.argument, len, ?carriage, "a message is offered");
        link.counters.count_sent(len);
        link.counters.budget_stalls += u64::from(small && !link.budget.affords(len));
        if carriage == Carriage::Inline {
            link.budget.pay(len);
        }
        drop(parts);
        send.phase = Sending::Offered(Offered::new(carriage, key));
        true
    }

    fn stream(&mut self, core: &mut Core, peer: Option<Peer>, id: RequestId) -> bool {
        let Some(Outgoing { to, data, phase, .. }) = core.requests.send(id) else { return true };
        let Sending::Streaming(stream) = phase else { return true };
        let Some(link) = core.processes.link(*to) else { return false };
        let piece_bytes = peer.map(|to| self.driver.chunk_bytes(to, stream.wanted));
        let limit = link.max_payload_bytes.min(piece_bytes.unwrap_or(usize::MAX));
        loop {
            let end = stream.wanted.min(stream.sent + limit);
            let (mut at, (mut index, mut start)) = (stream.sent, stream.piece);
            let mut parts = Parts::new();
            while at < end {
                let piece = data.pieces()[index].bytes();
                let part = &piece[at - start..piece.len().min(end - start)];
                parts.push(part);
                at += part.len();
                if at == start + piece.len() {
                    (index, start) = (index + 1, at);
                }
            }
            let last = end == stream.wanted;
            let head = Head::new(Kind::Data, stream.receive, stream.sent as u64);
            let posted = self.post(peer, Lane::Data, head, &parts, last.then_some(id.0));
            drop(parts);
            match posted {
                Posted::NoCredit => return false,
                _ if !last => (stream.sent, stream.piece) = (end, (index, start)),
                Posted::InFlight => break *phase = Sending::Flushing,
                Posted::Done => break send::on_wire(core, id, Ok(())),
            }
        }
        true
    }

    fn pull(&mut self, core: &mut Core, peer: Option<Peer>, id: RequestId) -> bool {
        let (Some(receive), Some(peer)) = (core.requests.receive(id), peer) else { return true };
        let Receiving::ToPull(matched, key) = receive.phase else { return true };
        let pulled = match self.driver.read(peer, &key, 0, &receive.into.span(), id.0) {
            Ok(Posted::NoCredit) => return false,
            Ok(Posted::InFlight) => None,
            Ok(Posted::Done) => Some(Ok(())),
            Err(error) => Some(Err(Error::from(error))),
        };
        receive.phase = Receiving::Pulling(matched, key, None);
        if let Some(pulled) = pulled {
            receive::on_pulled(core, id, pulled);
        }
        true
    }
}
