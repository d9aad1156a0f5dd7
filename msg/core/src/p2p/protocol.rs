//! The entry points of the point-to-point protocol, for calls, frames, completions and failures.

use std::time::Instant;

use tautline_driver::{Failure, Posted, log};

use super::cancel::{self, CancelTimer};
use super::eager;
use super::receive::{Receiver, Wanted};
use super::rendezvous::{self, ReadEnd, RendezvousReceiver, RendezvousSender};
use super::send::Sender;
use crate::net::Net;
use crate::tables::*;
use crate::types::*;

#[derive(Default)]
pub(crate) struct P2p {
    pub sender: Sender,
    pub receiver: Receiver,
    cancel_timer: CancelTimer,
}

/// The way down.
impl P2p {
    /// Receives an eager message that is here, or that comes at once.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        tables: &mut Tables,
        net: &mut Net,
        wanted: Wanted,
    ) -> Option<Status> {
        let Wanted { comm: id, channel, pattern, into } = wanted;
        let comm = tables.comms.plain(id)?;
        let matcher = comm.matcher(channel);
        if matcher.oldest_message().is_some() {
            (!net.driver_mut().is_poll_due()).then_some(())?;
            let place = matcher.find(pattern)?;
            let (status, _, from) = self.receiver.eager.take_kept(matcher, place, into)?;
            tables.peers.release_budget(from, status.bytes);
            return Some(status);
        }
        // The wait for the message hides the cost of the clock. A collective reads it as it ends.
        let is_poll_due = channel == Channel::User && net.driver_mut().read_clock();
        (!is_poll_due && !matcher.has_receives()).then_some(())?;
        eager::receive_in_place(net, &mut tables.peers, (id, comm), (channel, pattern), into)
    }

    /// Posts what waits on a process's link, as far as there is credit: control frames first, then
    /// reads, sends and streams. If there is no link yet, this starts to make it.
    pub fn drain(&mut self, tables: &mut Tables, net: &mut Net, process: ProcessId) {
        let to = tables.peers.driver_peer(process);
        let Some(link) = tables.peers.link_mut(process) else { return };
        match (to, link.fatal_error) {
            _ if !link.is_up => return to.into_iter().for_each(|peer| net.connect(peer)),
            // A link is cut only once it is up. Otherwise the peer would see no end of it.
            (Some(peer), Some(why)) => return net.cut(peer, why),
            _ => net.post_control_frames(link, &mut tables.requests),
        }
        if link.queues.iter().any(|queue| !queue.is_empty()) {
            self.post_queued(tables, net, process);
        }
    }

    #[inline(never)]
    fn post_queued(&mut self, tables: &mut Tables, net: &mut Net, process: ProcessId) {
        let to = tables.peers.driver_peer(process);
        for queue in [READS, SENDS, STREAMS] {
            while let Some(&id) = tables.peers.link(process).and_then(|it| it.queues[queue].front())
            {
                let posted = match to.zip(tables.requests.receive(id)) {
                    None => self.sender.post(tables, net, id),
                    Some((peer, receive)) => {
                        match RendezvousReceiver::post_read(net, peer, id, receive) {
                            Some(Ok(posted @ (Posted::NoCredit | Posted::InFlight))) => posted,
                            Some(ended) => {
                                self.on_completion(tables, id, ended.map(drop));
                                Posted::Done
                            }
                            None => Posted::Done,
                        }
                    }
                };
                if posted == Posted::NoCredit {
                    log!(trace, peer = ?to, "a link has no credit");
                    tables.peers.counters_mut(process).credit_stalls += 1;
                    break;
                }
                tables.peers.link_mut(process).and_then(|link| link.queues[queue].pop_front());
            }
        }
    }

    /// Whether [`P2p::advance`] has anything to do.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.sender.rendezvous.has_keys_to_revoke()
            || self.receiver.rendezvous.has_reads_to_cancel()
    }

    /// Takes the memory of reads and keys back from the driver.
    pub fn advance(&mut self, tables: &mut Tables, net: &mut Net) {
        self.receiver.rendezvous.cancel_reads(net, &tables.peers);
        while let Some(id) = self.sender.rendezvous.revoke_next(net) {
            self.on_completion(tables, id, Ok(()));
        }
    }
}

