//! Noticing that processes have ended or arrived, first-hand or by gossip, and acting on it.

use std::time::Instant;

use tautline_driver::{Failure, Lane};

use super::chores::{Chore, Chores};
use super::events::{Events, FailureEvent};
use super::frames::{Fate, Run, is_orderly};
use super::gossip::{self, Gossip};
use super::roster::{Record, Roster};
use super::verdict::{self, fence};
use crate::courier::Courier;
use crate::error::Error;
use crate::protocol::{Family, News};
use crate::state::{CommId, Core, ProcessId};
use crate::wire::Violation;
use crate::{Address, Cause};

enum Heard {
    Fates(Vec<(Run, Fate)>),
    Arrival(ProcessId, u32, Address),
}

#[derive(Default)]
pub(crate) struct Notice {
    pub roster: Roster,
    pub events: Events,
    /// Ranks that have a new holder, for the redirect policy to collect.
    pub arrivals: Vec<u32>,
    /// Whether a process of the job has come or ended, for [`super::dismissal`] to collect.
    pub has_turnover: bool,
    /// Whether this endpoint has ever lost a link by its own fault.
    pub has_local_fault: bool,
    /// Why this endpoint takes no part in the job any more.
    resigned: Option<Failure>,
    gossip: Gossip,
    world: Option<CommId>,
    heard: Vec<Heard>,
    chores: Chores,
    neighbours_changed: bool,
}

impl Notice {
    pub fn start(
        core: &mut Core,
        courier: &mut Courier,
        world: CommId,
        addresses: &[Option<Address>],
    ) -> Self {
        let (members, rank) = (core.contexts[world].members.clone(), core.contexts[world].rank);
        let roster = Roster::of_job(rank, &members, addresses, courier.driver.address().host());
        let mut notice = Self { roster, world: Some(world), ..Self::default() };
        for rank in core.contexts[world].failed.clone() {
            notice.report(core, courier, members[rank as usize]);
        }
        notice.gossip.greet(core, &notice.roster);
        if notice.me().incarnation > 0 {
            notice.gossip.hurry(&notice.roster);
        }
        notice
    }

    pub fn me(&self) -> &Record {
        self.roster.holder(self.roster.rank)
    }

    /// Whether failures, and this process's own arrival, have been passed on.
    pub fn has_told(&self, core: &Core) -> bool {
        self.gossip.has_told(core)
    }

    /// Whether one of the first neighbours may still lack its link to this rank.
    pub fn awaits_greetings(&self) -> bool {
        // The others are in the midst of their work when a replacement comes, so one must do.
        self.me().incarnation == 0 && self.gossip.awaits_any()
    }

    /// The error of whatever needs the job, once this endpoint has left it.
    pub fn resignation(&self) -> Option<Error> {
        let why = self.resigned.as_ref()?.detail();
        Some(Error::of_failure(&Failure::new(Cause::LocalFault, why)))
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.chores.alarm()
    }

