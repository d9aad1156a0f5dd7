//! The failure detector. It learns that processes have ended or arrived, from its own links or by
//! gossip, and makes that take effect at this endpoint.

use std::time::Instant;

use rustc_hash::FxHashSet;
use tautline_driver::{Address, Cause, Failure, Lane, Posted};

use super::fate::{Fate, Run, is_orderly};
use super::gossip::{self, Gossip};
use super::membership::Membership;
use super::timers::{Timer, Timers};
use crate::net::Net;
use crate::tables::{Peers, Tables};
use crate::types::*;

/// What a frame has reported. It is acted on later, when the driver can be called.
enum Report {
    Fates(Vec<(Run, Fate)>),
    Arrival { from: ProcessId, rank: u32, address: Address },
}

/// What this endpoint knows of failures in its job.
#[derive(Default)]
pub struct Detector {
    pub(crate) membership: Membership,
    gossip: Gossip,
    timers: Timers,
    reports: Vec<Report>,
    resigned: Option<Failure>,
    has_local_fault: bool,
    must_rewatch: bool,
    is_due: bool,
}

impl Detector {
    /// Starts to watch the job. A rank with no address has ended before it joined.
    pub(crate) fn start(tables: &mut Tables, world: CommId, addresses: &[Option<Address>]) -> Self {
        let (members, me) = (tables.comms[world].members().clone(), tables.comms[world].rank());
        let host = addresses[me as usize].as_ref().map(Address::host);
        let mut this = Self { membership: Membership::new(me, members.len()), ..Self::default() };
        for ((rank, &process), address) in (0..).zip(members.iter()).zip(addresses) {
            this.membership.add(process, rank, address.as_ref().map_or(0, Address::incarnation));
            this.membership.set_holder(process, address.as_ref().map(Address::host) == host);
            if address.is_none() {
                this.membership.set_fate(process, Fate::Failed(Cause::Crashed));
                this.report(tables, process);
            }
        }
        this.gossip.start(&mut tables.peers, &this.membership);
        if this.membership.me().incarnation > 0 {
            this.gossip.spread_urgently(&this.membership);
        }
        this
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Why this endpoint takes no part in the job any more, if it has resigned.
    pub fn resigned(&self) -> Option<&Failure> {
        self.resigned.as_ref()
    }

    /// The error of whatever needs the job, once this endpoint has resigned.
    pub fn resignation(&self) -> Option<Error> {
        Some(Error::of_failure(&Failure::new(Cause::LocalFault, self.resigned()?.detail())))
    }

    /// Whether this endpoint has ever lost a link by its own fault.
    pub fn has_local_fault(&self) -> bool {
        self.has_local_fault
    }

    /// Whether failures, and this process's own arrival, have been passed on.
    pub fn has_told(&self, peers: &Peers) -> bool {
        self.gossip.has_told(peers)
    }

    /// Whether one of the first watched ranks may still lack its link to this one. A replacement
    /// awaits no greetings, since the other ranks are in the midst of their work when it comes.
    pub fn awaits_greetings(&self) -> bool {
        self.membership.me().incarnation == 0 && self.gossip.awaits_any()
    }

    /// Why a link has ended. A process that is told of its expulsion may be the first to hang up.
    pub(crate) fn explain(&self, process: ProcessId, seen: Failure) -> Failure {
        match (self.membership.member(process).map(|member| member.fate), seen.cause()) {
            (
                Some(Fate::Failed(cause @ (Cause::Evicted | Cause::Protocol))),
                Cause::Unreachable,
            ) => Failure::new(cause, "it has been given up"),
            _ => seen,
        }
    }

    /// Takes in a `Fates` or `Arrival` frame.
    pub(crate) fn on_frame(&mut self, frame: Frame) -> Result<(), Violation> {
        let (Frame { from, header, payload }, size) = (frame, self.membership.size());
        if self.membership.has_given_up(from) {
            // Ignore reports from a process that the job counts as failed.
        } else if header.kind == Kind::Arrival as u8 {
            let address = Address::from_bytes(payload).map_err(|_| "it sent a damaged address")?;
            if header.subject >= size.into() || address.incarnation() == 0 {
                return Err("it announced a replacement that the job cannot have");
            }
            self.reports.push(Report::Arrival { from, rank: header.subject as u32, address });
        } else if self.membership.member(from).is_some() {
            self.gossip.stop_awaiting(from);
            self.reports.push(Report::Fates(Run::parse(payload, size)?));
        }
        self.is_due = true;
        Ok(())
    }

    pub(crate) fn on_event(&mut self, tables: &mut Tables, net: &mut Net, event: ServiceEvent) {
        match event {
            ServiceEvent::Connected(process) => {
                if self.membership.member(process).is_some()
                    && let Some(frame) = gossip::arrival(&tables.peers, net, self.membership.me())
                {
                    // A new link has credit, so this is its first frame.
                    _ = gossip::post(&tables.peers, net, (process, Lane::Control), &frame);
                }
            }
            ServiceEvent::Credit(process) if self.gossip.watches(process) => {}
            ServiceEvent::Ended(process) => self.on_ended(tables, net, process),
            ServiceEvent::Missed(process) => {
                if let Some(cause) = tables.peers.failure(process).map(Failure::cause) {
                    self.declare_failed(tables, net, process, cause);
                }
            }
            ServiceEvent::Closing if self.timers.is_running(Timer::Accuse) => {
                self.gossip.spread_urgently(&self.membership);
            }
            ServiceEvent::Closing => self.gossip.spread(&self.membership),
            ServiceEvent::Alarm(now) => {
                self.timers.take_due(now).into_iter().for_each(|it| self.on_timer(tables, net, it));
            }
            _ => return,
        }
        self.is_due = true;
    }

    pub(crate) fn is_due(&self) -> bool {
        self.is_due
    }

    pub(crate) fn alarm(&self) -> Option<Instant> {
        self.timers.alarm()
    }

    /// Acts on what frames have reported, and passes changes on.
    pub(crate) fn advance(&mut self, tables: &mut Tables, net: &mut Net) {
        for report in std::mem::take(&mut self.reports) {
            match report {
                // A process from outside the job may only announce itself.
                Report::Arrival { from, rank, address } => {
                    if self.membership.member(from).is_some()
                        || net.address_of(&tables.peers, from) == Some(&address)
                    {
                        self.admit(tables, net, rank, &address);
                    }
                }
                Report::Fates(runs) => {
                    runs.into_iter().for_each(|(run, fate)| self.believe(tables, net, run, fate));
                }
            }
        }
        self.is_due = false;
        if self.resigned.is_some() {
            return;
        }
        if std::mem::take(&mut self.must_rewatch) {
            self.gossip.drop_gone(&self.membership);
            if !tables.is_closing || self.gossip.has_untold_change() {
                self.gossip.watch_more(&mut tables.peers, &self.membership);
            }
        }
        self.gossip.flush(&tables.peers, net, &self.membership);
    }

    fn believe(&mut self, tables: &mut Tables, net: &mut Net, run: Run, fate: Fate) {
        for rank in run.first..run.first + run.count {
            let holder = self.membership.holder(rank);
            if holder.incarnation == run.incarnation && holder.fate != fate {
                self.learn(tables, net, holder.process, fate);
            }
        }
    }

    /// Takes in the end of this endpoint's own link to a process.
    fn on_ended(&mut self, tables: &mut Tables, net: &mut Net, process: ProcessId) {
        let Some(cause) = tables.peers.failure(process).map(Failure::cause) else { return };
        self.has_local_fault |= cause == Cause::LocalFault;
        let known = self.membership.member(process).map(|member| member.fate);
        tables.events.extend(known.map(|_| ServiceEvent::MembershipChanged));
        let was_awaited =
            self.gossip.stop_awaiting(process) && self.membership.me().incarnation == 0;
        let fate = match cause {
            // The cut may have lost messages. If the process has left already, that is a failure.
            Cause::LocalFault => known.map_or(Fate::Alive, Fate::if_missed),
            Cause::Departed => Fate::Departed,
            // No rank leaves in good order before it has greeted the ranks that watch it.
            Cause::Vanished if was_awaited => Fate::Failed(Cause::Crashed),
            Cause::Vanished => Fate::Vanished,
            _ => Fate::Failed(cause),
        };
        if self.membership.set_fate(process, fate) {
            if fate == Fate::Vanished && self.is_beside_a_crash(process) {
                self.start_timer(net, Timer::PresumeCrashed(process));
            }
            self.spread(net, process, fate, cause == Cause::Unreachable);
        }
        match self.membership.member(process).map(|member| member.fate) {
            Some(Fate::Failed(cause)) => self.count_as_failed(tables, process, cause),
            _ if is_orderly(cause) => {}
            _ => self.report(tables, process),
        }
    }

    /// Whether a watched process is next to a crashed one in the ring. The rank that saw how the
    /// process ended may then be the one that crashed.
    fn is_beside_a_crash(&self, process: ProcessId) -> bool {
        let (member, size) = (self.membership.member(process), self.membership.size());
        let Some(member) = member.filter(|_| self.gossip.watches(process)) else { return false };
        [1, size - 1].into_iter().any(|step| {
            let beside = self.membership.holder((member.rank + step) % size).process;
            self.membership.has_given_up(beside)
                || self.timers.is_running(Timer::PresumeCrashed(beside))
        })
    }

    /// Has the whole job count a process as failed, whether or not it has ended here.
    pub(crate) fn declare_failed(
        &mut self,
        tables: &mut Tables,
        net: &mut Net,
        process: ProcessId,
        cause: Cause,
    ) {
        if cause == Cause::LocalFault {
            return;
        }
        if self.membership.member(process).is_some() {
            self.learn(tables, net, process, Fate::Failed(cause));
        } else if tables.peers.failure(process).is_none() {
            fence(&tables.peers, net, process, cause);
        }
        if tables.peers.failure(process).is_some() {
            self.count_as_failed(tables, process, cause);
        }
        self.is_due = true;
    }

    /// Takes in a fate that this endpoint's own link has not shown.
    fn learn(&mut self, tables: &mut Tables, net: &mut Net, process: ProcessId, fate: Fate) {
        let peers = &tables.peers;
        if process == peers.me() {
            if let Fate::Failed(cause) = fate {
                let why = format!("the other ranks have given this one up: {cause}");
                self.resign(tables, net, Failure::new(cause, why));
            }
            return;
        }
        // If this endpoint cut the link and the process left unaware, nobody else reports the loss.
        let seen = peers.failure(process).map(Failure::cause);
        let fate = if seen == Some(Cause::LocalFault) { fate.if_missed() } else { fate };
        if self.resigned.is_some() || !self.membership.set_fate(process, fate) {
            return;
        }
        self.spread(net, process, fate, false);
        let has_link = peers.link(process).is_some()
            || peers.driver_peer(process).is_some_and(|peer| net.driver().link(peer).is_some());
        match fate {
            Fate::Failed(cause) if seen.is_some() => self.count_as_failed(tables, process, cause),
            Fate::Failed(cause) if !is_orderly(cause) => self.expel(peers, net, process, cause),
            // The process's last messages may be on their way, and its link will end by itself.
            _ if has_link => {}
            Fate::Failed(cause) => fence(peers, net, process, cause),
            _ if tables.is_closing => {}
            Fate::Departed => fence(peers, net, process, Cause::Departed),
            Fate::Vanished => fence(peers, net, process, Cause::Vanished),
            Fate::Alive | Fate::Ready => {}
        }
    }

    /// Fences off a process that may be alive. It is told first, or it would accuse this rank.
    fn expel(&mut self, peers: &Peers, net: &mut Net, process: ProcessId, cause: Cause) {
        let member = self.membership.member(process).filter(|_| peers.is_linked(process));
        let frame = member.map(|member| Run::frame(&[gossip::run_of(member)]));
        match frame.map(|frame| gossip::post(peers, net, (process, Lane::Control), &frame)) {
            Some(Posted::InFlight) => self.start_timer(net, Timer::Fence(process, cause)),
            _ => fence(peers, net, process, cause),
        }
    }

    /// Has a new fate spread: a failure at once, unless it is in doubt, and a departure in a batch.
    fn spread(&mut self, net: &Net, process: ProcessId, fate: Fate, is_in_doubt: bool) {
        self.must_rewatch |= fate.is_gone() && self.gossip.watches(process);
        match fate {
            _ if is_in_doubt => self.start_timer(net, Timer::Accuse),
            Fate::Failed(_) | Fate::Ready => self.gossip.spread_urgently(&self.membership),
            _ => self.start_timer(net, Timer::Batch),
        }
    }

    fn start_timer(&mut self, net: &Net, timer: Timer) {
        self.timers.start(timer, net.driver().now(), self.membership.size());
    }

    fn on_timer(&mut self, tables: &mut Tables, net: &mut Net, timer: Timer) {
        match timer {
            Timer::Batch => self.gossip.spread(&self.membership),
            Timer::Accuse => self.gossip.spread_urgently(&self.membership),
            Timer::Fence(process, cause) => fence(&tables.peers, net, process, cause),
            Timer::PresumeCrashed(process) => {
                if self.membership.member(process).is_some_and(|it| it.fate == Fate::Vanished) {
                    self.declare_failed(tables, net, process, Cause::Crashed);
                }
            }
        }
    }

    /// Marks an ended process as failed in its communicators, even if it seemed to leave cleanly.
    fn count_as_failed(&mut self, tables: &mut Tables, process: ProcessId, cause: Cause) {
        if tables.peers.failure(process).is_some_and(|seen| is_orderly(seen.cause())) {
            if !is_orderly(cause) {
                let why = "it is gone, and did not leave in good order";
                tables.peers.set_failure(process, Failure::new(cause, why));
            }
            for id in tables.comms.ids() {
                let comm = &mut tables.comms[id];
                let rank = comm.members().rank_of(process);
                if let Some(rank) = rank.filter(|rank| !comm.failed().contains(rank)) {
                    comm.add_failed(rank);
                    tables.events.push_back(ServiceEvent::MemberFailed(id));
                }
            }
        }
        if self.membership.member(process).is_some() {
            self.report(tables, process);
        }
    }

    /// Tells the services that a process has failed, unless they have been told.
    fn report(&mut self, tables: &mut Tables, process: ProcessId) {
        if self.membership.member(process).is_none() || self.membership.set_reported(process) {
            tables.events.push_back(ServiceEvent::Failed(process));
        }
    }

    /// Stops taking part in the job, and accuses nobody.
    pub(crate) fn resign(&mut self, tables: &mut Tables, net: &mut Net, why: Failure) {
        if self.resigned.is_some() {
            return;
        }
        let failure = Failure::new(Cause::LocalFault, why.detail());
        (self.resigned, self.has_local_fault) = (Some(why), true);
        (self.gossip, self.timers) = Default::default();
        self.report(tables, tables.peers.me());
        for process in Vec::from_iter(self.membership.processes()) {
            if let Some(peer) = tables.peers.driver_peer(process) {
                self.membership.set_reported(process);
                net.driver_mut().fence(peer, failure.clone());
            }
        }
    }

    /// Has the job know that this replacement waits for a repair.
    pub(crate) fn declare_ready(&mut self, me: ProcessId) {
        if self.membership.set_fate(me, Fate::Ready) {
            self.gossip.spread_urgently(&self.membership);
            self.is_due = true;
        }
    }

    /// Takes the process at a replacement's address into the job. The latest incarnation gets the
    /// rank, and any other has failed. `None` if this endpoint has resigned.
    pub(crate) fn admit(
        &mut self,
        tables: &mut Tables,
        net: &mut Net,
        rank: u32,
        address: &Address,
    ) -> Option<ProcessId> {
        if address == net.driver().address() {
            return Some(tables.peers.me());
        }
        let peer = net.driver_mut().add_peer(address).ok()?;
        let process = tables.peers.meet(peer);
        tables.peers.set_external(process, false);
        if self.membership.member(process).is_some() {
            return Some(process);
        }
        let (holder, crashed) = (*self.membership.holder(rank), Fate::Failed(Cause::Crashed));
        let is_latest = address.incarnation() > holder.incarnation;
        if is_latest && holder.fate != Fate::Departed {
            self.learn(tables, net, holder.process, crashed);
        }
        if let Some(why) = &self.resigned {
            net.driver_mut().fence(peer, Failure::new(Cause::LocalFault, why.detail()));
            return None;
        }
        self.membership.add(process, rank, address.incarnation());
        if is_latest {
            self.membership.set_holder(process, address.host() == net.driver().address().host());
            self.gossip.spread_urgently(&self.membership);
            self.must_rewatch = true;
            tables.events.push_back(ServiceEvent::Replaced(rank));
        } else if self.membership.has_dismissed(rank, address.incarnation()) {
            self.membership.set_fate(process, crashed);
            // If this forgotten process has made a link, evicting it drops what it has sent.
            let cause = net.driver().link(peer).map_or(Cause::Crashed, |_| Cause::Evicted);
            net.driver_mut().fence(peer, Failure::new(cause, "it has been replaced"));
        } else {
            self.learn(tables, net, process, crashed);
        }
        self.on_ended(tables, net, process);
        tables.events.push_back(ServiceEvent::MembershipChanged);
        self.is_due = true;
        Some(process)
    }

    /// The processes that have ended and been replaced, and that the detector no longer names.
    pub(crate) fn dismissible(&self, peers: &Peers) -> FxHashSet<ProcessId> {
        let has_ended = |&process: &ProcessId| peers.failure(process).is_some();
        let mut found = FxHashSet::from_iter(self.membership.superseded().filter(has_ended));
        self.gossip.processes().chain(self.timers.processes()).for_each(|it| _ = found.remove(&it));
        found
    }
}

/// Has the driver hand up what has arrived from a process, and then report its end.
fn fence(peers: &Peers, net: &mut Net, process: ProcessId, cause: Cause) {
    let why = if cause == Cause::Evicted { "a caller gave it up" } else { "another rank says so" };
    if let Some(peer) = peers.driver_peer(process) {
        net.driver_mut().fence(peer, Failure::new(cause, why));
    }
}
