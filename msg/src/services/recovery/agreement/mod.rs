//! An endpoint's open agreements. This file routes messages to the [`machine`] of each agreement,
//! sends what the machine says, and ends the caller's request.

mod ballot;
mod machine;
mod message;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tautline_core::{
    CommId, Dst, Error, ErrorKind, FrameContext, Members, ProcessId, RequestId, Result,
    ServiceContext, ServiceEvent, Status, Violation, WORLD,
};
use tautline_driver::{Cause, Failure};

use self::ballot::Loss;
pub(crate) use self::ballot::{Ballot, Call};
use self::machine::{Machine, Step};
pub(super) use self::message::Message;
use super::fragments;
use super::frames::{REPAIRS, SERVICE};
use crate::services::collective::{Collectives, check_fixed_members};

/// How many agreements of one communicator can be open at once.
const MAX_OPEN: usize = 1024;

/// The task number of every agreement. They can share one, since no agreement can be cancelled.
const TASK: u32 = u32::MAX;

/// A series, and an agreement's number in that series.
type Key = (u64, u64);

/// Where a decision goes.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// The flag is written to this buffer. A loss that was not acknowledged fails the request.
    Flag(Dst),
    /// The whole decision is kept for [`Agreements::take_decision`].
    Decision,
}

#[derive(Default)]
struct Series {
    next: u64,
    open: usize,
    /// Forgone turns that cannot be entered until fewer than [`MAX_OPEN`] agreements are open.
    forgone: u64,
    /// How many collectives the communicator had begun at this rank's latest turn.
    collectives_before: u64,
    /// Each sender's latest message in the agreements that this rank has not entered yet. It can
    /// even be a decision, made by ranks that count this rank as lost.
    early: BTreeMap<u64, FxHashMap<ProcessId, Message>>,
}

struct Agreement {
    /// The agreement holds this communicator, so that it is not destroyed meanwhile.
    comm: CommId,
    members: Arc<Members>,
    /// `None` for a forgone turn.
    caller: Option<(RequestId, Output)>,
    /// How many collectives the communicator had begun before this agreement.
    collectives_before: u64,
    stage: Stage,
}

enum Stage {
    Running(Machine),
    /// The outcome is settled. The caller gets it once all conditions are met.
    Ending(Result<Ballot>, Vec<Condition>),
}

/// What must have happened before a settled agreement returns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Condition {
    /// The last messages to this process are on the wire. The caller may never call again.
    Flushed(ProcessId),
    /// The end of this lost process is recorded here, so that the caller finds it among the failed.
    Ended(ProcessId),
}

