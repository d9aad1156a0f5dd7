//! The receiver's side of a rendezvous: answering an RTS, and fetching its data.

use tautline_driver::{Key, Peer, Posted};

use crate::net::Net;
use crate::tables::*;
use crate::types::*;

/// Reads an RTS.
#[inline(always)]
pub(crate) fn parse_rts(frame: Frame<'_>) -> Result<Arrival<&[u8]>, Violation> {
    let Frame { from, header, payload } = frame;
    let (Rts { send, len }, rest) = split(payload)?;
    let body = match header.detail.try_into()? {
        RendezvousMode::Inline => Body::Here(rest),
        RendezvousMode::Stream => Body::Stream { len },
        RendezvousMode::Read => {
            Body::Read(Key::from_bytes(rest).map_err(|_| "its RTS has a damaged key")?)
        }
    };
    let message = Arrival { from, send: Some(send), body };
    (message.len() == len).then_some(message).ok_or("its RTS disagrees with itself")
}

/// Answers an RTS with a FIN, and ends the receive once that is on the wire. Ending it sooner
/// could leave the sender waiting, since the caller may never call again.
#[inline(always)]
pub(crate) fn send_fin(tables: &mut Tables, id: RequestId, rts: Matched, end: Outcome) {
    let fin = ControlFrame { ends: Some(id), ..ControlFrame::new(Kind::Fin.header(rts.send, 0)) };
    if tables.peers.queue(rts.from, fin) {
        tables.requests.set_outcome(id, end, LastStep::Fin);
    } else {
        tables.requests.finish(id, end);
    }
}

/// Answers an RTS that will never be received.
pub(crate) fn refuse(peers: &mut Peers, from: ProcessId, send: u64, why: Refusal) {
    peers.queue(from, ControlFrame::new(Kind::Refused.header(send, 0).with_detail(why as u8)));
}

/// How a receive goes on after its read has ended.
pub(crate) enum ReadEnd {
    /// It needs nothing more.
    Done,
    /// It was cancelled, and another request must read the message.
    Cancelled(Matched, Key),
    Failed(Error),
}

#[derive(Default)]
pub(crate) struct RendezvousReceiver {
    /// The reads that the driver is to cancel. A frame's handler cannot call the driver.
    reads_to_cancel: Vec<(RequestId, ProcessId)>,
}

impl RendezvousReceiver {
    /// Asks for the data of a matched RTS: queues the read, or answers with a CTS. It fails if the
    /// sender has ended.
    pub fn fetch(tables: &mut Tables, id: RequestId) -> Result<()> {
        let Some(receive) = tables.requests.receive(id) else { return Ok(()) };
        let Some(Matched { from, send, .. }) = receive.fetching() else { return Ok(()) };
        let Some(link) = tables.peers.mark_ready(from) else {
            return tables.peers.failure(from).map(Error::of_failure).map_or(Ok(()), Err);
        };
        if let ReceivePhase::ReadQueued(..) = receive.phase {
            link.queues[READS].push_back(id);
        } else {
            let wanted = (receive.into.len() as u64).to_le_bytes();
            // If the link is to be cut instead, its end fails the receive.
            link.queue(ControlFrame::with_payload(Kind::Cts.header(send, id.0), &wanted));
        }
        Ok(())
    }

    /// Posts a queued read. After `Done` or an error, call [`RendezvousReceiver::on_read_ended`].
    pub fn post_read(
        net: &mut Net,
        peer: Peer,
        id: RequestId,
        receive: &mut Incoming,
    ) -> Option<Result<Posted>> {
        let ReceivePhase::ReadQueued(matched, key) = receive.phase else { return None };
        let posted = net.driver_mut().read(peer, &key, 0, &receive.into.span(), id.0);
        if !matches!(posted, Ok(Posted::NoCredit)) {
            receive.phase = ReceivePhase::Reading(matched, key, None);
        }
        Some(posted.map_err(Error::from))
    }

