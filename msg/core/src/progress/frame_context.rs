//! All that a service can do without the driver.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tautline_driver::Failure;

use crate::fault::{Detector, gossip};
use crate::matching::Pattern;
use crate::p2p::{Envelope, P2p, Wanted, receive};
use crate::tables::*;
use crate::types::*;

/// The core without its driver. A frame's handler gets only this, since the driver still holds the
/// frame. A [`ServiceContext`](super::ServiceContext) has all of these methods too.
pub struct FrameContext {
    pub(super) tables: Tables,
    pub(super) p2p: P2p,
    pub(super) detector: Detector,
    /// The frames that came before their communicator existed here.
    pub(super) early_frames: Vec<(ProcessId, FrameHeader, Vec<u8>)>,
    /// A bit for each service that wants to advance, and [`EARLY_FRAMES`].
    pub(super) scheduled: u8,
    pub(super) is_blocking: bool,
}

/// The bit that asks for the early frames to be dispatched again. No service has the number 0.
pub(super) const EARLY_FRAMES: u8 = 1;

/// The tables, and progress itself.
impl FrameContext {
    pub fn peers(&self) -> &Peers {
        &self.tables.peers
    }

    pub fn comms(&self) -> &Communicators {
        &self.tables.comms
    }

    pub fn requests(&self) -> &Requests {
        &self.tables.requests
    }

    pub fn detector(&self) -> &Detector {
        &self.detector
    }

    pub fn is_closing(&self) -> bool {
        self.tables.is_closing
    }

    /// Whether the frame at hand was taken in by a call that blocks, and not by one that polls.
    pub fn is_blocking(&self) -> bool {
        self.is_blocking
    }

    /// Whether there are events that the services have yet to hear.
    pub fn has_events(&self) -> bool {
        !self.tables.events.is_empty()
    }

    /// Has a service advance before the present call returns.
    #[inline]
    pub fn schedule(&mut self, service: ServiceId) {
        self.scheduled |= 1 << service.0;
    }
}

/// Links and control frames.
impl FrameContext {
    /// Queues a control frame, unless the process has ended or been forgotten.
    pub fn queue(&mut self, to: ProcessId, frame: ControlFrame) {
        self.tables.peers.queue(to, frame);
    }

    /// Takes back the first queued frame with a `wanted` header. `false` if there is none.
    pub fn unqueue(&mut self, to: ProcessId, wanted: impl Fn(FrameHeader) -> bool) -> bool {
        let frames = self.tables.peers.link_mut(to).map(|link| &mut link.control_frames);
        frames.and_then(|it| it.remove(it.iter().position(|frame| wanted(frame.header))?)).is_some()
    }

    /// Drops the expendable frames that still wait for a busy peer.
    pub fn drop_expendable_frames(&mut self) {
        for process in Vec::from_iter(self.peers().ids()) {
            let Some(link) = self.tables.peers.link_mut(process) else { continue };
            let least = if link.is_up { AtClose::WaitIfLinked } else { AtClose::Wait };
            link.control_frames.retain(|frame| frame.at_close <= least);
        }
    }

    /// Has a link made to a process, so that its death would be noticed.
    #[inline]
    pub fn watch(&mut self, process: ProcessId) {
        self.tables.peers.watch(process);
    }
}

/// Requests.
impl FrameContext {
    /// Checks the limit on requests and the heap, for a request that the caller is about to start.
    #[inline]
    pub fn admit_request(&mut self) -> Result<()> {
        self.tables.requests.admit()
    }

    /// Opens the caller's request for a task. The service ends it with [`FrameContext::finish`].
    #[inline]
    pub fn open_request(&mut self, comm: CommId, task: Task) -> RequestId {
        self.tables.open_request(comm, Owner::Caller, || State::Task(task))
    }

    /// Ends a task's request. Nothing may touch its memory afterwards.
    #[inline]
    pub fn finish(&mut self, id: RequestId, outcome: Result<Status>) {
        self.tables.requests.finish(id, (outcome, Receipt::None));
    }

    /// Posts a receive, if that is all there is to do. If not, call [`FrameContext::open_receive`].
    #[inline(always)]
    pub fn try_post_receive(&mut self, wanted: Wanted, owner: Owner) -> Option<RequestId> {
        receive::try_post(&mut self.tables, wanted, owner)
    }

    /// Starts a receive, which may have ended by the time this returns. A wrong rank or a freed
    /// communicator is refused; every other error comes from the request.
    #[inline]
    pub fn open_receive(&mut self, wanted: Wanted, owner: Owner) -> Result<RequestId> {
        self.p2p.receiver.open(&mut self.tables, wanted, owner)
    }

