//! Connect and accept, which form a communicator of two endpoints: a *pair*.
//!
//! Each side proposes a context id. The connector's proposal picks the [`Series`], and the higher
//! proposal becomes the id. Neither side waits for the other to confirm a `Welcome` or a `Leave`,
//! so a stalled client cannot block a server.

mod external;
pub(crate) mod frames;

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;
use tautline_core::{
    CommId, Dispatch, Error, ErrorKind, FrameContext, FrameHeader, Members, ProcessId, Request,
    RequestId, Result, Series, Service, ServiceContext, ServiceEvent, ServiceId, Status, Task,
    Violation,
};
use tautline_driver::{Address, Cause, Failure};

use self::external::ExternalPeers;
pub(crate) use self::frames::SERVICE;
use self::frames::{ACCEPTOR, CONNECTOR, Invitation, Kind, Refusal};

/// The most invitations that can wait to be accepted.
pub(crate) const MAX_INVITATIONS: usize = 1024;

/// This endpoint's own attempt to connect.
struct Outgoing {
    invitation: Invitation,
    answer: Option<Result<CommId, Refusal>>,
}

/// A pair is remembered for as long as any communicator of its series exists.
struct Pair {
    invitation: Invitation,
    /// The pair's first communicator, until either side leaves it.
    comm: Option<CommId>,
    /// The ended process that took the peer's rank in that communicator when the peer left.
    placeholder: Option<ProcessId>,
}

#[derive(Default)]
pub(crate) struct Connections {
    outgoing: Option<Outgoing>,
    /// The invitations that wait to be accepted, oldest first.
    incoming: VecDeque<Invitation>,
    /// Requests that end when an invitation is waiting, by task number.
    listeners: Slab<RequestId>,
    pairs: FxHashMap<Series, Pair>,
    /// The number of the series that was tried last.
    last_series: Option<u64>,
    external: ExternalPeers,
}

impl Connections {
    /// Invites the endpoint at `address`. [`Connections::finish_connect`] must follow.
    pub fn start_connect(&mut self, cx: &mut ServiceContext, address: &Address) -> Result<()> {
        if self.outgoing.is_some() {
            return Err(Error::invalid("this endpoint is in the middle of another connect"));
        }
        cx.comms().admit(2)?;
        let peer = cx.meet(address)?;
        let series = self.unused_series(cx.driver().address());
        let proposal = cx.propose_with(series.suffix(CONNECTOR));
        let invitation = Invitation { peer, proposal, series };
        invitation.send(cx, Kind::Invite, 0);
        self.outgoing = Some(Outgoing { invitation, answer: None });
        Ok(())
    }

    /// Series are tried in turn, starting from a hash of this endpoint's address. That makes
    /// collisions rare, and is the same in every replay of a simulation.
    fn unused_series(&mut self, own: &Address) -> Series {
        let mut number = self.last_series.unwrap_or_else(|| FxBuildHasher.hash_one(own.to_bytes()));
        loop {
            number = number.wrapping_add(1);
            if !self.uses(Series::numbered(number)) {
                self.last_series = Some(number);
                return Series::numbered(number);
            }
        }
    }

    /// Makes series collide, by choosing where the search for an unused one starts.
    #[cfg(test)]
    pub fn continue_series_after(&mut self, number: u64) {
        self.last_series = Some(number);
    }

    /// Whether the acceptor has answered or ended.
    pub fn can_finish_connect(&self, cx: &FrameContext) -> bool {
        self.outgoing.as_ref().is_none_or(|outgoing| {
            outgoing.answer.is_some() || final_failure(cx, outgoing.invitation.peer).is_some()
        })
    }

    /// Ends the attempt. An invitation that has no answer yet is withdrawn, and has timed out.
    /// `None` means that a new attempt may succeed.
    pub fn finish_connect(&mut self, cx: &mut FrameContext) -> Result<Option<CommId>> {
        let Outgoing { invitation, answer } = self.outgoing.take().expect("a connect has started");
        if answer.is_none() {
            cx.close_proposal(invitation.proposal);
            invitation.withdraw(cx);
        }
        self.external.review(cx, invitation.peer);
        let is_external = cx.peers().is_external(invitation.peer);
        match (answer, final_failure(cx, invitation.peer)) {
            (Some(Ok(comm)), _) => Ok(Some(comm)),
            (Some(Err(Refusal::Taken)), _) => Ok(None),
            (Some(Err(Refusal::Full)), _) => {
                let why = format!("{MAX_INVITATIONS} others are waiting to be accepted there");
                Err(Error::new(ErrorKind::Retry, why))
            }
            (Some(Err(Refusal::Closing)), _) => {
                Err(Error::new(ErrorKind::Abandoned, "that endpoint is closing"))
            }
            // Only an earlier link has ended. If the endpoint has closed, the next dial will fail.
            (None, Some(failure)) if is_external && failure.cause() == Cause::Departed => Ok(None),
            (None, Some(failure)) => Err(Error::of_failure(failure)),
            (None, None) => Err(Error::timed_out()),
        }
    }

