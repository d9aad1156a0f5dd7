//! Matching messages with receives, and delivering them.

use tautline_driver::log;

use super::eager::{self, Eager};
use super::rendezvous::{self, RendezvousReceiver};
use super::returned::{Returned, placeholder};
use crate::matching::{Label, Pattern};
use crate::tables::*;
use crate::types::*;

/// A message whose data is still in its frame, or in the pool.
type InPlace<'a> = Arrival<&'a [u8]>;

/// What a receive waits for, and where it puts the data.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub comm: CommId,
    pub channel: Channel,
    pub pattern: Pattern,
    pub into: Dst,
}

/// Posts a receive from a linked process, if no message is waiting.
#[inline(always)]
pub(crate) fn try_post(tables: &mut Tables, wanted: Wanted, owner: Owner) -> Option<RequestId> {
    let Wanted { comm: id, channel, pattern, into } = wanted;
    let (comm, rank) = (tables.comms.plain(id)?, pattern.source?);
    let from = *comm.members().get(rank as usize)?;
    tables.peers.link(from)?;
    comm.matcher(channel).oldest_message().is_none().then_some(())?;
    comm.hold();
    let place = comm.matcher(channel).post(pattern, tables.requests.next_id());
    let phase = || ReceivePhase::Posted { channel, place, source: Some((rank, from)) };
    Some(tables.requests.open(
        id,
        owner,
        #[inline(always)]
        || State::Receive(Incoming { into, phase: phase() }),
    ))
}

/// Takes an unexpected message out of its matcher.
#[inline]
fn take_unexpected(tables: &mut Tables, (comm, channel, place): Location) -> (Label, Unexpected) {
    let (label, message) = tables.comms[comm].matcher(channel).take_message(place);
    if let Some(send) = message.send
        && let Some(link) = tables.peers.link_mut(message.from)
    {
        link.unmatched_rts.remove(&send);
    }
    (label, message)
}

/// Takes an unexpected message out of matching, for a later [`Receiver::deliver_claimed`].
pub(crate) fn claim(tables: &mut Tables, at: Location, owner: Owner) -> RequestId {
    let (label, message) = take_unexpected(tables, at);
    let phase = ReceivePhase::Claimed(label, message);
    tables.open_request(at.0, owner, || State::Receive(Incoming { into: Dst::EMPTY, phase }))
}

#[derive(Default)]
pub(crate) struct Receiver {
    pub eager: Eager,
    pub(super) rendezvous: RendezvousReceiver,
    pub returned: Returned,
}

impl Receiver {
    /// Opens a request for a receive, which may have ended by the time this returns.
    #[inline(never)]
    pub fn open(&mut self, tables: &mut Tables, wanted: Wanted, owner: Owner) -> Result<RequestId> {
        let Wanted { comm: id, channel, pattern, into } = wanted;
        let comm = tables.comms.usable_by(id, owner)?;
        let source = pattern.source.map(|rank| comm.member(rank as usize).map(|it| (rank, it)));
        let (source, is_revoked) = (source.transpose()?, comm.is_revoked());
        let matcher = tables.comms[id].matcher(channel);
        if let Some(place) = matcher.find(pattern) {
            if let Some((status, serial, from)) = self.eager.take_kept(matcher, place, into) {
                tables.peers.release_budget(from, status.bytes);
                let request = tables.open_request(id, owner, || State::Vacant);
                let receipt = Receipt::Stored { serial, buffer: into.as_src() };
                tables.requests.finish(request, (Ok(status), receipt));
                return Ok(request);
            }
            let request = claim(tables, (id, channel, place), owner);
            self.deliver_claimed(tables, request, into);
            return Ok(request);
        }
        let place = matcher.post(pattern, tables.requests.next_id());
        let phase = ReceivePhase::Posted { channel, place, source };
        let request = tables.open_request(id, owner, || State::Receive(Incoming { into, phase }));
        if is_revoked {
            self.abort(tables, request, &Error::revoked());
        } else if let Some((_, process)) = source {
            match tables.peers.failure(process).map(Error::of_failure) {
                Some(error) => self.abort(tables, request, &error),
                None => tables.peers.watch(process),
            }
        }
        Ok(request)
    }