/// The way up.
impl P2p {
    /// Matches a burst of eager messages from one queue pair. `false` if there was none.
    #[inline(always)]
    pub fn match_burst(&mut self, tables: &mut Tables, net: &mut Net) -> bool {
        !tables.is_closing && self.receiver.eager.match_burst(net, tables).is_some()
    }

    /// Takes in a frame that answers one of this side's.
    pub fn on_answer(
        &mut self,
        tables: &mut Tables,
        kind: Kind,
        frame: Frame,
    ) -> Result<(), Violation> {
        let (Frame { from, header, .. }, requests) = (frame, &mut tables.requests);
        let id = RequestId(header.subject);
        if let Some(link) = tables.peers.link_mut(from) {
            link.is_silent = false;
            if kind == Kind::Budget {
                link.budget.refund(header.subject)?;
            }
        }
        match kind {
            Kind::Cts => RendezvousSender::on_cts(tables, frame)?,
            Kind::Fin => self.sender.rendezvous.on_fin(requests, frame)?,
            Kind::Refused => {
                let comm = requests.get(id).map(|request| request.comm);
                let has_ended = self.sender.rendezvous.on_refused(requests, frame)?;
                // Whoever sees this send's error must also find the communicator revoked.
                if let Some(comm) =
                    comm.filter(|_| has_ended && header.detail == Refusal::Revoked as u8)
                {
                    self.revoke(tables, comm);
                }
            }
            Kind::Data => {
                RendezvousReceiver::on_data(requests, self.receiver.returned.successor(id), frame)?;
            }
            Kind::Abort => {
                let id = self.receiver.returned.successor(id);
                if rendezvous::stream(requests, from, id)?.is_some() {
                    self.receiver.abort(tables, id, &rendezvous::given_up());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes in the driver's completion of a request's work. A bad one becomes the request's error.
    pub fn on_completion(&mut self, tables: &mut Tables, id: RequestId, outcome: Result<()>) {
        match tables.requests.get(id).map(|request| &request.state) {
            Some(State::Send(_)) => self.sender.on_completion(tables, id, outcome),
            Some(State::Receive(_)) => match RendezvousReceiver::on_read_ended(tables, id, outcome)
            {
                ReadEnd::Done => {}
                ReadEnd::Cancelled(matched, key) => {
                    let phase = ReceivePhase::ReadQueued(matched, key);
                    cancel::hand_over(&mut self.receiver, tables, (id, matched), phase);
                }
                ReadEnd::Failed(error) => self.receiver.fail(tables, id, &error),
            },
            // The outcome stands, even if the peer is no longer there to get the FIN.
            Some(State::Ending(..)) => tables.requests.end(id),
            _ => {}
        }
    }

    /// Takes in the removal of a request whose buffer is still there. If the request was a fetcher,
    /// this takes its receipt, and gives the data to the receive that waits for it.
    #[inline(always)]
    pub fn on_removed(&mut self, tables: &mut Tables, id: RequestId, end: &mut Outcome) {
        let returned = &mut self.receiver.returned;
        if returned.is_fetcher(id)
            && let Some(waiter) = returned.on_fetcher_ended(id, end)
            && let Some(into) = tables.requests.receive(waiter).map(|receive| receive.into)
        {
            self.receiver.deliver_claimed(tables, waiter, into);
        }
    }
}

/// Ending requests early.
impl P2p {
    /// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not.
    pub fn cancel(&mut self, tables: &mut Tables, id: RequestId) {
        self.sender.cancel(tables, id);
        cancel::unless_fetching(&mut self.receiver, tables, id);
        self.put_back(tables);
    }

    /// Limits how long a cancelled request waits for its peer.
    pub fn start_grace(&mut self, tables: &mut Tables, id: RequestId, now: Instant) {
        let link = tables.requests.send(id).and_then(|send| tables.peers.link(send.to));
        // A receiver that has missed one grace and stayed silent is not waited for again.
        match link.is_some_and(|link| link.is_silent) {
            true => self.give_up(tables, id),
            false => self.cancel_timer.start(&tables.requests, id, now),
        }
    }

    /// When the next cancelled request will be given up.
    pub fn alarm(&self) -> Option<Instant> {
        self.cancel_timer.alarm()
    }

    pub fn on_alarm(&mut self, tables: &mut Tables, now: Instant) {
        while let Some(id) = self.cancel_timer.pop_expired(now) {
            self.give_up(tables, id);
        }
    }

    fn give_up(&mut self, tables: &mut Tables, id: RequestId) {
        self.sender.give_up(tables, id);
        cancel::give_up(&mut self.receiver, tables, id);
        tables.requests.end_ahead_of_fin(id);
    }

    /// Fails a request as soon as its memory is safe. That takes no call by the peer, unless a card
    /// may be reading the memory. The request may yet succeed instead.
    pub fn abort(&mut self, tables: &mut Tables, id: RequestId, error: &Error) {
        self.sender.abort(tables, id, error);
        self.receiver.abort(tables, id, error);
        tables.requests.end_ahead_of_fin(id);
    }

    /// Lets the returned messages be matched again, in their order of arrival. `true` if there was
    /// any.
    #[inline]
    pub fn put_back(&mut self, tables: &mut Tables) -> bool {
        let is_due = self.receiver.returned.is_due();
        if is_due {
            self.receiver.put_back(tables);
        }
        is_due
    }

    /// Records the end of a process whose last message has been handled, and fails all that needs
    /// it. Its unmatched RTSs stay and fail their receives, so no later message passes for them.
    #[cold]
    pub fn end_process(&mut self, tables: &mut Tables, process: ProcessId, failure: Failure) {
        let error = &Error::of_failure(&failure);
        tables.record_end(process, failure);
        let unsent = tables.peers.take_link(process).into_iter().flat_map(|it| it.control_frames);
        unsent.filter_map(|frame| frame.ends).for_each(|id| tables.requests.end(id));
        for id in tables.requests.select(|request| request.partner() == Some(process)) {
            if !self.sender.rescue(tables, id, error) {
                self.abort(tables, id, error);
            }
        }
    }
}

/// What happens to whole communicators.
impl P2p {
    /// Revokes a communicator at this rank. The event has a service spread the notice.
    pub fn revoke(&mut self, tables: &mut Tables, comm: CommId) {
        if tables.comms[comm].is_revoked() {
            return;
        }
        tables.comms[comm].set_revoked();
        // The services must hear this before they hear that their parts have ended.
        tables.events.push_back(ServiceEvent::Revoked(comm));
        // Finding its requests takes a look at all others, and without a hold it has none.
        if tables.comms[comm].is_held() {
            let error = Error::revoked();
            for id in tables.requests.select(|request| request.comm == comm) {
                self.abort(tables, id, &error);
            }
        }
        self.receiver.purge(tables, comm, Channel::ALL, Refusal::Revoked);
    }

    /// Gives up a hold on a communicator. The last hold on a freed one destroys it, and gives `true`.
    #[inline]
    pub fn release(&mut self, tables: &mut Tables, comm: CommId) -> bool {
        let is_last = tables.comms[comm].release();
        if is_last {
            self.destroy(tables, comm);
        }
        is_last
    }

    #[cold]
    fn destroy(&mut self, tables: &mut Tables, comm: CommId) {
        self.receiver.purge(tables, comm, Channel::ALL, Refusal::Freed);
        tables.comms.remove(comm);
        tables.events.push_back(ServiceEvent::Destroyed(comm));
    }
}