    /// How many connectors wait to be accepted.
    pub fn waiting(&self) -> usize {
        self.incoming.len()
    }

    /// Accepts the oldest invitation, if there is one. After an error, it still waits.
    pub fn accept(&mut self, cx: &mut FrameContext) -> Result<Option<CommId>> {
        let Some(&invitation) = self.incoming.front() else { return Ok(None) };
        cx.comms().admit(2)?;
        self.incoming.pop_front();
        let own = cx.propose_with(invitation.series.suffix(ACCEPTOR));
        invitation.send(cx, Kind::Welcome, own);
        let members = [cx.peers().me(), invitation.peer];
        let comm = self.form_pair(cx, invitation, members, own.max(invitation.proposal));
        cx.close_proposal(own);
        Ok(Some(comm))
    }

    /// Opens a request that ends once an invitation is waiting.
    pub fn listen(&mut self, cx: &mut FrameContext, world: CommId) -> RequestId {
        let task = SERVICE.task(self.listeners.vacant_key() as u32);
        let id = cx.open_request(world, task);
        self.listeners.insert(id);
        if !self.incoming.is_empty() {
            self.finish_listeners(cx, &Ok(Status::default()));
        }
        id
    }

    fn finish_listeners(&mut self, cx: &mut FrameContext, outcome: &Result<Status>) {
        self.listeners.drain().for_each(|id| cx.finish(id, outcome.clone()));
    }

    fn form_pair(
        &mut self,
        cx: &mut FrameContext,
        invitation: Invitation,
        members: [ProcessId; 2],
        context: u64,
    ) -> CommId {
        let comm = cx.add_comm(context, Arc::new(Members::new(members)));
        let pair = Pair { invitation, comm: Some(comm), placeholder: None };
        self.pairs.insert(invitation.series, pair);
        comm
    }

    /// The invitations, in both directions, that have not become pairs.
    fn pending(&self) -> impl Iterator<Item = &Invitation> {
        self.incoming.iter().chain(self.outgoing.as_ref().map(|outgoing| &outgoing.invitation))
    }

    fn uses(&self, series: Series) -> bool {
        self.pairs.contains_key(&series) || self.pending().any(|other| other.series == series)
    }

    fn needs(&self, peer: ProcessId) -> bool {
        let pairs = self.pairs.values().map(|pair| &pair.invitation);
        self.pending().chain(pairs).any(|invitation| invitation.peer == peer)
    }

    fn on_invite(&mut self, cx: &mut FrameContext, invitation: Invitation) {
        if cx.peers().failure(invitation.peer).is_some() {
            // This side is closing the link. The connector will see that, and dial again.
        } else if cx.is_closing() {
            invitation.refuse(cx, Refusal::Closing);
        } else if self.incoming.len() == MAX_INVITATIONS {
            invitation.refuse(cx, Refusal::Full);
        } else if self.uses(invitation.series) {
            invitation.refuse(cx, Refusal::Taken);
        } else {
            self.incoming.push_back(invitation);
            self.finish_listeners(cx, &Ok(Status::default()));
        }
    }

    fn on_answer(
        &mut self,
        cx: &mut FrameContext,
        invitation: Invitation,
        answer: Result<u64, Refusal>,
    ) {
        // An answer can cross the `Leave` of a connect that has given up.
        let awaits_it = |it: &Outgoing| it.invitation == invitation && it.answer.is_none();
        if !self.outgoing.as_ref().is_some_and(awaits_it) {
            return;
        }
        let (own, members) = (invitation.proposal, [invitation.peer, cx.peers().me()]);
        let answer = answer.map(|theirs| self.form_pair(cx, invitation, members, own.max(theirs)));
        cx.close_proposal(own);
        self.outgoing = Some(Outgoing { invitation, answer: Some(answer) });
    }

