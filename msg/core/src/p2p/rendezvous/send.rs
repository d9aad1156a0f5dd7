//! The sender's side of a rendezvous: the RTS, the stream, and the ways in which a send ends.

use smallvec::SmallVec;
use tautline_driver::{Key, Lane, Peer, Plan, Posted, log};

use crate::net::{Net, UNOWNED};
use crate::tables::*;
use crate::types::*;

type Parts<'a> = SmallVec<[&'a [u8]; 4]>;
type SendError = (Error, Delivery);

#[derive(Default)]
pub(crate) struct RendezvousSender {
    /// The keys of sends that end once the driver has revoked them. A frame's handler cannot call
    /// the driver, which still holds that frame.
    keys_to_revoke: Vec<(RequestId, Key)>,
}

impl RendezvousSender {
    /// Posts the RTS of a queued send.
    #[inline(always)]
    pub fn post_rts(net: &mut Net, link: &mut Link, id: RequestId, send: &mut Outgoing) -> Posted {
        let (to, len, terms) = (link.peer, send.len, link.terms);
        let is_small = len <= terms.eager_limit_bytes;
        let key = to.filter(|_| !is_small).and_then(|peer| lend(net, peer, send));
        let (rts, key_bytes) = (Rts { send: id.0, len: len as u64 }, key.map(|key| key.to_bytes()));
        let fits = || link.is_eager(len) && len + size_of::<Rts>() <= terms.max_payload_bytes;
        let (mode, rest): (_, &[Src]) = match key {
            Some(_) => (RendezvousMode::Read, &[]),
            None if fits() => (RendezvousMode::Inline, &send.pieces),
            None => (RendezvousMode::Stream, &[]),
        };
        let header = FrameHeader { kind: Kind::Rts as u8, ..send.header }.with_detail(mode as u8);
        let rts = bytemuck::bytes_of(&rts);
        let mut post = |parts: &[&[u8]]| net.post(to, Lane::Data, header, parts, None);
        let posted = match (&key_bytes, rest) {
            (Some(key), _) => post(&[rts, key.as_ref()]),
            (None, [only]) => post(&[rts, only.bytes()]),
            _ => post(&Parts::from_iter([rts].into_iter().chain(rest.iter().map(Src::bytes)))),
        };
        if posted == Posted::NoCredit {
            // No peer has seen the key, so the send need not wait for its revocation.
            if let Some(Ok(revoked)) = key.map(|key| net.driver_mut().revoke(&key, UNOWNED)) {
                net.count_unowned(revoked);
            }
            return posted;
        }
        log!(trace, peer = ?to, tag = header.argument, len, ?mode, "an RTS is sent");
        link.counters.count_sent(len);
        link.counters.budget_stalls += u64::from(is_small && !link.budget.affords(len));
        if mode == RendezvousMode::Inline {
            link.budget.pay(len);
        }
        send.phase = SendPhase::RtsSent(RtsSent { mode, key, is_withdrawn: false, error: None });
        posted
    }

    /// Takes in a CTS, which asks for the start of a message as a stream.
    pub fn on_cts(tables: &mut Tables, frame: Frame) -> Result<(), Violation> {
        let (from, id) = (frame.from, RequestId(frame.header.subject));
        let (receive, wanted) = (frame.header.argument, split::<u64>(frame.payload)?.0);
        let Some(send) = answered(&mut tables.requests, frame)? else {
            abort_stream(&mut tables.peers, from, receive);
            return Ok(());
        };
        let awaits_cts =
            matches!(send.phase, SendPhase::RtsSent(RtsSent { mode: RendezvousMode::Stream, .. }));
        if !awaits_cts || !(1..=send.len as u64).contains(&wanted) {
            return Err("it sent a CTS that fits no open RTS");
        }
        let wanted = wanted as usize;
        send.phase = SendPhase::Streaming(Stream { receive, wanted, sent: 0, piece: (0, 0) });
        if let Some(link) = tables.peers.mark_ready(from) {
            link.queues[STREAMS].push_back(id);
        }
        Ok(())
    }