    /// Takes in an eager message or an RTS: gives it to a posted receive, keeps it or drops it.
    #[inline(always)]
    pub fn on_message(
        &mut self,
        tables: &mut Tables,
        frame: Frame,
        was_early: bool,
    ) -> Result<Dispatch, Rejection> {
        let Frame { from, header, payload } = frame;
        let message = match header.kind == Kind::Eager as u8 {
            true => Arrival { from, send: None, body: Body::Here(payload) },
            false => rendezvous::parse_rts(frame)?,
        };
        // A frame that came early has been counted already.
        if let (false, Some(link)) = (was_early, tables.peers.link_mut(from)) {
            link.counters.count_received(1, message.len());
            if let Body::Here(data) = message.body {
                link.budget.charge(data.len())?;
            }
        }
        let id = match tables.comms.look_up(header.subject) {
            Lookup::Known(id) => id,
            Lookup::Early => return Ok(Dispatch::Early),
            Lookup::Freed => return Ok(self.discard(tables, message, Refusal::Freed)),
        };
        let comm = &mut tables.comms[id];
        if comm.members().get(header.source as usize) != Some(&message.from) {
            // In a redirecting communicator, this is a late message from a replaced process.
            comm.is_redirecting()
                .then_some(())
                .ok_or("it sent a message in another rank's name")?;
            return Ok(self.discard(tables, message, Refusal::Withdrawn));
        }
        if comm.is_revoked() {
            return Ok(self.discard(tables, message, Refusal::Revoked));
        }
        let channel = Channel::try_from(header.channel)?;
        let label = self.eager.label(header.source, header.argument);
        if let Some(request) = comm.matcher(channel).take_receive(label) {
            self.deliver(tables, request, label, &message);
            return Ok(Dispatch::Handled);
        }
        // No receive can be posted any more, and the sender may be waiting for an answer.
        if (tables.is_closing || comm.is_freed()) && channel == Channel::User {
            let why = if tables.is_closing { Refusal::Closing } else { Refusal::Freed };
            return Ok(self.discard(tables, message, why));
        }
        self.keep(tables, (id, channel), label, &message).map(|()| Dispatch::Handled)
    }

    fn keep(
        &mut self,
        tables: &mut Tables,
        (comm, channel): (CommId, Channel),
        label: Label,
        message: &InPlace,
    ) -> Result<(), Rejection> {
        let matcher = tables.comms[comm].matcher(channel);
        // The loopback cannot be cut, so a send to this rank is admitted when it starts.
        if message.from != tables.peers.me() {
            let len = if let Body::Here(data) = message.body { data.len() } else { 0 };
            self.eager.admit(matcher, len)?;
        }
        let rts = message.send.zip(tables.peers.link_mut(message.from));
        if let Some((send, link)) = &rts
            && (link.unmatched_rts.len() >= link.terms.max_unmatched_rts
                || link.unmatched_rts.contains_key(send))
        {
            return Err("it repeated an RTS, or has more open than its own limit allows".into());
        }
        let place = matcher.keep(label, message.map(|data| self.eager.pool.copy(data)));
        if let Some((send, link)) = rts {
            link.unmatched_rts.insert(send, (comm, channel, place));
        }
        Ok(())
    }

    /// Gives a claimed message its buffer. A claim that has failed meanwhile stays failed.
    pub fn deliver_claimed(&mut self, tables: &mut Tables, id: RequestId, into: Dst) {
        let Some(receive) = tables.requests.receive(id) else { return };
        let ReceivePhase::Claimed(label, message) = &receive.phase else { return };
        let matched = Matched { from: message.from, send: 0, label: *label, len: message.len() };
        receive.into = into;
        if let Body::Returned { .. } = message.body {
            return self.deliver_returned(tables, id, matched, into);
        }
        // A placeholder phase lets the message be moved out. `deliver` overwrites it.
        if let ReceivePhase::Claimed(label, message) =
            std::mem::replace(&mut receive.phase, ReceivePhase::Streaming(matched, 0))
        {
            self.deliver(tables, id, label, &message.map(|data| data));
            if let Body::Here(bytes) = message.body {
                self.eager.pool.recycle(bytes);
            }
        }
    }

