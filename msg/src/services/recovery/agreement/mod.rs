//! An endpoint's agreements: routes words to each [`machine`], and ends its request.

mod ballot;
mod machine;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use ballot::{Ballot, Call, Loss};
use machine::{Machine, Step, Word};
use rustc_hash::FxHashMap;
use tautline_driver::Failure;

use super::letters;
use crate::buffer::Dst;
use crate::courier::Courier;
use crate::error::{Error, ErrorKind, Result};
use crate::fault::frames::FaultKind;
use crate::fault::gossip;
use crate::fault::notice::Notice;
use crate::fault::roster::Roster;
use crate::protocol::{Family, News};
use crate::state::{CommId, Core, Members, Owner, ProcessId, RequestId, State};
use crate::wire::{Head, Violation};
use crate::{Cause, Status};

/// How many agreements of one communicator can be open at once.
const MAX_OPEN: usize = 1024;

/// The task number of every agreement's request. None is needed, since none can be cancelled.
const TASK: u32 = u32::MAX;

/// A series of agreements, which is a context id or [`super::repair::REPAIRS`], and a number in it.
type Key = (u64, u64);

/// Where a decision goes.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The flag into this memory, and losses that were not acknowledged into an error.
    Flag(Dst),
    /// To [`Agreements::take_decision`].
    Keep,
}

#[derive(Default)]
struct Series {
    next: u64,
    open: usize,
    /// Turns that are used up, and whose agreements wait for fewer to be open.
    forgone: u64,
    /// Each sender's last word in agreements that this rank has yet to enter. That may be a
    /// decision, if a rank that had lost this one made it.
    early: BTreeMap<u64, FxHashMap<ProcessId, Word>>,
}