    /// The caller's message that a receive would match now, or the error with which a receive could
    /// not wait for one.
    pub fn probe(&mut self, id: CommId, pattern: Pattern) -> Result<Option<Status>> {
        self.comms().live(id)?;
        let Tables { peers, comms, .. } = &mut self.tables;
        let matcher = comms[id].matcher(Channel::User);
        if let Some((label, message)) = matcher.find(pattern).map(|place| matcher.message(place)) {
            return Ok(Some(Status::new(label.source, label.tag, message.len() as usize)));
        }
        let error = match pattern.source.map(|rank| rank as usize) {
            _ if comms[id].is_revoked() => Some(Error::revoked()),
            None => comms[id].wildcard_error(peers),
            Some(rank) => {
                let failure = peers.failure(comms[id].member(rank)?);
                failure.map(|failure| Error::of_failure(failure).with_rank(rank))
            }
        };
        error.map_or(Ok(None), Err)
    }

    /// Takes that message out of matching, into a request that has no buffer yet.
    pub fn claim(&mut self, comm: CommId, pattern: Pattern) -> Option<(RequestId, Status)> {
        let status = self.probe(comm, pattern).ok()??;
        let place = self.tables.comms[comm].matcher(Channel::User).find(pattern)?;
        let id = receive::claim(&mut self.tables, (comm, Channel::User, place), Owner::Caller);
        Some((id, status))
    }

    /// Queues a parked send for a process, or fails it if that process has ended.
    pub fn resend(&mut self, id: RequestId, to: ProcessId) {
        self.p2p.sender.enqueue(&mut self.tables, id, to);
    }

    /// Why a receive from any source may never be matched, if there is reason to think so.
    #[inline]
    pub fn interruption(&self, id: RequestId) -> Option<Error> {
        let request = self.requests().get(id)?;
        request.as_receive()?.is_wildcard().then_some(())?;
        Some(self.comms()[request.comm].wildcard_error(self.peers())?.during("receive"))
    }

    /// The envelope, length and state of a request, if it is a send that has not completed.
    pub fn describe_send(&self, request: &Request) -> Option<(Envelope, usize, SendState)> {
        let send @ &Outgoing { header, mode, is_blocking, .. } = request.as_send()?;
        let state = match send.phase {
            SendPhase::Queued if self.peers().is_linked(send.to) => SendState::AwaitingCredit,
            SendPhase::Queued => SendState::Connecting,
            SendPhase::RtsSent(_) => SendState::AwaitingMatch,
            SendPhase::Streaming(_) | SendPhase::InFlight => SendState::Transferring,
            SendPhase::Parked(_) => SendState::AwaitingReplacement,
        };
        let (comm, to, tag) = (request.comm, send.to_rank as usize, header.argument);
        let channel = header.channel.try_into().ok()?;
        Some((Envelope { comm, channel, to, tag, mode, is_blocking }, send.len, state))
    }

    /// Gives a claimed message its buffer.
    pub fn receive_claimed(&mut self, id: RequestId, into: Dst) {
        self.p2p.receiver.deliver_claimed(&mut self.tables, id, into);
    }

    /// Fails a send or receive as soon as its memory is safe. It may yet succeed instead.
    pub fn abort(&mut self, id: RequestId, error: &Error) {
        self.p2p.abort(&mut self.tables, id, error);
    }
}

/// Communicators.
impl FrameContext {
    /// Proposes a context id for a communicator that is made from `parent`. Until the proposal is
    /// closed, frames that may be meant for that communicator are kept.
    pub fn propose(&mut self, parent: CommId) -> u64 {
        self.propose_with(self.tables.comms[parent].suffix)
    }

    /// As [`FrameContext::propose`], for the first communicator of a [`Series`](crate::Series).
    pub fn propose_with(&mut self, suffix: u64) -> u64 {
        self.tables.comms.context_ids.propose(suffix)
    }

    /// Ends a creation, after [`FrameContext::add_comm`] if it has succeeded.
    pub fn close_proposal(&mut self, proposal: u64) {
        self.tables.comms.context_ids.close_proposal(proposal);
        self.scheduled |= if self.early_frames.is_empty() { 0 } else { EARLY_FRAMES };
    }

    /// Adds a communicator of which this process is a member.
    pub fn add_comm(&mut self, context: u64, members: Arc<Members>) -> CommId {
        self.tables.comms.insert(context, members, &self.tables.peers)
    }

    /// Adds a redirecting communicator. Each process can use a name once.
    pub fn add_redirecting_comm(&mut self, name: u16, members: Arc<Members>) -> Result<CommId> {
        self.tables.comms.admit(members.len())?;
        let context = self.tables.comms.context_ids.claim_name(name)?;
        let comm = self.add_comm(context, members);
        self.tables.comms[comm].set_redirecting();
        self.close_proposal(context);
        Ok(comm)
    }