    #[cold]
    fn deliver_returned(&mut self, tables: &mut Tables, id: RequestId, of: Matched, into: Dst) {
        let Matched { label, len, .. } = of;
        let end = match self.returned.collect(id, label.serial) {
            None => return,
            Some(Ok(data)) => {
                let stored = into.part(0, data.len().min(into.len()));
                stored.write(0, &data[..stored.len()]);
                Receipt::of(label, len, stored, || Some(data))
            }
            Some(Err(error)) => {
                let error = error.during("receive").with_peer(label.source as usize);
                (Err(error), Receipt::failed(label, len, None))
            }
        };
        tables.requests.finish(id, end);
    }

    /// Gives a message to the receive that has matched it, whose phase owns nothing.
    #[inline(always)]
    fn deliver(&mut self, tables: &mut Tables, id: RequestId, label: Label, message: &InPlace) {
        if let Body::Here(data) = message.body {
            tables.peers.release_budget(message.from, data.len());
        }
        match (message.send, &message.body) {
            (None, &Body::Here(data)) => eager::store(&mut tables.requests, id, label, data),
            (send, _) => {
                let send = send.expect("a message whose data is elsewhere came as an RTS");
                let matched = Matched { from: message.from, send, label, len: message.len() };
                self.answer_rts(tables, id, matched, message);
            }
        }
    }

    /// Answers an RTS that a receive has matched: at once if no data need move, or else by fetching.
    fn answer_rts(&mut self, tables: &mut Tables, id: RequestId, rts: Matched, message: &InPlace) {
        let Matched { label: label @ Label { source, tag, .. }, len, .. } = rts;
        log!(trace, source, tag, len, "an RTS is matched");
        let Some(request) = tables.requests.get_mut(id) else { return };
        let is_callers = !matches!(request.owner, Owner::Service(_));
        let State::Receive(receive) = &mut request.state else { return };
        let into = receive.into.part(0, len.min(receive.into.len() as u64) as usize);
        let phase = || match message.body {
            Body::Read(key) => ReceivePhase::ReadQueued(rts, key),
            _ => ReceivePhase::Streaming(rts, 0),
        };
        if let Body::Here(data) = message.body {
            return rendezvous::send_fin(tables, id, rts, eager::copy_out(label, data, into));
        }
        *receive = Incoming { into, phase: phase() };
        if (into.len() as u64) < len
            && is_callers
            && let Some(fetcher) = self.returned.spill(tables, (id, rts), phase())
        {
            self.assign(tables, id, label, placeholder(tables, label, len));
            self.fetch(tables, fetcher);
        } else if into.len() == 0 {
            rendezvous::send_fin(tables, id, rts, Receipt::of(label, len, into, || None));
        } else {
            self.fetch(tables, id);
        }
    }

    pub fn fetch(&mut self, tables: &mut Tables, id: RequestId) {
        if let Err(error) = RendezvousReceiver::fetch(tables, id) {
            self.abort(tables, id, &error);
        }
    }

    /// Gives a returned message to a receive that is in no matcher.
    fn assign(&mut self, tables: &mut Tables, id: RequestId, label: Label, message: Unexpected) {
        let receive = tables.requests.receive(id).expect("a matched receive is open");
        receive.phase = ReceivePhase::Claimed(label, message);
        let into = receive.into;
        self.deliver_claimed(tables, id, into);
    }