enum Stage {
    Running(Machine),
    /// Its outcome is settled, and is told once none of these is in the way.
    Ending(Result<Ballot>, Vec<Obstacle>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Obstacle {
    /// Last words to this process have yet to be on the wire.
    Unsent(ProcessId),
    /// This process counts as lost, and its end has yet to be recorded here.
    Unrecorded(ProcessId),
}

impl Obstacle {
    fn is_gone(self, core: &mut Core, courier: &mut Courier) -> bool {
        match self {
            Self::Unsent(hearer) => {
                courier.pump(core, hearer);
                core.processes.link(hearer).is_none_or(|link| !link.up || link.notes.is_empty())
            }
            Self::Unrecorded(lost) => core.processes[lost].failure.is_some(),
        }
    }
}

struct Agreement {
    /// It has a hold on this.
    comm: CommId,
    members: Arc<Members>,
    /// `None` if it only uses up a turn.
    caller: Option<(RequestId, Purpose)>,
    /// How many collectives the communicator had begun before it.
    collectives_before: u64,
    stage: Stage,
}

#[derive(Default)]
pub(crate) struct Agreements {
    series: FxHashMap<u64, Series>,
    open: BTreeMap<Key, Agreement>,
    /// Those to which something has happened since their last step.
    stirred: BTreeSet<Key>,
    /// Those that are ending, each under one of its obstacles, which many share.
    held_up: FxHashMap<Obstacle, Vec<Key>>,
    kept: FxHashMap<RequestId, Ballot>,
    /// The communicator of the latest non-blocking one, if that was refused.
    pub refused: Option<CommId>,
}

impl Agreements {
    /// The number of the next agreement in a series.
    pub fn next_of(&mut self, series: u64) -> &mut u64 {
        &mut self.series.entry(series).or_default().next
    }

    /// Enters the next agreement of a series. Its request belongs to `comm`.
    pub fn start(
        &mut self,
        core: &mut Core,
        (comm, id, members): (CommId, u64, Arc<Members>),
        ballot: Ballot,
        purpose: Purpose,
    ) -> Result<RequestId> {
        let series = self.series.entry(id).or_default();
        if series.open == MAX_OPEN {
            let why = format!("{MAX_OPEN} agreements are open, which is the limit; finish some");
            return Err(Error::new(ErrorKind::Retry, why));
        }
        let request = core.open_request(comm, Owner::Caller, State::Task(Family::Fault, TASK));
        self.enter(core, (comm, id, members), ballot, Some((request, purpose)));
        Ok(request)
    }

    /// Uses up this rank's turn in a communicator's next agreement, which then fails at all others.
    pub fn forgo(&mut self, core: &mut Core, comm: CommId) {
        let series = self.series.entry(comm.context()).or_default();
        if series.open == MAX_OPEN {
            return series.forgone += 1;
        }
        let context = &core.contexts[comm];
        let ballot = Ballot { refused_by: Some(context.rank), ..Ballot::default() };
        self.enter(core, (comm, comm.context(), context.members.clone()), ballot, None);
    }

    fn enter(
        &mut self,
        core: &mut Core,
        (comm, id, members): (CommId, u64, Arc<Members>),
        ballot: Ballot,
        caller: Option<(RequestId, Purpose)>,
    ) {
        let series = self.series.entry(id).or_default();
        let rank = members.rank_of(core.processes.me).expect("only members agree");
        let (size, key) = (members.len() as u32, (id, series.next));
        let mut machine = Machine::new(rank, size, ballot);
        for (from, word) in series.early.remove(&series.next).unwrap_or_default() {
            if let Some(from) = members.rank_of(from).filter(|_| word.fits(size)) {
                machine.hear(from, word);
            }
        }
        (series.next, series.open) = (series.next + 1, series.open + 1);
        let context = &mut core.contexts[comm];
        context.holds += 1;
        let (collectives_before, stage) =
            (context.collectives.next_sequence(), Stage::Running(machine));
        self.open.insert(key, Agreement { comm, members, caller, collectives_before, stage });
        self.stirred.insert(key);
        core.schedule(Family::Fault);
    }

    /// How many turns this rank has taken in a series.
    pub fn entered(&self, series: u64) -> u64 {
        self.series.get(&series).map_or(0, |series| series.next + series.forgone)
    }

    /// The number of a series' oldest open agreement, and how many collectives came before it.
    pub fn oldest_open(&self, series: u64) -> Option<(u64, u64)> {
        let (key, agreement) = self.open.range((series, 0)..=(series, u64::MAX)).next()?;
        Some((key.1, agreement.collectives_before))
    }

    /// Whether one is open that the caller has started.
    pub fn any_has_caller(&self) -> bool {
        self.open.values().any(|agreement| agreement.caller.is_some())
    }

    /// The groups of those that are open.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<Members>> {
        self.open.values().map(|agreement| &agreement.members)
    }

    /// The processes that have spoken in those that this rank has yet to enter.
    pub fn early_speakers(&self) -> impl Iterator<Item = ProcessId> {
        let words = self.series.values().flat_map(|series| series.early.values());
        words.flat_map(|by_sender| by_sender.keys().copied())
    }

    pub fn take_decision(&mut self, request: RequestId) -> Option<Ballot> {
        self.kept.remove(&request)
    }

    /// Takes in a whole letter. `exists` says whether its series is still known here.
    pub fn on_letter(
        &mut self,
        (core, roster): (&mut Core, &Roster),
        (from, head, bytes): (ProcessId, Head, &[u8]),
        exists: bool,
    ) -> Result<(), Violation> {
        let word = match head.kind.try_into()? {
            FaultKind::Vote => Word::Vote(Ballot::from_bytes(bytes)?),
            FaultKind::Decision => Word::Decision(Ballot::from_bytes(bytes)?),
            FaultKind::Held => Word::Held(Ballot::from_bytes(bytes)?),
            _ => Word::Done,
        };
        let key = (head.subject, head.argument);
        if let Some(Agreement { members, stage: Stage::Running(machine), .. }) =
            self.open.get_mut(&key)
        {
            let from = members.rank_of(from).ok_or("it spoke in an agreement of other ranks")?;
            if !word.fits(members.len() as u32) {
                return Err("its ballot names a rank that the communicator does not have");
            }
            machine.hear(from, word);
            self.stirred.insert(key);
            core.schedule(Family::Fault);
            return Ok(());
        }
        let series = exists.then(|| self.series.entry(key.0).or_default());
        match (series.filter(|series| key.1 >= series.next), word) {
            (_, Word::Done) => {}
            (None, _) => {
                gossip::warn(core, roster, from, |_| true);
                say(core, from, key, Word::Done);
            }
            (Some(series), word) if series.early.len() <= MAX_OPEN => {
                series.early.entry(key.1).or_default().insert(from, word);
            }
            (Some(_), _) => return Err("it has too many agreements open"),
        }
        Ok(())
    }

    pub fn on_news(&mut self, core: &mut Core, news: News) {
        match news {
            News::Ended(_) => self.stirred.extend(self.open.keys()),
            News::Credit(_) => {}
            News::Destroyed(comm) => {
                let series = self.series.remove(&comm.context()).unwrap_or_default();
                for (number, votes) in series.early {
                    let key = (comm.context(), number);
                    votes.into_keys().for_each(|voter| say(core, voter, key, Word::Done));
                }
            }
            _ => return,
        }
        if !self.open.is_empty() {
            core.schedule(Family::Fault);
        }
    }

    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier, notice: &mut Notice) {
        let mut ending = Vec::new();
        for key in std::mem::take(&mut self.stirred) {
            if let Some(agreement @ Agreement { stage: Stage::Running(_), .. }) =
                self.open.get_mut(&key)
            {
                agreement.step(core, courier, notice, key);
                ending.push(key);
            }
        }
        let freed = self.held_up.extract_if(|obstacle, _| obstacle.is_gone(core, courier));
        ending.extend(freed.flat_map(|(_, keys)| keys));
        ending.sort_unstable();
        ending.into_iter().for_each(|key| self.try_to_end(core, courier, key));
    }