    /// Posts the rest of a stream, and answers as the driver did for the last chunk that it tried.
    pub fn post_stream(net: &mut Net, link: &Link, id: RequestId, send: &mut Outgoing) -> Posted {
        let Outgoing { pieces, phase: SendPhase::Streaming(stream), .. } = send else {
            unreachable!("only a send that has had its CTS streams");
        };
        let chunk_bytes = match link.peer {
            Some(peer) => net.driver().chunk_bytes(peer, stream.wanted),
            None => link.terms.max_payload_bytes,
        };
        loop {
            let end = stream.wanted.min(stream.sent + chunk_bytes);
            let (mut at, (mut index, mut start)) = (stream.sent, stream.piece);
            let mut parts = Parts::new();
            while at < end {
                let piece = pieces[index].bytes();
                let part = &piece[at - start..piece.len().min(end - start)];
                parts.push(part);
                at += part.len();
                if at == start + piece.len() {
                    (index, start) = (index + 1, at);
                }
            }
            let is_last = end == stream.wanted;
            let header = Kind::Data.header(stream.receive, stream.sent as u64);
            let posted = net.post(link.peer, Lane::Data, header, &parts, is_last.then_some(id.0));
            if is_last || posted == Posted::NoCredit {
                return posted;
            }
            (stream.sent, stream.piece) = (end, (index, start));
        }
    }

    /// Takes in a FIN: the receiver has the message.
    pub fn on_fin(&mut self, requests: &mut Requests, frame: Frame) -> Result<(), Violation> {
        match answered(requests, frame)?.map(|send| &send.phase) {
            Some(SendPhase::RtsSent(_)) => {
                self.end(requests, RequestId(frame.header.subject), Ok(()))
            }
            Some(_) => return Err("it sent a FIN that fits no open RTS"),
            None => {}
        }
        Ok(())
    }

    /// Takes in the receiver's refusal, and says whether that has ended the send.
    pub fn on_refused(&mut self, requests: &mut Requests, frame: Frame) -> Result<bool, Violation> {
        let (id, why) = (RequestId(frame.header.subject), frame.header.detail.try_into()?);
        let Some(send) = answered(requests, frame)? else { return Ok(false) };
        let (rank, is_withdrawn) = (send.to_rank as usize, send.is_withdrawn());
        let error = match &mut send.phase {
            SendPhase::RtsSent(rts) => rts.error.take(),
            SendPhase::Streaming(_) => None,
            SendPhase::Queued => return Err("it refused an RTS that has not been sent"),
            SendPhase::InFlight | SendPhase::Parked(_) => return Ok(false),
        };
        let abandoned = |why| Error::new(ErrorKind::Abandoned, why);
        let error = error.unwrap_or_else(|| match why {
            _ if is_withdrawn => Error::cancelled(),
            Refusal::Revoked => Error::revoked(),
            Refusal::Withdrawn => abandoned("the receiver gave the message up"),
            Refusal::Freed => abandoned("the receiver has freed the communicator").with_rank(rank),
            Refusal::Closing => abandoned("the receiver is closing its endpoint").with_rank(rank),
        });
        self.end(requests, id, Err((error, Delivery::Undelivered)));
        Ok(true)
    }

    /// Asks the receiver to give back a send's RTS, unless that has been asked before.
    pub fn withdraw(tables: &mut Tables, id: RequestId) {
        let Some(comm) = tables.requests.get(id).map(|request| request.comm) else { return };
        if let Some(Outgoing { to, header, phase: SendPhase::RtsSent(rts), .. }) =
            tables.requests.send(id)
            && !std::mem::replace(&mut rts.is_withdrawn, true)
        {
            // The receiver must hear of a revoke first. Otherwise it would match a later message
            // in place of this one.
            if tables.comms[comm].is_revoked() {
                tables.peers.queue(*to, ControlFrame::revoke(comm.context(), false));
            }
            let header = FrameHeader { kind: Kind::Withdraw as u8, argument: id.0, ..*header };
            tables.peers.queue(*to, ControlFrame::new(header));
        }
    }