    /// The processes that it has yet to deal with.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        self.gossip.neighbours().chain(self.chores.subjects())
    }

    pub fn on_fates(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        payload: &[u8],
    ) -> Result<(), Violation> {
        self.gossip.stop_awaiting(from);
        if self.roster.record(from).is_some() {
            self.heard.push(Heard::Fates(Run::parse(payload, self.roster.size())?));
            core.schedule(Family::Fault);
        }
        Ok(())
    }

    pub fn on_arrival(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        rank: u64,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let address = Address::from_bytes(payload).map_err(|_| "it sent a damaged address")?;
        if rank >= self.roster.size().into() || address.incarnation() == 0 {
            return Err("it announced a replacement that the job cannot have");
        }
        // A stranger may only name itself, which `advance` checks.
        self.heard.push(Heard::Arrival(from, rank as u32, address));
        core.schedule(Family::Fault);
        Ok(())
    }

    /// Acts on what has been heard, and passes it on.
    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        for heard in std::mem::take(&mut self.heard) {
            match heard {
                Heard::Arrival(from, rank, address) => {
                    let names_itself = courier.address_of(core, from) == Some(&address);
                    if names_itself || self.roster.record(from).is_some() {
                        self.admit(core, courier, rank, &address);
                    }
                }
                Heard::Fates(runs) => {
                    runs.into_iter().for_each(|(run, fate)| self.believe(core, courier, run, fate));
                }
            }
        }
        if self.resigned.is_some() {
            return;
        }
        if std::mem::take(&mut self.neighbours_changed) {
            self.gossip.rewatch(core, &self.roster, !core.closing || self.gossip.is_sole_carrier());
        }
        self.gossip.flush(core, courier, &self.roster);
    }

    fn believe(&mut self, core: &mut Core, courier: &mut Courier, run: Run, fate: Fate) {
        for rank in run.first..run.first + run.count {
            let holder = self.roster.holder(rank);
            if holder.incarnation == run.incarnation && holder.fate != fate {
                self.learn(core, courier, holder.process, fate);
            }
        }
    }

    pub fn on_news(&mut self, core: &mut Core, courier: &mut Courier, news: News) {
        match news {
            News::Connected(process) => {
                if self.roster.record(process).is_some()
                    && let Some(note) = gossip::arrival(core, courier, self.me())
                {
                    // A new link has credit, and nothing has been sent on it yet.
                    let _ = courier.post_note(core, process, Lane::Control, &note);
                }
            }
            News::Credit(process) if self.gossip.watches(process) => {}
            News::Ended(process) => self.on_ended(core, courier, process),
            News::Missed(process) => {
                if let Some(cause) = core.processes[process].failure.as_ref().map(Failure::cause) {
                    self.condemn(core, courier, process, cause);
                }
            }
            News::Closing => {
                if self.chores.include(Chore::Accuse) {
                    self.gossip.hurry(&self.roster);
                }
                self.gossip.release(&self.roster);
            }
            News::Alarm(now) => {
                for chore in self.chores.take_due(now) {
                    self.carry_out(core, courier, chore);
                }
            }
            _ => return,
        }
        core.schedule(Family::Fault);
    }

    fn on_ended(&mut self, core: &mut Core, courier: &mut Courier, process: ProcessId) {
        let Some(cause) = core.processes[process].failure.as_ref().map(Failure::cause) else {
            return;
        };
        self.has_local_fault |= cause == Cause::LocalFault;
        self.has_turnover |= self.roster.record(process).is_some();
        let was_awaited = self.gossip.stop_awaiting(process) && self.me().incarnation == 0;
        let fate = match cause {
            // If it is known to have left, it never saw the link end.
            Cause::LocalFault => {
                self.roster.record(process).map_or(Fate::Alive, |record| record.fate.if_missed())
            }
            Cause::Departed => Fate::Departed,
            // No rank leaves in good order before it has greeted its first neighbours.
            Cause::Vanished if was_awaited => Fate::Failed(Cause::Crashed),
            Cause::Vanished => Fate::Vanished,
            _ => Fate::Failed(cause),
        };
        if self.roster.raise(process, fate) {
            if fate == Fate::Vanished && self.was_found_past_a_crash(process) {
                self.plan(courier, Chore::Presume(process));
            }
            self.spread(courier, process, fate, cause == Cause::Unreachable);
        }
        match self.roster.record(process).map(|record| record.fate) {
            Some(Fate::Failed(cause)) => self.count_as_failed(core, courier, process, cause),
            _ if is_orderly(cause) => {}
            _ => self.report(core, courier, process),
        }
    }

    /// Whether the walk along the ring met a process next to a crash. Whoever saw how it ended may
    /// then have died with it.
    fn was_found_past_a_crash(&self, process: ProcessId) -> bool {
        let (Some(record), size) = (self.roster.record(process), self.roster.size()) else {
            return false;
        };
        let has_crashed = |step| {
            let beside = self.roster.holder((record.rank + step) % size).process;
            self.roster.distrusts(beside) || self.chores.include(Chore::Presume(beside))
        };
        self.gossip.watches(process) && [1, size - 1].into_iter().any(has_crashed)
    }

    /// Has the whole job count a process as failed, whether or not it has ended here.
    pub fn condemn(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        process: ProcessId,
        cause: Cause,
    ) {
        if cause == Cause::LocalFault {
            return;
        }
        if self.roster.record(process).is_some() {
            self.learn(core, courier, process, Fate::Failed(cause));
        } else if core.processes[process].failure.is_none() {
            fence(core, courier, process, cause);
        }
        if core.processes[process].failure.is_some() {
            self.count_as_failed(core, courier, process, cause);
        }
        core.schedule(Family::Fault);
    }

    /// Takes in a fate that this endpoint's own link has not shown.
    fn learn(&mut self, core: &mut Core, courier: &mut Courier, process: ProcessId, fate: Fate) {
        if process == core.processes.me {
            if let Fate::Failed(cause) = fate {
                let why = format!("the other ranks have given this one up: {cause}");
                self.resign(core, courier, Failure::new(cause, why));
            }
            return;
        }
        // It has left without seeing this rank cut it off, so nobody else will report the loss.
        let seen = core.processes[process].failure.as_ref().map(Failure::cause);
        let fate = if seen == Some(Cause::LocalFault) { fate.if_missed() } else { fate };
        if self.resigned.is_some() || !self.roster.raise(process, fate) {
            return;
        }
        self.spread(courier, process, fate, false);
        let entry = &core.processes[process];
        let has_link =
            entry.link.is_some() || entry.peer.is_some_and(|it| courier.driver.link(it).is_some());
        match fate {
            Fate::Failed(cause) if entry.failure.is_some() => {
                self.count_as_failed(core, courier, process, cause);
            }
            Fate::Failed(cause) if !is_orderly(cause) => self.expel(core, courier, process, cause),
            // Its last messages may still be on their way, and the link will end by itself.
            _ if has_link => {}
            Fate::Failed(cause) => fence(core, courier, process, cause),
            _ if core.closing => {}
            Fate::Departed => fence(core, courier, process, Cause::Departed),
            Fate::Vanished => fence(core, courier, process, Cause::Vanished),
            Fate::Alive | Fate::Ready => {}
        }
    }

    /// Fences off a process that may be alive. It is told first, or it would accuse this rank.
    fn expel(&mut self, core: &mut Core, courier: &mut Courier, process: ProcessId, cause: Cause) {
        if self.roster.record(process).is_some_and(|record| verdict::tell(core, courier, record)) {
            self.plan(courier, Chore::Fence(process, cause));
        } else {
            fence(core, courier, process, cause);
        }
    }

    fn spread(&mut self, courier: &Courier, process: ProcessId, fate: Fate, in_doubt: bool) {
        self.neighbours_changed |= fate.is_gone() && self.gossip.watches(process);
        match fate {
            _ if in_doubt => self.plan(courier, Chore::Accuse),
            Fate::Failed(_) | Fate::Ready => self.gossip.hurry(&self.roster),
            _ => self.plan(courier, Chore::Release),
        }
    }

    fn plan(&mut self, courier: &Courier, chore: Chore) {
        self.chores.plan(chore, courier.driver.now(), self.roster.size());
    }

    fn carry_out(&mut self, core: &mut Core, courier: &mut Courier, chore: Chore) {
        match chore {
            Chore::Release => self.gossip.release(&self.roster),
            Chore::Accuse => self.gossip.hurry(&self.roster),
            Chore::Fence(process, cause) => fence(core, courier, process, cause),
            Chore::Presume(process) => {
                if self.roster.record(process).is_some_and(|it| it.fate == Fate::Vanished) {
                    self.condemn(core, courier, process, Cause::Crashed);
                }
            }
        }
    }

    /// Makes a failure of a process that has ended here, even if it seemed to leave in good order.
    fn count_as_failed(
        &mut self,
        core: &mut Core,
        courier: &Courier,
        process: ProcessId,
        cause: Cause,
    ) {
        verdict::revise(core, process, cause);
        if self.roster.record(process).is_some() {
            self.report(core, courier, process);
        }
    }

    fn report(&mut self, core: &mut Core, courier: &Courier, process: ProcessId) {
        let place = match self.roster.record_mut(process) {
            Some(record) if record.reported => None,
            Some(record) => {
                record.reported = true;
                if let Some(launcher) = &core.launcher {
                    launcher.failed(record.rank, record.incarnation);
                }
                self.world.zip(Some(record.rank))
            }
            None => core
                .contexts
                .ids()
                .into_iter()
                .find_map(|comm| Some(comm).zip(core.contexts[comm].members.rank_of(process))),
        };
        let failure = core.processes[process].failure.as_ref().or(self.resigned.as_ref());
        if let Some(((comm, rank), failure)) = place.zip(failure) {
            let event = FailureEvent::new(comm, rank, courier.address_of(core, process), failure);
            let exists = |comm| core.contexts.get_mut(comm).is_some();
            self.events.push(event, self.roster.size(), exists);
        }
    }

    /// Stops taking part in the job, accusing nobody.
    pub fn resign(&mut self, core: &mut Core, courier: &mut Courier, why: Failure) {
        if self.resigned.is_some() {
            return;
        }
        let failure = Failure::new(Cause::LocalFault, why.detail());
        self.has_local_fault = true;
        (self.resigned, self.gossip, self.chores) =
            (Some(why), Gossip::default(), Chores::default());
        self.report(core, courier, core.processes.me);
        for process in Vec::from_iter(self.roster.records().map(|record| record.process)) {
            if let Some((record, peer)) =
                self.roster.record_mut(process).zip(core.processes[process].peer)
            {
                record.reported = true;
                courier.driver.fence(peer, failure.clone());
            }
        }
    }

    /// Has the job know that this replacement waits for a repair.
    pub fn declare_ready(&mut self, core: &mut Core) {
        if self.roster.raise(core.processes.me, Fate::Ready) {
            self.gossip.hurry(&self.roster);
            core.schedule(Family::Fault);
        }
    }

    /// The process at a replacement's address. The latest incarnation gets the rank, and any other
    /// has failed. `None` if this endpoint has resigned.
    pub fn admit(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        rank: u32,
        address: &Address,
    ) -> Option<ProcessId> {
        if address == courier.driver.address() {
            return Some(core.processes.me);
        }
        let peer = courier.driver.add_peer(address).ok()?;
        let process = core.processes.meet(peer);
        core.processes[process].is_guest = false;
        if self.roster.record(process).is_some() {
            return Some(process);
        }
        let holder = *self.roster.holder(rank);
        let is_latest = address.incarnation() > holder.incarnation;
        if is_latest && holder.fate != Fate::Departed {
            self.learn(core, courier, holder.process, Fate::Failed(Cause::Crashed));
        }
        if let Some(why) = &self.resigned {
            courier.driver.fence(peer, Failure::new(Cause::LocalFault, why.detail()));
            return None;
        }
        self.roster.enrol(process, rank, address.incarnation());
        self.has_turnover = true;
        if is_latest {
            self.roster.seat(process, address.host() == courier.driver.address().host());
            self.gossip.hurry(&self.roster);
            self.neighbours_changed = true;
            self.arrivals.push(rank);
        } else if self.roster.has_dismissed(rank, address.incarnation()) {
            self.roster.raise(process, Fate::Failed(Cause::Crashed));
            verdict::turn_away(courier, peer);
        } else {
            self.learn(core, courier, process, Fate::Failed(Cause::Crashed));
        }
        if core.processes[process].failure.is_some() {
            self.on_ended(core, courier, process);
        }
        core.schedule(Family::Fault);
        Some(process)
    }
}