impl Condition {
    fn is_met(self, cx: &mut ServiceContext) -> bool {
        match self {
            Self::Flushed(to) => {
                cx.drain(to);
                !cx.peers().is_linked(to) || !cx.peers().has_queued_frames(to)
            }
            Self::Ended(lost) => cx.peers().failure(lost).is_some(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Agreements {
    series: FxHashMap<u64, Series>,
    open: BTreeMap<Key, Agreement>,
    /// The agreements whose machine has had input since its last step.
    ready: BTreeSet<Key>,
    /// The ending agreements, each under one unmet condition. Many share a condition, which is
    /// then checked only once.
    blocked: FxHashMap<Condition, Vec<Key>>,
    decisions: FxHashMap<RequestId, Ballot>,
    /// See [`Agreements::take_refused`].
    refused: Option<CommId>,
}

impl Agreements {
    /// Enters a communicator's next agreement. The acknowledged failures are added to the ballot.
    pub fn start(
        &mut self,
        cx: &mut FrameContext,
        collectives: &Collectives,
        comm: CommId,
        mut ballot: Ballot,
        output: Output,
    ) -> Result<RequestId> {
        check_can_agree(cx, comm)?;
        let entry = &cx.comms()[comm];
        for &rank in entry.acknowledged() {
            let failure = cx.peers().failure(entry.members()[rank as usize]);
            let cause = failure.map_or(Cause::Crashed, Failure::cause);
            ballot.lost.insert(rank, Loss { cause, acknowledged: true });
        }
        let (members, begun) = (entry.members().clone(), collectives.next_sequence(comm));
        let series = self.series.entry(comm.context()).or_default();
        if series.open == MAX_OPEN {
            let why = format!("{MAX_OPEN} agreements are open, which is the limit; finish some");
            return Err(Error::new(ErrorKind::Retry, why));
        }
        series.collectives_before = begun;
        let request = cx.open_request(comm, SERVICE.task(TASK));
        self.enter(cx, comm, comm.context(), members, ballot, Some((request, output)));
        Ok(request)
    }

    /// Enters the next round of the job's repairs.
    pub fn start_repair(
        &mut self,
        cx: &mut FrameContext,
        world: CommId,
        group: Arc<Members>,
        ballot: Ballot,
    ) -> RequestId {
        let request = cx.open_request(world, SERVICE.task(TASK));
        self.enter(cx, world, REPAIRS, group, ballot, Some((request, Output::Decision)));
        request
    }

    /// Uses up this rank's turn in a communicator's next agreement, which fails at the other ranks.
    /// Otherwise this rank's next call would take the place of one that was refused.
    pub fn forgo(&mut self, cx: &mut FrameContext, collectives: &Collectives, comm: CommId) {
        if check_can_agree(cx, comm).is_ok() {
            let series = self.series.entry(comm.context()).or_default();
            series.forgone += 1;
            series.collectives_before = collectives.next_sequence(comm);
            self.enter_forgone(cx, comm, comm.context());
        }
    }

    /// Enters one forgone turn, if the series has one and has room.
    fn enter_forgone(&mut self, cx: &mut FrameContext, comm: CommId, id: u64) {
        let series = self.series.entry(id).or_default();
        if series.forgone > 0 && series.open < MAX_OPEN {
            series.forgone -= 1;
            let entry = &cx.comms()[comm];
            let ballot = Ballot { refused_by: Some(entry.rank()), ..Ballot::default() };
            self.enter(cx, comm, id, entry.members().clone(), ballot, None);
        }
    }

    fn enter(
        &mut self,
        cx: &mut FrameContext,
        comm: CommId,
        id: u64,
        members: Arc<Members>,
        ballot: Ballot,
        caller: Option<(RequestId, Output)>,
    ) {
        let series = self.series.entry(id).or_default();
        let rank = members.rank_of(cx.peers().me()).expect("only members agree");
        let (size, key) = (members.len() as u32, (id, series.next));
        let mut machine = Machine::new(rank, size, ballot);
        for (from, message) in series.early.remove(&series.next).unwrap_or_default() {
            if let Some(from) = members.rank_of(from).filter(|_| message.fits(size)) {
                machine.receive(from, message);
            }
        }
        series.next += 1;
        series.open += 1;
        cx.hold(comm);
        let (collectives_before, stage) = (series.collectives_before, Stage::Running(machine));
        self.open.insert(key, Agreement { comm, members, caller, collectives_before, stage });
        self.ready.insert(key);
        cx.schedule(SERVICE);
    }

    /// The decision of an agreement with [`Output::Decision`] that has succeeded.
    pub fn take_decision(&mut self, request: RequestId) -> Ballot {
        self.decisions.remove(&request).expect("the decision has been kept")
    }

    /// Sets the number of a series' next agreement, for a replacement that joins late.
    pub(super) fn skip_to(&mut self, series: u64, number: u64) {
        self.series.entry(series).or_default().next = number;
    }

    /// How many turns this rank has taken in a series.
    pub(super) fn entered(&self, series: u64) -> u64 {
        self.series.get(&series).map_or(0, |series| series.next + series.forgone)
    }

    /// The number of a series' oldest open agreement, and how many collectives came before it.
    pub(super) fn oldest_open(&self, series: u64) -> Option<(u64, u64)> {
        let (key, agreement) = self.open.range((series, 0)..=(series, u64::MAX)).next()?;
        Some((key.1, agreement.collectives_before))
    }

    /// Whether any open agreement is more than a forgone turn.
    pub fn any_has_caller(&self) -> bool {
        self.open.values().any(|agreement| agreement.caller.is_some())
    }

    /// The members of each open agreement.
    pub(super) fn groups(&self) -> impl Iterator<Item = &Arc<Members>> {
        self.open.values().map(|agreement| &agreement.members)
    }

    /// Whether a message from `process` waits for this rank to enter its agreement.
    pub(super) fn has_early_message_from(&self, process: ProcessId) -> bool {
        let mut early = self.series.values().flat_map(|series| series.early.values());
        early.any(|by_sender| by_sender.contains_key(&process))
    }

    /// `is_member` says whether the series still exists here, with the sender as a member.
    pub(super) fn on_message(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        key: Key,
        message: Message,
        is_member: bool,
    ) -> Result<(), Violation> {
        if let Some(Agreement { members, stage: Stage::Running(machine), .. }) =
            self.open.get_mut(&key)
        {
            let from = members.rank_of(from).ok_or("it spoke in an agreement of other ranks")?;
            if !message.fits(members.len() as u32) {
                return Err("its ballot names a rank that the communicator does not have");
            }
            machine.receive(from, message);
            self.ready.insert(key);
            cx.schedule(SERVICE);
            return Ok(());
        }
        let series = is_member.then(|| self.series.entry(key.0).or_default());
        match (series.filter(|series| key.1 >= series.next), message) {
            (_, Message::Done) => {}
            // This rank has finished the agreement, or will never enter it.
            (None, _) => {
                cx.warn(from, |_| true);
                send(cx, from, key, &Message::Done);
            }
            (Some(series), message) if series.early.len() <= MAX_OPEN => {
                series.early.entry(key.1).or_default().insert(from, message);
            }
            (Some(_), _) => return Err("it has too many agreements open"),
        }
        Ok(())
    }

    pub(super) fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        match event {
            ServiceEvent::Ended(_) => self.ready.extend(self.open.keys()),
            ServiceEvent::Credit(_) => {}
            ServiceEvent::Destroyed(comm) => {
                let series = self.series.remove(&comm.context()).unwrap_or_default();
                for (number, votes) in series.early {
                    let key = (comm.context(), number);
                    votes.into_keys().for_each(|voter| send(cx, voter, key, &Message::Done));
                }
            }
            _ => return,
        }
        if !self.open.is_empty() {
            cx.schedule(SERVICE);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut ServiceContext) {
        let mut keys = Vec::new();
        for key in std::mem::take(&mut self.ready) {
            if let Some(agreement @ Agreement { stage: Stage::Running(_), .. }) =
                self.open.get_mut(&key)
            {
                agreement.step(cx, key);
                keys.push(key);
            }
        }
        let unblocked = self.blocked.extract_if(|condition, _| condition.is_met(cx));
        keys.extend(unblocked.flat_map(|(_, keys)| keys));
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.try_to_end(cx, key));
    }

    fn try_to_end(&mut self, cx: &mut ServiceContext, key: Key) {
        let Some(Agreement { stage: Stage::Ending(_, conditions), .. }) = self.open.get_mut(&key)
        else {
            return;
        };
        while conditions.pop_if(|condition| condition.is_met(cx)).is_some() {}
        if let Some(&unmet) = conditions.last() {
            return self.blocked.entry(unmet).or_default().push(key);
        }
        let Some(Agreement { comm, caller, stage: Stage::Ending(decision, _), .. }) =
            self.open.remove(&key)
        else {
            return;
        };
        self.series.entry(key.0).or_default().open -= 1;
        self.enter_forgone(cx, comm, key.0);
        if let Some((request, output)) = caller {
            let decision = decision.and_then(|ballot| ballot.check_calls().map(|()| ballot));
            let outcome = match output {
                Output::Flag(into) => {
                    decision.and_then(|it| deliver_flag(&it, into)).map_err(|it| it.during("agree"))
                }
                Output::Decision => decision.map(|it| _ = self.decisions.insert(request, it)),
            };
            cx.finish(request, outcome.map(|()| Status::default()));
        }
        cx.release(comm);
    }

    /// Notes a non-blocking agreement that was refused and kept its turn.
    pub fn note_refused(&mut self, comm: CommId) {
        self.refused = Some(comm);
    }

    /// The communicator of the latest such refusal. A shared endpoint then [forgoes](Self::forgo)
    /// the turn, since its caller hears of the refusal too late to repeat the call.
    pub fn take_refused(&mut self) -> Option<CommId> {
        self.refused.take()
    }
}

impl Agreement {
    fn step(&mut self, cx: &mut ServiceContext, key: Key) {
        let Stage::Running(machine) = &mut self.stage else { return };
        if let Err(error) = check_can_vote(cx, &self.members) {
            return self.stage = Stage::Ending(Err(error), Vec::new());
        }
        let member = |rank: u32| self.members[rank as usize];
        let gone = |rank| cx.peers().failure(member(rank)).map(Failure::cause);
        let mut messages = Vec::new();
        let step = machine.step(gone, |to, message| messages.push((member(to), message)));
        if let Step::Decided(ballot) = &step {
            for (&rank, loss) in &ballot.lost {
                cx.declare_failed(member(rank), loss.cause);
            }
        }
        for &(to, ref message) in &messages {
            // `Held` and `Done` speak for all live ranks. An expelled rank may be alive without the
            // decision, so every rank must know of the expulsion before it returns.
            if matches!(message, Message::Held(_) | Message::Done) {
                cx.warn(to, |it| self.members.rank_of(it).is_some());
            }
            send(cx, to, key, message);
        }
        let decision = match step {
            Step::Waiting => {
                return machine.children().iter().for_each(|&it| cx.watch(member(it)));
            }
            Step::Abandoned => {
                Err(Error::new(ErrorKind::Abandoned, "a member has freed the communicator"))
            }
            Step::Decided(ballot) => cx.detector().resignation().map_or(Ok(ballot), Err),
        };
        let flushed = messages.iter().map(|&(to, _)| Condition::Flushed(to));
        let lost = decision.iter().flat_map(|ballot| ballot.lost.keys());
        let conditions = flushed.chain(lost.map(|&rank| Condition::Ended(member(rank)))).collect();
        self.stage = Stage::Ending(decision, conditions);
    }
}

fn send(cx: &mut FrameContext, to: ProcessId, (series, number): Key, message: &Message) {
    let (kind, bytes) = message.encode();
    fragments::send(cx, to, kind.header(series, number), &bytes);
}

fn deliver_flag(decision: &Ballot, into: Dst) -> Result<()> {
    into.write(0, &decision.flag.to_ne_bytes());
    let Some((&rank, loss)) = decision.lost.iter().find(|(_, loss)| !loss.acknowledged) else {
        return Ok(());
    };
    let failure = Failure::new(loss.cause, "not every rank had acknowledged that");
    Err(Error::of_failure(&failure).with_rank(rank as usize))
}

fn check_can_agree(cx: &FrameContext, comm: CommId) -> Result<()> {
    check_fixed_members(cx.comms().live(comm)?)?;
    if cx.detector().membership().me().incarnation > 0 && comm.context() == WORLD {
        return Err(Error::invalid("a replacement is not in the others' world; repair first"));
    }
    Ok(())
}

/// A rank that has lost a link by its own fault would vote a healthy member dead. Such a rank
/// leaves the job instead, and the others agree without it.
fn check_can_vote(cx: &mut ServiceContext, members: &Members) -> Result<()> {
    if !cx.detector().has_local_fault() {
        return Ok(());
    }
    // Only a communicator of two can reach outside the job.
    let is_in_job = members.len() > 2
        || members.iter().all(|&it| cx.detector().membership().member(it).is_some());
    if let Some(error) = cx.detector().resignation().filter(|_| is_in_job) {
        return Err(error);
    }
    let mut failures = members.iter().filter_map(|&member| cx.peers().failure(member));
    let Some(fault) = failures.find(|it| it.cause() == Cause::LocalFault).cloned() else {
        return Ok(());
    };
    let error = Error::of_failure(&fault);
    if is_in_job {
        cx.resign(fault);
    }
    Err(error)
}