    /// Fails a send with no word from its receiver. A receive that has matched it fails too: its
    /// stream is aborted, or its key is revoked before the buffer goes back.
    pub fn abort(&mut self, tables: &mut Tables, id: RequestId, error: &Error, delivery: Delivery) {
        Self::withdraw(tables, id);
        let Some(send) = tables.requests.send(id) else { return };
        match &mut send.phase {
            // A card ends the link over a revoked key. So this send ends only with its
            // receiver's answer or failure.
            SendPhase::RtsSent(RtsSent { key: Some(key), error: pending, .. })
                if key.is_on_card() && tables.peers.failure(send.to).is_none() =>
            {
                pending.get_or_insert_with(|| error.clone());
                return;
            }
            SendPhase::Streaming(stream) => {
                abort_stream(&mut tables.peers, send.to, stream.receive);
            }
            _ => {}
        }
        self.end(&mut tables.requests, id, Err((error.clone(), delivery)));
    }

    /// Ends a send, as soon as the driver has let go of its buffer.
    #[inline(always)]
    pub fn end(&mut self, requests: &mut Requests, id: RequestId, outcome: Result<(), SendError>) {
        let Some(send) = requests.send(id) else { return };
        let status = Status::new(send.header.source, send.header.argument, send.len);
        let outcome = outcome.map(|()| status).map_err(|failure| send_error(send, failure));
        match send.phase {
            SendPhase::RtsSent(RtsSent { key: Some(key), .. }) => self.revoke_later(id, key),
            SendPhase::Parked(InDriver::Yes) => {}
            _ => return requests.finish(id, (outcome, Receipt::None)),
        }
        requests.set_outcome(id, (outcome, Receipt::None), LastStep::Release);
    }

    /// Has the key of a send revoked. The send then gets a completion.
    pub fn revoke_later(&mut self, id: RequestId, key: Key) {
        self.keys_to_revoke.push((id, key));
    }

    #[inline]
    pub fn has_keys_to_revoke(&self) -> bool {
        !self.keys_to_revoke.is_empty()
    }

    /// Revokes keys until one is revoked at once, and returns the send that it belonged to. The
    /// driver reports the others as completions.
    pub fn revoke_next(&mut self, net: &mut Net) -> Option<RequestId> {
        loop {
            let (id, key) = self.keys_to_revoke.pop()?;
            if !matches!(net.driver_mut().revoke(&key, id.0), Ok(Posted::InFlight)) {
                return Some(id);
            }
        }
    }
}

/// Opens a large send's buffer for its receiver to read. Without a key the data is streamed: when
/// it is gathered, when the driver plans a stream, and when there are too many keys.
fn lend(net: &mut Net, peer: Peer, send: &Outgoing) -> Option<Key> {
    let ([only], driver) = (&send.pieces[..], net.driver_mut()) else { return None };
    match driver.plan(peer, &only.span(), send.is_blocking) {
        Plan::Read => driver.lend(peer, only.span()).ok(),
        Plan::Stream => None,
    }
}

/// The send that a peer's answer names. A stale id finds nothing, since a send can end early.
fn answered<'r>(
    all: &'r mut Requests,
    frame: Frame,
) -> Result<Option<&'r mut Outgoing>, Violation> {
    match all.send(RequestId(frame.header.subject)) {
        Some(send) if send.to != frame.from => Err("it answered a send that went to another rank"),
        send => Ok(send),
    }
}

fn abort_stream(peers: &mut Peers, to: ProcessId, receive: u64) {
    peers.queue(to, ControlFrame::new(Kind::Abort.header(receive, 0)));
}

#[cold]
fn send_error(send: &Outgoing, (mut error, delivery): SendError) -> Error {
    let delivery = if send.is_repeated { Delivery::Possibly } else { delivery };
    // `Cancelled` would promise that the send had no effect.
    if error.kind() == ErrorKind::Cancelled && delivery == Delivery::Possibly {
        let why = "it was cancelled before its receiver had answered";
        error = Error::new(ErrorKind::Abandoned, why);
    }
    error.during("send").with_peer(send.to_rank as usize).with_delivery(delivery)
}
