//! Two-party communicators, made by connect and accept.
//!
//! | Kind | From | Subject | Argument | Detail |
//! |---|---|---|---|---|
//! | `Invite` | the connector | its proposal | | |
//! | `Welcome` | the acceptor | that proposal | its own | |
//! | `Refuse` | the acceptor | that proposal | | a [`Refusal`] |
//! | `Leave` | either | that proposal | | |
//!
//! The connector's proposal names the [`Series`], and the higher proposal becomes the context id.
//! `Leave` is a side's last word: it has freed the communicator, or has given up connecting. So no
//! side ever waits for the other to confirm anything, and a stalled client holds no server up.

mod guests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_driver::Failure;

use self::guests::Guests;
pub(crate) use self::guests::disconnect;
use crate::courier::Courier;
use crate::error::{Error, Result};
use crate::protocol::{Family, Heard, News, Protocol};
use crate::state::{
    CommId, Core, Members, Note, Owner, ProcessId, Request, RequestId, Series, State,
};
use crate::wire::{Head, Violation};
use crate::{Cause, Status, p2p};

/// The most invitations that wait to be accepted.
pub(crate) const MAX_INVITATIONS: usize = 1024;

pub(crate) const ACCEPTOR: u32 = 0;
pub(crate) const CONNECTOR: u32 = 1;

wire_enum! {
    Kind {
        Invite = 128,
        Welcome = 129,
        Refuse = 130,
        Leave = 131,
    }
}

wire_enum! {
    /// Why an invitation will never be accepted.
    Refusal {
        /// The acceptor uses that series with another endpoint.
        Taken = 0,
        Full = 1,
        Closing = 2,
    }
}

/// Names a pair, from the connect on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invitation {
    /// The other side.
    process: ProcessId,
    /// The connector's.
    proposal: u64,
    series: Series,
}

impl Invitation {
    fn head(self, kind: Kind) -> Head {
        Head { kind: kind as u8, subject: self.proposal, ..Head::zeroed() }
    }

    fn tell(self, core: &mut Core, head: Head) {
        core.processes.note(self.process, Note::new(head));
    }

    fn refuse(self, core: &mut Core, why: Refusal) {
        self.tell(core, self.head(Kind::Refuse).with_detail(why as u8));
    }
}

type Answer = Result<CommId, Refusal>;

/// Lasts as long as any communicator of its series.
struct Pair {
    invitation: Invitation,
    /// The first of them, until either side has left it.
    comm: Option<CommId>,
    /// What has taken the other side's place there, once that has left.
    stand_in: Option<ProcessId>,
}

#[derive(Default)]
pub(crate) struct Pairing {
    /// This endpoint's own invitation, while it connects.
    pub call: Option<(Invitation, Option<Answer>)>,
    /// Those of others, oldest first.
    pub invitations: VecDeque<Invitation>,
    /// Requests that end when there is an invitation.
    lookouts: Slab<RequestId>,
    pairs: FxHashMap<Series, Pair>,
    pub series_tried: u64,
    guests: Guests,
}