    fn on_leave(&mut self, cx: &mut FrameContext, invitation: Invitation) {
        self.incoming.retain(|&other| other != invitation);
        self.external.review(cx, invitation.peer);
        if let Some(pair) = self.pairs.get_mut(&invitation.series)
            && pair.invitation == invitation
            && let Some(comm) = pair.comm.take()
        {
            pair.placeholder = depart_member(cx, comm, invitation.peer);
        }
    }

    fn on_destroyed(&mut self, cx: &mut FrameContext, comm: CommId) {
        let Some(series) = Series::of(comm.context()) else { return };
        let Some(pair) = self.pairs.get_mut(&series) else { return };
        if pair.comm.take_if(|first| *first == comm).is_some() {
            pair.invitation.send(cx, Kind::Leave, 0);
        }
        if cx.comms().ids().iter().all(|other| Series::of(other.context()) != Some(series)) {
            for process in pair.placeholder.into_iter().chain([pair.invitation.peer]) {
                self.external.review(cx, process);
            }
            self.pairs.remove(&series);
        }
    }
}

/// A peer's failure, unless this side is still draining its link. A new dial must wait for that.
fn final_failure(cx: &FrameContext, peer: ProcessId) -> Option<&Failure> {
    let peers = cx.peers();
    peers.failure(peer).filter(|_| !peers.is_external(peer) || peers.driver_peer(peer).is_none())
}

impl Service for Connections {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
        _: &[u8],
    ) -> Result<Dispatch, Violation> {
        let kind = header.kind.try_into()?;
        let invitation = Invitation::of_frame(from, header)?;
        match kind {
            Kind::Invite => self.on_invite(cx, invitation),
            Kind::Welcome => {
                self.on_answer(cx, invitation, Ok(invitation.acceptor_proposal(header)?));
            }
            Kind::Refuse => self.on_answer(cx, invitation, Err(header.detail.try_into()?)),
            Kind::Leave => self.on_leave(cx, invitation),
        }
        Ok(Dispatch::Handled)
    }

    fn on_event(&mut self, cx: &mut ServiceContext, event: ServiceEvent) {
        match event {
            ServiceEvent::Ended(process) => {
                self.incoming.retain(|invitation| invitation.peer != process);
                self.external.review(cx, process);
            }
            ServiceEvent::Dismissed(process) => self.external.review(cx, process),
            ServiceEvent::Destroyed(comm) => self.on_destroyed(cx, comm),
            ServiceEvent::Credit(_) | ServiceEvent::Alarm(_) => self.external.schedule(cx),
            ServiceEvent::Closing => {
                self.finish_listeners(cx, &Err(Error::cancelled().during("accept")));
                self.incoming.drain(..).for_each(|each| each.refuse(cx, Refusal::Closing));
            }
            _ => {}
        }
    }

    fn advance(&mut self, cx: &mut ServiceContext, _: ServiceId) {
        let mut external = std::mem::take(&mut self.external);
        external.advance(cx, |process| self.needs(process));
        self.external = external;
    }

    fn cancel(&mut self, cx: &mut ServiceContext, task: Task) {
        if let Some(id) = self.listeners.try_remove(task.number as usize) {
            cx.finish(id, Err(Error::cancelled().during("accept")));
        }
    }

    fn alarm(&self) -> Option<Instant> {
        self.external.alarm()
    }
}

/// Has a live process depart from one communicator, while its link goes on serving others. What it
/// has sent can still be received. Returns the ended process that takes its place.
fn depart_member(cx: &mut FrameContext, comm: CommId, process: ProcessId) -> Option<ProcessId> {
    let members = cx.comms().get(comm)?.members();
    let rank = members.rank_of(process).filter(|_| cx.peers().is_alive(process))?;
    let failure = Failure::new(Cause::Departed, "it has freed the communicator, or gave it up");
    let error = Error::of_failure(&failure).with_rank(rank as usize);
    let placeholder = cx.add_ended_process(failure, true);
    cx.replace_member(comm, rank, placeholder);
    let waits_in_vain = |request: &Request| {
        let needs_it = request.partner().map_or(request.is_unmatched(), |it| it == process);
        request.comm() == comm && request.is_receive() && needs_it
    };
    for id in cx.requests().select(waits_in_vain) {
        cx.abort(id, &error);
    }
    Some(placeholder)
}
