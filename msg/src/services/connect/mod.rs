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
use tautline_driver::{Address, Cause, Failure};

use self::external::ExternalPeers;
pub(crate) use self::external::disconnect;
use self::frames::{ACCEPTOR, CONNECTOR, Invitation, Kind, Refusal};
use crate::courier::Courier;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::protocol::{Family, Heard, News, Protocol};
use crate::state::{CommId, Core, Members, Owner, ProcessId, Request, RequestId, Series, State};
use crate::wire::{Head, Violation};
use crate::{Status, p2p};

/// The most invitations that can wait to be accepted.
pub(crate) const MAX_INVITATIONS: usize = 1024;

/// How an attempt to connect has ended, unless it failed for good.
pub(crate) enum Attempt {
    Connected(CommId),
    /// A new attempt may succeed.
    Retry,
}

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
    pub fn start_connect(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        address: &Address,
    ) -> Result<()> {
        if self.outgoing.is_some() {
            return Err(Error::invalid("this endpoint is in the middle of another connect"));
        }
        core.contexts.make_room(2).map_err(out_of_memory)?;
        let peer = core.processes.meet(courier.driver.add_peer(address)?);
        let series = self.unused_series(courier.driver.address());
        let proposal = core.contexts.propose_with(series.mark(CONNECTOR));
        let invitation = Invitation { peer, proposal, series };
        invitation.send(core, Kind::Invite, 0);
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

    #[cfg(test)]
    pub fn set_last_series(&mut self, number: u64) {
        self.last_series = Some(number);
    }

    /// Whether the acceptor has answered or ended.
    pub fn can_finish_connect(&self, core: &Core) -> bool {
        self.outgoing.as_ref().is_none_or(|outgoing| {
            outgoing.answer.is_some() || final_failure(core, outgoing.invitation.peer).is_some()
        })
    }

    /// Ends the attempt. An invitation that has no answer yet is withdrawn, and has timed out.
    pub fn finish_connect(&mut self, core: &mut Core) -> Result<Attempt> {
        let Outgoing { invitation, answer } = self.outgoing.take().expect("a connect has started");
        if answer.is_none() {
            core.contexts.close_proposal(invitation.proposal);
            invitation.withdraw(core);
        }
        self.external.review(core, invitation.peer);
        let is_external = core.processes[invitation.peer].is_guest;
        match (answer, final_failure(core, invitation.peer)) {
            (Some(Ok(comm)), _) => Ok(Attempt::Connected(comm)),
            (Some(Err(Refusal::Taken)), _) => Ok(Attempt::Retry),
            (Some(Err(Refusal::Full)), _) => {
                let why = format!("{MAX_INVITATIONS} others are waiting to be accepted there");
                Err(Error::new(ErrorKind::Retry, why))
            }
            (Some(Err(Refusal::Closing)), _) => {
                Err(Error::new(ErrorKind::Abandoned, "that endpoint is closing"))
            }
            // Only an earlier link has ended. If the endpoint has closed, the next dial will fail.
            (None, Some(failure)) if is_external && failure.cause() == Cause::Departed => {
                Ok(Attempt::Retry)
            }
            (None, Some(failure)) => Err(Error::of_failure(failure)),
            (None, None) => Err(Error::timed_out()),
        }
    }

    /// How many connectors wait to be accepted.
    pub fn waiting(&self) -> usize {
        self.incoming.len()
    }

    /// Accepts the oldest invitation, if there is one. After an error, it still waits.
    pub fn accept(&mut self, core: &mut Core) -> Result<Option<CommId>> {
        let Some(&invitation) = self.incoming.front() else { return Ok(None) };
        core.contexts.make_room(2).map_err(out_of_memory)?;
        self.incoming.pop_front();
        let own = core.contexts.propose_with(invitation.series.mark(ACCEPTOR));
        invitation.send(core, Kind::Welcome, own);
        let members = [core.processes.me, invitation.peer];
        let comm = self.form_pair(core, invitation, members, own.max(invitation.proposal));
        core.contexts.close_proposal(own);
        Ok(Some(comm))
    }

    /// Opens a request that ends once an invitation is waiting.
    pub fn listen(&mut self, core: &mut Core, world: CommId) -> RequestId {
        let task = State::Task(Family::Pairing, self.listeners.vacant_key() as u32);
        let id = core.open_request(world, Owner::Caller, task);
        self.listeners.insert(id);
        if !self.incoming.is_empty() {
            self.finish_listeners(core, &Ok(Status::default()));
        }
        id
    }

    fn finish_listeners(&mut self, core: &mut Core, outcome: &Result<Status>) {
        self.listeners.drain().for_each(|id| core.requests.finish(id, outcome.clone()));
    }

    fn form_pair(
        &mut self,
        core: &mut Core,
        invitation: Invitation,
        members: [ProcessId; 2],
        context: u64,
    ) -> CommId {
        let comm = core.contexts.insert(context, Arc::new(Members::new(members)), &core.processes);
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

    fn on_invite(&mut self, core: &mut Core, invitation: Invitation) {
        if core.processes[invitation.peer].failure.is_some() {
            // This side is closing the link. The connector will see that, and dial again.
        } else if core.closing {
            invitation.refuse(core, Refusal::Closing);
        } else if self.incoming.len() == MAX_INVITATIONS {
            invitation.refuse(core, Refusal::Full);
        } else if self.uses(invitation.series) {
            invitation.refuse(core, Refusal::Taken);
        } else {
            self.incoming.push_back(invitation);
            self.finish_listeners(core, &Ok(Status::default()));
        }
    }

    fn on_answer(&mut self, core: &mut Core, invitation: Invitation, answer: Result<u64, Refusal>) {
        // An answer can cross the `Leave` of a connect that has given up.
        let awaits_it = |it: &Outgoing| it.invitation == invitation && it.answer.is_none();
        if !self.outgoing.as_ref().is_some_and(awaits_it) {
            return;
        }
        let (own, members) = (invitation.proposal, [invitation.peer, core.processes.me]);
        let answer =
            answer.map(|theirs| self.form_pair(core, invitation, members, own.max(theirs)));
        core.contexts.close_proposal(own);
        self.outgoing = Some(Outgoing { invitation, answer: Some(answer) });
    }

    fn on_leave(&mut self, core: &mut Core, invitation: Invitation) {
        self.incoming.retain(|&other| other != invitation);
        self.external.review(core, invitation.peer);
        if let Some(pair) = self.pairs.get_mut(&invitation.series)
            && pair.invitation == invitation
            && let Some(comm) = pair.comm.take()
        {
            pair.placeholder = desert(core, comm, invitation.peer);
        }
    }

    fn on_destroyed(&mut self, core: &mut Core, comm: CommId) {
        let Some(series) = Series::of(comm.context()) else { return };
        let Some(pair) = self.pairs.get_mut(&series) else { return };
        if pair.comm.take_if(|first| *first == comm).is_some() {
            pair.invitation.send(core, Kind::Leave, 0);
        }
        if core.contexts.ids().iter().all(|other| Series::of(other.context()) != Some(series)) {
            for process in pair.placeholder.into_iter().chain([pair.invitation.peer]) {
                self.external.review(core, process);
            }
            self.pairs.remove(&series);
        }
    }
}

/// A peer's failure, unless this side is still draining its link. A new dial must wait for that.
fn final_failure(core: &Core, peer: ProcessId) -> Option<&Failure> {
    let process = &core.processes[peer];
    process.failure.as_ref().filter(|_| !process.is_guest || process.peer.is_none())
}

/// Has a process depart from one communicator, while its link may go on serving others: a process
/// that has ended takes its place. What it had sent can still be received.
fn desert(core: &mut Core, comm: CommId, process: ProcessId) -> Option<ProcessId> {
    let context = core.contexts.get_mut(comm)?;
    let rank = context.members.rank_of(process)?;
    if core.processes[process].failure.is_some() {
        return None;
    }
    let failure = Failure::new(Cause::Departed, "it has freed the communicator, or gave it up");
    let error = Error::of_failure(&failure).with_rank(rank as usize);
    let stand_in = core.processes.add_guest(None);
    core.processes[stand_in].failure = Some(failure);
    let mut members = context.members.to_vec();
    members[rank as usize] = stand_in;
    context.members = Arc::new(Members::new(members));
    context.member_ended(rank, Cause::Departed);

    let in_vain = |request: &Request| match &request.state {
        State::Receive(receive) if request.comm == comm => {
            receive.is_wildcard() || receive.needs() == Some(process)
        }
        _ => false,
    };
    core.for_requests(in_vain, |core, id| p2p::abort(core, id, &error));
    Some(stand_in)
}

impl Protocol for Connections {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        _: &[u8],
    ) -> Result<Heard, Violation> {
        let kind = head.kind.try_into()?;
        let invitation = Invitation::of_frame(from, head)?;
        match kind {
            Kind::Invite => self.on_invite(core, invitation),
            Kind::Welcome => {
                self.on_answer(core, invitation, Ok(invitation.acceptor_proposal(head)?));
            }
            Kind::Refuse => self.on_answer(core, invitation, Err(head.detail.try_into()?)),
            Kind::Leave => self.on_leave(core, invitation),
        }
        Ok(Heard::Handled)
    }

    fn on_news(&mut self, core: &mut Core, _: &mut Courier, news: News) {
        match news {
            News::Ended(process) => {
                self.incoming.retain(|invitation| invitation.peer != process);
                self.external.review(core, process);
            }
            News::Dismissed(process) => self.external.review(core, process),
            News::Destroyed(comm) => self.on_destroyed(core, comm),
            News::Credit(_) | News::Alarm(_) => self.external.schedule(core),
            News::Closing => {
                self.finish_listeners(core, &Err(Error::cancelled().during("accept")));
                self.incoming.drain(..).for_each(|each| each.refuse(core, Refusal::Closing));
            }
            _ => {}
        }
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        let mut external = std::mem::take(&mut self.external);
        external.advance(core, courier, |process| self.needs(process));
        self.external = external;
    }

    fn cancel(&mut self, core: &mut Core, task: u32) {
        if let Some(id) = self.listeners.try_remove(task as usize) {
            core.requests.finish(id, Err(Error::cancelled().during("accept")));
        }
    }

    fn alarm(&self) -> Option<Instant> {
        self.external.alarm()
    }
}