    /// Takes in the end of a read, and answers with a FIN if it succeeded.
    pub fn on_read_ended(tables: &mut Tables, id: RequestId, read: Result<()>) -> ReadEnd {
        let Some(Incoming { into, phase: ReceivePhase::Reading(matched, key, reason) }) =
            tables.requests.receive(id)
        else {
            return ReadEnd::Done;
        };
        let (into, matched, key) = (*into, *matched, *key);
        match (read, reason.take()) {
            (Ok(()), reason) => {
                let end = Receipt::of(matched.label, matched.len, into, || None);
                send_fin(tables, id, matched, end);
                if reason.is_some() {
                    tables.requests.end_ahead_of_fin(id);
                }
                ReadEnd::Done
            }
            (Err(_), Some(reason)) if reason.kind() == ErrorKind::Cancelled => {
                ReadEnd::Cancelled(matched, key)
            }
            (Err(error), None) if error.kind() == ErrorKind::Denied => ReadEnd::Failed(given_up()),
            (Err(error), reason) => ReadEnd::Failed(reason.unwrap_or(error)),
        }
    }

    /// Has the driver stop a receive's read, whose completion then fails the receive with `error`.
    /// `false` if the driver has no read of that receive.
    pub fn stop_read(&mut self, id: RequestId, receive: &mut Incoming, error: &Error) -> bool {
        let ReceivePhase::Reading(matched, _, reason) = &mut receive.phase else { return false };
        if reason.is_none() {
            self.reads_to_cancel.push((id, matched.from));
        }
        // A revoke or a failure overrides a cancel, which would return the message to matching.
        if reason.as_ref().is_none_or(|reason| reason.kind() == ErrorKind::Cancelled) {
            *reason = Some(error.clone());
        }
        true
    }

    #[inline]
    pub fn has_reads_to_cancel(&self) -> bool {
        !self.reads_to_cancel.is_empty()
    }

    pub fn cancel_reads(&mut self, net: &mut Net, peers: &Peers) {
        while let Some((id, from)) = self.reads_to_cancel.pop() {
            if let Some(peer) = peers.exists(from).then(|| peers.driver_peer(from)).flatten() {
                net.driver_mut().cancel(peer, id.0);
            }
        }
    }

    /// Takes in a chunk of a stream. The last chunk ends the receive, and needs no FIN.
    #[inline(always)]
    pub fn on_data(requests: &mut Requests, id: RequestId, frame: Frame) -> Result<(), Violation> {
        let Frame { from, payload: data, .. } = frame;
        let Some((into, matched, received)) = stream(requests, from, id)? else { return Ok(()) };
        if frame.header.argument != *received as u64 || data.len() > into.len() - *received {
            return Err("it sent data out of order or past the end");
        }
        into.write(*received, data);
        *received += data.len();
        if *received == into.len() {
            requests.finish(id, Receipt::of(matched.label, matched.len, into, || None));
        }
        Ok(())
    }
}

/// A stream's buffer, its RTS, and how many bytes of it have come.
type Streaming<'a> = Option<(Dst, Matched, &'a mut usize)>;

/// The stream that a peer's frame names. A stale id finds nothing, since a receive can end early.
pub(crate) fn stream(
    requests: &mut Requests,
    from: ProcessId,
    id: RequestId,
) -> Result<Streaming<'_>, Violation> {
    match requests.receive(id) {
        None => Ok(None),
        Some(Incoming { into, phase: ReceivePhase::Streaming(matched, received) })
            if matched.from == from =>
        {
            Ok(Some((*into, *matched, received)))
        }
        Some(_) => Err("it sent data that no receive asked for"),
    }
}

/// The error of a receive whose sender has aborted the stream, or revoked the key.
pub(crate) fn given_up() -> Error {
    Error::new(ErrorKind::Abandoned, "the sender gave the message up")
}