    /// Lets the returned messages be matched again.
    #[cold]
    pub fn put_back(&mut self, tables: &mut Tables) {
        for (id, label, message) in self.returned.take_due() {
            let refusal = match tables.comms.get(id).is_some().then(|| &mut tables.comms[id]) {
                None => Refusal::Freed,
                Some(comm) if comm.is_revoked() => Refusal::Revoked,
                Some(comm) => match comm.matcher(Channel::User).take_receive(label) {
                    Some(request) => {
                        self.assign(tables, request, label, message);
                        continue;
                    }
                    None if comm.is_freed() => Refusal::Freed,
                    None if tables.is_closing => Refusal::Closing,
                    None => {
                        let link = tables.peers.link_mut(message.from);
                        let rts = message.send.zip(link);
                        let place = comm.matcher(Channel::User).put_back(label, message);
                        if let Some((send, link)) = rts {
                            link.unmatched_rts.insert(send, (id, Channel::User, place));
                        }
                        continue;
                    }
                },
            };
            self.discard(tables, message, refusal);
        }
    }

    /// Drops a message that will never be received: returns its budget, and answers its RTS.
    fn discard<D: std::ops::Deref<Target = [u8]>>(
        &mut self,
        tables: &mut Tables,
        message: Arrival<D>,
        why: Refusal,
    ) -> Dispatch {
        match &message.body {
            Body::Here(data) => tables.peers.release_budget(message.from, data.len()),
            Body::Returned { serial, .. } => self.returned.forget(*serial),
            Body::Stream { .. } | Body::Read(_) => {}
        }
        if let Some(send) = message.send {
            rendezvous::refuse(&mut tables.peers, message.from, send, why);
        }
        Dispatch::Handled
    }

    /// Drops a communicator's unexpected messages on some channels.
    pub fn purge(&mut self, tables: &mut Tables, comm: CommId, channels: &[Channel], why: Refusal) {
        for &channel in channels {
            while let Some(place) = tables.comms[comm].matcher(channel).oldest_message() {
                let (_, message) = take_unexpected(tables, (comm, channel, place));
                self.discard(tables, message, why);
            }
        }
    }

    /// Gives an RTS back to its sender, unless it has been matched.
    pub fn on_withdraw(
        &mut self,
        tables: &mut Tables,
        Frame { from, header, .. }: Frame,
    ) -> Dispatch {
        match tables.peers.link(from).and_then(|link| link.unmatched_rts.get(&header.argument)) {
            _ if matches!(tables.comms.look_up(header.subject), Lookup::Early) => Dispatch::Early,
            Some(&at) => {
                let (_, message) = take_unexpected(tables, at);
                self.discard(tables, message, Refusal::Withdrawn)
            }
            None => Dispatch::Handled,
        }
    }

    /// Fails a receive, as soon as the driver has let go of its buffer.
    pub fn abort(&mut self, tables: &mut Tables, id: RequestId, error: &Error) {
        let receive = tables.requests.receive(id);
        if receive.is_some_and(|receive| !self.rendezvous.stop_read(id, receive, error)) {
            self.fail(tables, id, error);
        }
    }

    /// Fails an open receive whose buffer the driver does not have, and tells a sender that waits.
    pub fn fail(&mut self, tables: &mut Tables, id: RequestId, error: &Error) {
        let Some(request) = tables.requests.get_mut(id) else { return };
        let comm = request.comm;
        let State::Receive(receive) = std::mem::replace(&mut request.state, State::Vacant) else {
            unreachable!("only an open receive is failed");
        };
        let why =
            if error.kind() == ErrorKind::Revoked { Refusal::Revoked } else { Refusal::Withdrawn };
        let (source, receipt) = match receive.phase {
            ReceivePhase::Posted { channel, place, source } => {
                tables.comms[comm].matcher(channel).unpost(place);
                (source.map(|(rank, _)| rank), Receipt::None)
            }
            ReceivePhase::Claimed(label, message) => {
                let receipt = Receipt::failed(label, message.len(), None);
                self.discard(tables, message, why);
                (Some(label.source), receipt)
            }
            ReceivePhase::ReadQueued(matched, _)
            | ReceivePhase::Reading(matched, ..)
            | ReceivePhase::Streaming(matched, _) => {
                rendezvous::refuse(&mut tables.peers, matched.from, matched.send, why);
                (Some(matched.label.source), Receipt::failed(matched.label, matched.len, None))
            }
        };
        let error = source.into_iter().fold(error.clone(), |it, rank| it.with_peer(rank as usize));
        tables.requests.finish(id, (Err(error.during("receive")), receipt));
    }
}