    /// Keeps a communicator in the table after it has been freed.
    #[inline]
    pub fn hold(&mut self, comm: CommId) {
        self.tables.comms[comm].hold();
    }

    /// Gives up a hold. The last hold on a freed communicator destroys it, and gives `true`.
    #[inline]
    pub fn release(&mut self, comm: CommId) -> bool {
        self.p2p.release(&mut self.tables, comm)
    }

    /// Frees a live communicator, and drops the caller's unexpected messages in it.
    pub fn free(&mut self, comm: CommId) {
        self.hold(comm);
        self.tables.comms[comm].set_freed();
        self.p2p.receiver.purge(&mut self.tables, comm, &[Channel::User], Refusal::Freed);
        self.release(comm);
    }

    /// Drops the unexpected messages of one channel, which nothing will receive.
    pub fn discard_unexpected(&mut self, comm: CommId, channel: Channel) {
        self.p2p.receiver.purge(&mut self.tables, comm, &[channel], Refusal::Withdrawn);
    }

    /// Revokes a communicator at this rank. A service spreads that, when it hears the event.
    pub fn mark_revoked(&mut self, comm: CommId) {
        self.p2p.revoke(&mut self.tables, comm);
    }

    /// Acknowledges the first `count` failed ranks, and returns how many are acknowledged now.
    pub fn acknowledge_failed(&mut self, comm: CommId, count: usize) -> usize {
        self.tables.comms[comm].acknowledge(count, &self.tables.peers)
    }

    /// Gives a rank of a communicator to another process.
    pub fn replace_member(&mut self, id: CommId, rank: u32, new: ProcessId) {
        let Tables { peers, comms, events, .. } = &mut self.tables;
        let (old, comm) = (comms[id].members()[rank as usize], &mut comms[id]);
        if old == new {
            return;
        }
        comm.replace_member(rank, new, peers);
        if !comm.is_redirecting() {
            return;
        }
        // However fast the replacement, its predecessor's death interrupts wildcard receives.
        if peers.failure(old).is_none() && self.detector.membership().has_given_up(old) {
            comm.add_failed(rank);
        }
        comm.forget_replaced(peers);
        events.push_back(ServiceEvent::MemberFailed(id));
        if comm.is_revoked() {
            peers.queue(new, ControlFrame::revoke(id.context(), false));
        }
    }
}

/// Failures and replacements.
impl FrameContext {
    /// Reports that an operation has failed for want of a process that left in good order.
    pub fn report_missed(&mut self, process: ProcessId) {
        self.tables.events.push_back(ServiceEvent::Missed(process));
    }

    /// Tells a process of the job which of the `relevant` ones have been given up although they may
    /// live. It hears this ahead of any control frame that is queued for it later.
    pub fn warn(&mut self, to: ProcessId, relevant: impl Fn(ProcessId) -> bool) {
        gossip::warn(&mut self.tables.peers, self.detector.membership(), to, relevant);
    }

    /// Has the job know that this replacement waits for a repair.
    pub fn declare_ready(&mut self) {
        self.detector.declare_ready(self.tables.peers.me());
    }

    /// Adds a process that has ended already, to stand in for another.
    pub fn add_ended_process(&mut self, failure: Failure, is_external: bool) -> ProcessId {
        let process = self.tables.peers.add_ended(failure);
        self.tables.peers.set_external(process, is_external);
        process
    }

    /// The processes that have ended and been replaced, and that no request, unexpected message or
    /// timer names. A communicator may still have one of them as a member.
    pub fn dismissible(&mut self) -> FxHashSet<ProcessId> {
        let Tables { peers, comms, requests, .. } = &mut self.tables;
        let mut found = self.detector.dismissible(peers);
        if found.is_empty() {
            return found;
        }
        // Only in a redirecting communicator can the other side be a member no longer.
        let redirecting =
            Vec::from_iter(comms.ids().into_iter().filter(|&id| comms[id].is_redirecting()));
        for &id in &redirecting {
            comms[id].matcher(Channel::User).messages().for_each(|it| _ = found.remove(&it.from));
        }
        for (_, request) in requests.running().filter(|(_, it)| comms[it.comm].is_redirecting()) {
            let claimed = match request.as_receive().map(|receive| &receive.phase) {
                Some(ReceivePhase::Claimed(_, message)) => Some(message.from),
                _ => None,
            };
            claimed.or(request.partner()).iter().for_each(|process| _ = found.remove(process));
        }
        found
    }
}
