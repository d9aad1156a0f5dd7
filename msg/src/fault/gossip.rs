//! Tells the neighbours what has changed in the roster.
//!
//! Nothing is queued for a neighbour that has no credit: it is told later what has changed since,
//! in one batch. So news takes bounded memory, and a busy neighbour holds up no close.

use std::collections::VecDeque;

use tautline_driver::{CONTROL_PAYLOAD_BYTES, Lane, Posted};

use super::frames::{Fate, FaultKind, Run};
use super::roster::{Record, Roster};
use crate::courier::Courier;
use crate::state::{Core, Note, ProcessId};

struct Neighbour {
    process: ProcessId,
    /// Versions of the roster: what it should be told now, what `backlog` goes up to, and what
    /// has been posted.
    owed: u64,
    encoded: u64,
    posted: u64,
    backlog: VecDeque<Note>,
    /// Whether it has been a neighbour from the start, and has yet to be heard from.
    awaited: bool,
}

#[derive(Default)]
pub(crate) struct Gossip {
    neighbours: Vec<Neighbour>,
    /// The last version with news that must not be lost, and the last that anybody has been told.
    urgent: u64,
    passed: u64,
}

impl Gossip {
    /// Starts to watch the first neighbours. Greetings prove each link in both directions.
    pub fn greet(&mut self, core: &mut Core, roster: &Roster) {
        self.rewatch(core, roster, true);
        for neighbour in &mut self.neighbours {
            neighbour.awaited = true;
            neighbour.backlog.push_back(Note::new(FaultKind::Fates.head(0, 0)));
        }
    }

    /// Drops the neighbours that are gone, and perhaps takes on the next ones.
    pub fn rewatch(&mut self, core: &mut Core, roster: &Roster, walks_on: bool) {
        let lives = |process| roster.record(process).is_some_and(|record| !record.fate.is_gone());
        self.neighbours.retain(|neighbour| lives(neighbour.process));
        for process in if walks_on { roster.neighbours() } else { Vec::new() } {
            if !self.watches(process) {
                core.processes.watch(process);
                let (encoded, posted, backlog, awaited) = Default::default();
                let owed = roster.version;
                self.neighbours.push(Neighbour {
                    process,
                    owed,
                    encoded,
                    posted,
                    backlog,
                    awaited,
                });
            }
        }
    }

    pub fn neighbours(&self) -> impl Iterator<Item = ProcessId> {
        self.neighbours.iter().map(|neighbour| neighbour.process)
    }

    pub fn watches(&self, process: ProcessId) -> bool {
        self.neighbours().any(|neighbour| neighbour == process)
    }

    /// Stops awaiting a neighbour's greeting, and says whether it was awaited.
    pub fn stop_awaiting(&mut self, process: ProcessId) -> bool {
        let neighbour = self.neighbours.iter_mut().find(|neighbour| neighbour.process == process);
        neighbour.is_some_and(|neighbour| std::mem::take(&mut neighbour.awaited))
    }

    pub fn awaits_any(&self) -> bool {
        self.neighbours.iter().any(|neighbour| neighbour.awaited)
    }

    /// Makes all changes so far due.
    pub fn release(&mut self, roster: &Roster) {
        self.neighbours.iter_mut().for_each(|neighbour| neighbour.owed = roster.version);
    }

    /// As [`Gossip::release`], for changes that this rank may not close without passing on.
    pub fn hurry(&mut self, roster: &Roster) {
        self.urgent = roster.version;
        self.release(roster);
    }

    /// Whether urgent news has yet to be told to anybody.
    pub fn is_sole_carrier(&self) -> bool {
        self.passed < self.urgent
    }

    /// Whether urgent news has gone to every neighbour with a link, and to at least one.
    pub fn has_told(&self, core: &Core) -> bool {
        self.neighbours.iter().all(|neighbour| {
            let process = &core.processes[neighbour.process];
            match &process.link {
                Some(link) if link.up => neighbour.posted >= self.urgent,
                _ => process.failure.is_some() || !self.is_sole_carrier(),
            }
        })
    }

    /// Posts what is due, as far as there is credit.
    pub fn flush(&mut self, core: &Core, courier: &mut Courier, roster: &Roster) {
        // Most neighbours lack the same changes.
        let mut last: Option<(u64, Vec<Note>)> = None;
        for neighbour in &mut self.neighbours {
            let lane = if neighbour.posted < self.urgent { Lane::Control } else { Lane::Data };
            while core.processes[neighbour.process].link.as_ref().is_some_and(|link| link.up) {
                if let Some(note) = neighbour.backlog.front() {
                    if courier.post_note(core, neighbour.process, lane, note) == Posted::NoCredit {
                        break;
                    }
                    neighbour.backlog.pop_front();
                    continue;
                }
                neighbour.posted = neighbour.encoded;
                self.passed = self.passed.max(neighbour.posted);
                if neighbour.encoded >= neighbour.owed {
                    break;
                }
                let since = std::mem::replace(&mut neighbour.encoded, roster.version);
                last.take_if(|(version, _)| *version != since);
                let (_, notes) =
                    last.get_or_insert_with(|| (since, encode(core, courier, roster, since)));
                neighbour.backlog.extend(notes.iter().cloned());
            }
        }
    }
}

/// A replacement's address always goes ahead of its fate, so no fate names an unknown process.
fn encode(core: &Core, courier: &Courier, roster: &Roster, since: u64) -> Vec<Note> {
    let (mut notes, mut runs) = (Vec::new(), Vec::new());
    for rank in roster.changed_since(since) {
        let holder = roster.holder(rank);
        notes.extend(arrival(core, courier, holder));
        if holder.fate != Fate::Alive {
            runs.push(Run::of(rank, holder.incarnation, holder.fate));
        }
    }
    runs.dedup_by(|next, run| run.absorb(next));
    notes.extend(runs.chunks(CONTROL_PAYLOAD_BYTES / size_of::<Run>()).map(fates));
    notes
}

/// Tells a process of the job which of the `relevant` ones have been given up although they may
/// live, ahead of whatever it is sent next.
pub(crate) fn warn(
    core: &mut Core,
    roster: &Roster,
    to: ProcessId,
    relevant: impl Fn(ProcessId) -> bool,
) {
    use crate::Cause::{Evicted, Protocol, Unreachable};
    let changed = roster.changed_since(0).into_iter().map(|rank| roster.holder(rank));
    let expelled = changed.filter(|it| {
        matches!(it.fate, Fate::Failed(Unreachable | Evicted | Protocol)) && relevant(it.process)
    });
    let runs = Vec::from_iter(expelled.map(|it| Run::of(it.rank, it.incarnation, it.fate)));
    if roster.record(to).is_some() {
        let notes = runs.chunks(CONTROL_PAYLOAD_BYTES / size_of::<Run>()).map(fates);
        notes.for_each(|note| core.processes.note(to, note));
    }
}

pub(crate) fn fates(runs: &[Run]) -> Note {
    Note::with_payload(FaultKind::Fates.head(0, 0), bytemuck::cast_slice(runs))
}

/// The frame that makes a replacement known. A first incarnation needs none.
pub(crate) fn arrival(core: &Core, courier: &Courier, record: &Record) -> Option<Note> {
    let address = (record.incarnation > 0).then(|| courier.address_of(core, record.process))??;
    Some(Note::with_payload(FaultKind::Arrival.head(record.rank.into(), 0), &address.to_bytes()))
}
