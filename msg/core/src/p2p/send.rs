//! A send from start to end: eagerly if the message fits the limit and the budget, and otherwise
//! by rendezvous.

use smallvec::SmallVec;
use tautline_driver::{Cause, Posted};

use super::eager::{self, Eager};
use super::rendezvous::RendezvousSender;
use crate::net::Net;
use crate::tables::*;
use crate::types::*;

/// Where a message goes, and how it is sent.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub comm: CommId,
    pub channel: Channel,
    /// The receiver's rank.
    pub to: usize,
    pub tag: u64,
    pub mode: SendMode,
    /// Whether the caller waits for the send, and so has time to copy its data.
    pub is_blocking: bool,
}

/// Posts an eager message to another process, if no send is ahead of it.
#[inline(always)]
pub(crate) fn try_eager(
    tables: &mut Tables,
    net: &mut Net,
    envelope: Envelope,
    data: Src,
) -> Option<Posted> {
    let Envelope { comm: id, channel, to, tag, mode, .. } = envelope;
    let comm = tables.comms.plain(id).filter(|_| mode == SendMode::Standard)?;
    let link = tables.peers.link_mut(*comm.members().get(to)?)?;
    (link.peer.is_some() && link.queues[SENDS].is_empty() && link.is_eager(data.len()))
        .then_some(())?;
    let header = eager::header(id, channel, comm.rank(), tag);
    Some(eager::post(net, link, header, &[data.bytes()], tables.requests.next_id()))
}

/// Whether a process that ended like this may get a replacement.
pub fn is_replaceable(cause: Cause) -> bool {
    !matches!(cause, Cause::Departed | Cause::LocalFault)
}

#[derive(Default)]
pub(crate) struct Sender {
    pub(super) rendezvous: RendezvousSender,
}

impl Sender {
    /// Opens the request of a send. Unless the driver has it already, this posts or queues it.
    #[inline(always)]
    pub fn open(
        &mut self,
        (tables, net, eager): (&mut Tables, &mut Net, &mut Eager),
        envelope: Envelope,
        (pieces, owner): (&[Src], Owner),
        posted: Posted,
    ) -> Result<RequestId> {
        let Envelope { comm: id, channel, to: to_rank, tag, mode, is_blocking } = envelope;
        let comm = tables.comms.usable_by(id, owner)?;
        let (to, header) = (comm.member(to_rank)?, eager::header(id, channel, comm.rank(), tag));
        let (is_revoked, is_redirecting) = (comm.is_revoked(), comm.is_redirecting());
        let (pieces, len) = match pieces {
            &[only] => (SmallVec::from_buf_and_len([only], 1), only.len()),
            many => gather(many)?,
        };
        // The loopback cannot be cut, so a message to this rank is admitted here.
        if to_rank == header.source as usize {
            let kept =
                if tables.peers.link(to).is_some_and(|it| it.is_eager(len)) { len } else { 0 };
            eager
                .admit(tables.comms[id].matcher(channel), kept)
                .map_err(|_| Error::out_of_memory())?;
        }
        let is_in_flight = posted == Posted::InFlight;
        let phase = if is_in_flight { SendPhase::InFlight } else { SendPhase::Queued };
        let mode = if is_redirecting { SendMode::Synchronous } else { mode };
        let (to_rank, is_repeated) = (to_rank as u32, false);
        let send =
            || Outgoing { to, to_rank, header, pieces, len, mode, is_blocking, is_repeated, phase };
        let request = tables.open_request(
            id,
            owner,
            #[inline(always)]
            || State::Send(send()),
        );
        if is_in_flight {
            // The driver's completion ends it.
        } else if is_revoked {
            self.abort(tables, request, &Error::revoked());
        } else if is_redirecting {
            self.park(tables, request, true);
        } else if !tables.peers.link(to).is_some_and(Link::is_idle)
            || self.post(tables, net, request) == Posted::NoCredit
        {
            self.enqueue(tables, request, to);
        }
        Ok(request)
    }

    /// Queues a send on the link to a process, or fails it if that process has ended.
    pub fn enqueue(&mut self, tables: &mut Tables, id: RequestId, to: ProcessId) {
        let Some(send) = tables.requests.send(id) else { return };
        (send.to, send.phase) = (to, SendPhase::Queued);
        if let Some(sends) = tables.peers.mark_ready(to).map(|link| &mut link.queues[SENDS]) {
            // Drop the sends that have ended, or they would pile up in a queue that stands still.
            if sends.len() == sends.capacity() {
                sends.retain(|&id| tables.requests.send(id).is_some());
                sends.reserve(sends.len());
            }
            sends.push_back(id);
        } else if let Some(error) = tables.peers.failure(to).map(Error::of_failure) {
            self.abort(tables, id, &error);
        }
    }