impl Pairing {
    /// Starts to connect. Series are tried in turn from `first_series`, which differs by endpoint.
    pub fn invite(&mut self, core: &mut Core, process: ProcessId, first_series: u64) {
        let series = loop {
            self.series_tried = self.series_tried.wrapping_add(1);
            let series = Series::numbered(first_series.wrapping_add(self.series_tried));
            if !self.uses(series) {
                break series;
            }
        };
        let proposal = core.contexts.propose_with(series.mark(CONNECTOR));
        let invitation = Invitation { process, proposal, series };
        invitation.tell(core, invitation.head(Kind::Invite));
        self.call = Some((invitation, None));
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.call, Some((_, Some(_))))
    }

    /// Ends the connect, and takes its invitation back if there is no answer.
    pub fn hang_up(&mut self, core: &mut Core) -> Option<Answer> {
        let (invitation, answer) = self.call.take()?;
        if answer.is_none() {
            core.contexts.close_proposal(invitation.proposal);
            let is_invite = |note: &Note| {
                note.head.kind == Kind::Invite as u8 && note.head.subject == invitation.proposal
            };
            let notes = core.processes.link(invitation.process).map(|link| &mut link.notes);
            match notes.and_then(|notes| notes.remove(notes.iter().position(is_invite)?)) {
                Some(_unsent) => {}
                None => invitation.tell(core, invitation.head(Kind::Leave)),
            }
        }
        self.guests.review(core, invitation.process);
        answer
    }

    /// Takes up the oldest invitation.
    pub fn accept(&mut self, core: &mut Core) -> Option<CommId> {
        let invitation = self.invitations.pop_front()?;
        let own = core.contexts.propose_with(invitation.series.mark(ACCEPTOR));
        invitation.tell(core, Head { argument: own, ..invitation.head(Kind::Welcome) });
        let members = [core.processes.me, invitation.process];
        Some(self.form(core, invitation, members, (own, invitation.proposal)))
    }

    pub fn look_out(&mut self, core: &mut Core, world: CommId) -> RequestId {
        let task = State::Task(Family::Pairing, self.lookouts.vacant_key() as u32);
        let id = core.open_request(world, Owner::Caller, task);
        self.lookouts.insert(id);
        if !self.invitations.is_empty() {
            self.end_lookouts(core, &Ok(Status::default()));
        }
        id
    }

    fn end_lookouts(&mut self, core: &mut Core, outcome: &Result<Status>) {
        self.lookouts.drain().for_each(|id| core.requests.finish(id, outcome.clone()));
    }

    fn form(
        &mut self,
        core: &mut Core,
        invitation: Invitation,
        members: [ProcessId; 2],
        (own, theirs): (u64, u64),
    ) -> CommId {
        let members = Arc::new(Members::new(members));
        let comm = core.contexts.insert(own.max(theirs), members, &core.processes);
        core.contexts.close_proposal(own);
        self.pairs.insert(invitation.series, Pair { invitation, comm: Some(comm), stand_in: None });
        comm
    }

    /// The invitations that have not become pairs.
    fn pending(&self) -> impl Iterator<Item = &Invitation> {
        self.invitations.iter().chain(self.call.as_ref().map(|(call, _)| call))
    }

    fn uses(&self, series: Series) -> bool {
        self.pairs.contains_key(&series) || self.pending().any(|other| other.series == series)
    }

    fn needs(&self, process: ProcessId) -> bool {
        let pairs = self.pairs.values().map(|pair| &pair.invitation);
        self.pending().chain(pairs).any(|invitation| invitation.process == process)
    }

    fn on_invite(&mut self, core: &mut Core, invitation: Invitation) {
        if core.processes[invitation.process].failure.is_some() {
            // This side is parting. The connector will see that, and dial again.
        } else if core.closing {
            invitation.refuse(core, Refusal::Closing);
        } else if self.invitations.len() == MAX_INVITATIONS {
            invitation.refuse(core, Refusal::Full);
        } else if self.uses(invitation.series) {
            invitation.refuse(core, Refusal::Taken);
        } else {
            self.invitations.push_back(invitation);
            self.end_lookouts(core, &Ok(Status::default()));
        }
    }

    fn on_answer(&mut self, core: &mut Core, invitation: Invitation, answer: Result<u64, Refusal>) {
        // An answer can cross the `Leave` of a connect that has given up.
        if self.call != Some((invitation, None)) {
            return;
        }
        let members = [invitation.process, core.processes.me];
        let own = invitation.proposal;
        let answer = answer.map(|theirs| self.form(core, invitation, members, (own, theirs)));
        core.contexts.close_proposal(own);
        self.call = Some((invitation, Some(answer)));
    }

    fn on_leave(&mut self, core: &mut Core, invitation: Invitation) {
        self.invitations.retain(|&other| other != invitation);
        self.guests.review(core, invitation.process);
        if let Some(pair) = self.pairs.get_mut(&invitation.series)
            && pair.invitation == invitation
            && let Some(comm) = pair.comm.take()
        {
            pair.stand_in = desert(core, comm, invitation.process);
        }
    }

    fn on_destroyed(&mut self, core: &mut Core, comm: CommId) {
        let Some(series) = Series::of(comm.context()) else { return };
        let Some(pair) = self.pairs.get_mut(&series) else { return };
        if pair.comm.take_if(|first| *first == comm).is_some() {
            pair.invitation.tell(core, pair.invitation.head(Kind::Leave));
        }
        if core.contexts.ids().iter().all(|other| Series::of(other.context()) != Some(series)) {
            for process in pair.stand_in.into_iter().chain([pair.invitation.process]) {
                self.guests.review(core, process);
            }
            self.pairs.remove(&series);
        }
    }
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

impl Protocol for Pairing {
    fn on_frame(
        &mut self,
        core: &mut Core,
        process: ProcessId,
        head: Head,
        _: &[u8],
    ) -> Result<Heard, Violation> {
        const UNFIT: Violation = "it proposed a context id that it cannot have";
        let (kind, proposal) = (head.kind.try_into()?, head.subject);
        let series = Series::of(proposal).filter(|series| series.admits(CONNECTOR, proposal));
        let invitation = Invitation { process, proposal, series: series.ok_or(UNFIT)? };
        match kind {
            Kind::Invite => self.on_invite(core, invitation),
            Kind::Welcome if !invitation.series.admits(ACCEPTOR, head.argument) => {
                return Err(UNFIT);
            }
            Kind::Welcome => self.on_answer(core, invitation, Ok(head.argument)),
            Kind::Refuse => self.on_answer(core, invitation, Err(head.detail.try_into()?)),
            Kind::Leave => self.on_leave(core, invitation),
        }
        Ok(Heard::Handled)
    }

    fn on_news(&mut self, core: &mut Core, _: &mut Courier, news: News) {
        match news {
            News::Ended(process) => {
                self.invitations.retain(|invitation| invitation.process != process);
                self.guests.review(core, process);
            }
            News::Dismissed(process) => self.guests.review(core, process),
            News::Destroyed(comm) => self.on_destroyed(core, comm),
            News::Credit(_) | News::Alarm(_) => self.guests.nudge(core),
            News::Closing => {
                self.end_lookouts(core, &Err(Error::cancelled().during("accept")));
                self.invitations.drain(..).for_each(|each| each.refuse(core, Refusal::Closing));
            }
            _ => {}
        }
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        let mut guests = std::mem::take(&mut self.guests);
        guests.advance(core, courier, |process| self.needs(process));
        self.guests = guests;
    }

    fn cancel(&mut self, core: &mut Core, task: u32) {
        if let Some(id) = self.lookouts.try_remove(task as usize) {
            core.requests.finish(id, Err(Error::cancelled().during("accept")));
        }
    }

    fn alarm(&self) -> Option<Instant> {
        self.guests.alarm
    }
}