    fn try_to_end(&mut self, core: &mut Core, courier: &mut Courier, key: Key) {
        let Some(Agreement { stage: Stage::Ending(_, obstacles), .. }) = self.open.get_mut(&key)
        else {
            return;
        };
        while obstacles.pop_if(|obstacle| obstacle.is_gone(core, courier)).is_some() {}
        if let Some(&obstacle) = obstacles.last() {
            return self.held_up.entry(obstacle).or_default().push(key);
        }
        let Some(Agreement { comm, caller, stage: Stage::Ending(decision, _), .. }) =
            self.open.remove(&key)
        else {
            return;
        };
        let series = self.series.entry(key.0).or_default();
        series.open -= 1;
        if series.forgone > 0 {
            series.forgone -= 1;
            self.forgo(core, comm);
        }
        if let Some((request, purpose)) = caller {
            let decision = decision.and_then(|ballot| ballot.check_calls().map(|()| ballot));
            let outcome = match purpose {
                Purpose::Flag(into) => {
                    decision.and_then(|it| deliver(&it, into)).map_err(|it| it.during("agree"))
                }
                Purpose::Keep => decision.map(|ballot| _ = self.kept.insert(request, ballot)),
            };
            core.requests.finish(request, outcome.map(|()| Status::default()));
        }
        core.release(comm);
    }
}

fn deliver(decision: &Ballot, into: Dst) -> Result<()> {
    into.write(0, &decision.flag.to_ne_bytes());
    let Some((&rank, loss)) = decision.lost.iter().find(|(_, loss)| !loss.acknowledged) else {
        return Ok(());
    };
    let failure = Failure::new(loss.cause, "not every rank had acknowledged that");
    Err(Error::of_failure(&failure).with_rank(rank as usize))
}

fn say(core: &mut Core, to: ProcessId, (series, number): Key, word: Word) {
    let (kind, bytes) = match word {
        Word::Vote(ballot) => (FaultKind::Vote, ballot.to_bytes()),
        Word::Decision(ballot) => (FaultKind::Decision, ballot.to_bytes()),
        Word::Held(ballot) => (FaultKind::Held, ballot.to_bytes()),
        Word::Done => (FaultKind::Done, Vec::new()),
    };
    letters::send(core, to, kind.head(series, number), &bytes);
}

impl Agreement {
    fn step(&mut self, core: &mut Core, courier: &mut Courier, notice: &mut Notice, key: Key) {
        let Stage::Running(machine) = &mut self.stage else { return };
        if let Some(error) = unfitness(core, courier, notice, &self.members) {
            return self.stage = Stage::Ending(Err(error), Vec::new());
        }
        let member = |rank: u32| self.members[rank as usize];
        let gone = |rank| core.processes[member(rank)].failure.as_ref().map(Failure::cause);
        let mut words = Vec::new();
        let step = machine.step(gone, |to, word| words.push((member(to), word)));
        let mut obstacles = Vec::from_iter(words.iter().map(|&(to, _)| Obstacle::Unsent(to)));
        if let Step::Decided(ballot) = &step {
            for (&rank, loss) in &ballot.lost {
                notice.condemn(core, courier, member(rank), loss.cause);
            }
        }
        for (to, word) in words {
            // These words vouch for all live ranks. One that was passed over may live and lack the
            // decision, so it must be given up by every rank that returns, and hear so itself.
            if matches!(word, Word::Held(_) | Word::Done) {
                gossip::warn(core, &notice.roster, to, |it| self.members.rank_of(it).is_some());
            }
            say(core, to, key, word);
        }
        let decision = match step {
            Step::Waiting => {
                return machine.children.iter().for_each(|&it| core.processes.watch(member(it)));
            }
            Step::Abandoned => {
                Err(Error::new(ErrorKind::Abandoned, "a member has freed the communicator"))
            }
            Step::Decided(ballot) => notice.resignation().map_or(Ok(ballot), Err),
        };
        let lost = decision.iter().flat_map(|ballot| ballot.lost.keys());
        obstacles.extend(lost.map(|&rank| Obstacle::Unrecorded(member(rank))));
        self.stage = Stage::Ending(decision, obstacles);
    }
}

/// Why this rank must not go on. One that has lost a member by its own fault would vote that
/// member dead, so it leaves the job instead, and the others agree without it.
fn unfitness(
    core: &mut Core,
    courier: &mut Courier,
    notice: &mut Notice,
    members: &Members,
) -> Option<Error> {
    if !notice.has_local_fault {
        return None;
    }
    if notice.roster.includes(members) && notice.resignation().is_some() {
        return notice.resignation();
    }
    let failures = members.iter().filter_map(|&member| core.processes[member].failure.as_ref());
    let fault = failures.into_iter().find(|it| it.cause() == Cause::LocalFault)?.clone();
    if notice.roster.includes(members) {
        notice.resign(core, courier, fault.clone());
    }
    Some(Error::of_failure(&fault))
}