    /// Parks a send that has met `error`, if a replacement of its receiver could get the message.
    pub fn rescue(&mut self, tables: &mut Tables, id: RequestId, error: &Error) -> bool {
        let Some(request) = tables.requests.get(id) else { return false };
        let comm = &tables.comms[request.comm];
        let can_wait = comm.is_redirecting()
            && !comm.is_revoked()
            && request.as_send().is_some_and(|send| !send.is_withdrawn())
            && error.cause().is_some_and(is_replaceable);
        can_wait.then(|| self.park(tables, id, false)).is_some()
    }

    #[cold]
    fn park(&mut self, tables: &mut Tables, id: RequestId, is_new: bool) {
        let Some(send) = tables.requests.send(id) else { return };
        send.is_repeated |= send.delivery() == Delivery::Possibly;
        send.phase = SendPhase::Parked(match send.phase {
            SendPhase::RtsSent(RtsSent { key: Some(key), .. }) => {
                self.rendezvous.revoke_later(id, key);
                InDriver::Yes
            }
            SendPhase::InFlight | SendPhase::Parked(InDriver::Yes) => InDriver::Yes,
            _ => InDriver::No,
        });
        tables.events.push_back(ServiceEvent::SendParked { id, is_new });
    }

    /// Posts what a send has to post next: the whole message, its RTS, or its stream.
    pub fn post(&mut self, tables: &mut Tables, net: &mut Net, id: RequestId) -> Posted {
        let Some(send) = tables.requests.send(id) else { return Posted::Done };
        let Some(link) = tables.peers.link_mut(send.to) else { return Posted::NoCredit };
        let posted = match send.phase {
            SendPhase::Streaming(_) => RendezvousSender::post_stream(net, link, id, send),
            SendPhase::Queued if send.mode == SendMode::Standard && link.is_eager(send.len) => {
                let mut parts = SmallVec::<[&[u8]; 4]>::new();
                send.pieces.iter().for_each(|piece| parts.push(piece.bytes()));
                eager::post(net, link, send.header, &parts, id)
            }
            SendPhase::Queued => return RendezvousSender::post_rts(net, link, id, send),
            _ => return Posted::Done,
        };
        match posted {
            Posted::Done => self.rendezvous.end(&mut tables.requests, id, Ok(())),
            Posted::InFlight => send.phase = SendPhase::InFlight,
            Posted::NoCredit => {}
        }
        posted
    }

    /// Takes in the completion of a send's last frame, or of the revocation of a parked send's key.
    pub fn on_completion(&mut self, tables: &mut Tables, id: RequestId, outcome: Result<()>) {
        if let Err(error) = &outcome {
            self.rescue(tables, id, error);
        }
        if let Some(Outgoing { phase: SendPhase::Parked(it), .. }) = tables.requests.send(id) {
            *it = InDriver::No;
            return tables.events.push_back(ServiceEvent::SendParked { id, is_new: false });
        }
        let outcome = outcome.map_err(|error| (error, Delivery::Possibly));
        self.rendezvous.end(&mut tables.requests, id, outcome);
    }

    /// Ends a send that has not left as cancelled, or asks its receiver for the RTS back.
    pub fn cancel(&mut self, tables: &mut Tables, id: RequestId) {
        match tables.requests.send(id).map(|send| &send.phase) {
            Some(SendPhase::Queued | SendPhase::Parked(_)) => {
                self.abort(tables, id, &Error::cancelled());
            }
            Some(SendPhase::RtsSent(_)) => RendezvousSender::withdraw(tables, id),
            _ => {}
        }
    }

    /// Ends a cancelled send whose receiver has not answered in time.
    pub fn give_up(&mut self, tables: &mut Tables, id: RequestId) {
        let Some(send) = tables.requests.send(id) else { return };
        if let (true, Some(link)) = (send.is_withdrawn(), tables.peers.link_mut(send.to)) {
            link.is_silent = true;
        }
        self.rendezvous.abort(tables, id, &Error::cancelled(), Delivery::Possibly);
    }

    pub fn abort(&mut self, tables: &mut Tables, id: RequestId, error: &Error) {
        if let Some(delivery) = tables.requests.send(id).map(|send| send.delivery()) {
            self.rendezvous.abort(tables, id, error, delivery);
        }
    }
}

/// Copies a list of pieces without the empty ones, and sums their lengths.
fn gather(pieces: &[Src]) -> Result<(SmallVec<[Src; 1]>, usize)> {
    let mut list = SmallVec::<[Src; 1]>::new();
    list.try_reserve_exact(pieces.len()).map_err(|_| Error::out_of_memory())?;
    list.extend(pieces.iter().copied().filter(|piece| piece.len() > 0));
    Ok((list, pieces.iter().map(|piece| piece.len()).sum()))
}
