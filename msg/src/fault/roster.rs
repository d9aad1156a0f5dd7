//! Which process holds each rank of the job, and what has become of it.

use std::collections::{BTreeMap, BTreeSet};

use super::frames::{Fate, is_orderly};
use super::ring;
use crate::state::ProcessId;
use crate::{Address, Cause};

/// One incarnation of a rank.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub process: ProcessId,
    pub rank: u32,
    pub incarnation: u32,
    pub fate: Fate,
    /// Whether its failure has been made an event.
    pub reported: bool,
}

struct Seat {
    holder: ProcessId,
    /// When it last changed, or 0.
    version: u64,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// This process's.
    pub rank: u32,
    /// By [`ProcessId::index`]. Guests have none.
    records: Vec<Option<Record>>,
    /// By rank: the highest incarnation whose record has been dropped.
    dismissed: BTreeMap<u32, u32>,
    seats: Vec<Seat>,
    /// The ranks whose holders are on this host.
    local: BTreeSet<u32>,
    /// Each rank that has ever changed, under the version of its last change.
    changes: BTreeMap<u64, u32>,
    pub version: u64,
}

impl Roster {
    pub fn new(rank: u32, size: usize) -> Self {
        let (records, seats) = (Vec::with_capacity(size), Vec::with_capacity(size));
        Self { rank, records, seats, ..Self::default() }
    }

    /// As the job is when this process joins it on `host`. A rank with no address ended before that.
    pub fn of_job(
        me: u32,
        members: &[ProcessId],
        addresses: &[Option<Address>],
        host: u64,
    ) -> Self {
        let mut roster = Self::new(me, members.len());
        for ((rank, &process), address) in (0..).zip(members).zip(addresses) {
            roster.enrol(process, rank, address.as_ref().map_or(0, Address::incarnation));
            roster.seat(process, address.as_ref().is_some_and(|at| at.host() == host));
            if address.is_none() {
                roster.raise(process, Fate::Failed(Cause::Crashed));
            }
        }
        roster
    }

    pub fn size(&self) -> u32 {
        self.seats.len() as u32
    }

    pub fn record(&self, process: ProcessId) -> Option<&Record> {
        self.records.get(process.index())?.as_ref().filter(|record| record.process == process)
    }

    pub fn record_mut(&mut self, process: ProcessId) -> Option<&mut Record> {
        self.records.get_mut(process.index())?.as_mut().filter(|record| record.process == process)
    }

    /// Whether the job has given a process up, although its last frames may still come in.
    pub fn distrusts(&self, process: ProcessId) -> bool {
        let fate = self.record(process).map(|record| record.fate);
        matches!(fate, Some(Fate::Failed(cause)) if !is_orderly(cause))
    }

    /// Whether all of these processes belong to the job.
    pub fn includes(&self, members: &[ProcessId]) -> bool {
        // Only a communicator of two can reach outside it.
        members.len() > 2 || members.iter().all(|&member| self.record(member).is_some())
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().flatten()
    }

    /// The latest incarnation of a rank.
    pub fn holder(&self, rank: u32) -> &Record {
        self.record(self.seats[rank as usize].holder).expect("every holder has a record")
    }

    /// The incarnations that do not hold their rank, except those that the world names for ever.
    pub fn superseded(&self) -> impl Iterator<Item = ProcessId> {
        let later = self.records[self.seats.len()..].iter().flatten();
        later.filter(|it| self.seats[it.rank as usize].holder != it.process).map(|it| it.process)
    }

    /// Drops the record of a superseded incarnation.
    pub fn dismiss(&mut self, process: ProcessId) {
        if let Some(Record { rank, incarnation, .. }) = self.records[process.index()].take() {
            let highest = self.dismissed.entry(rank).or_default();
            *highest = incarnation.max(*highest);
        }
    }

    /// Whether an incarnation that has no record may have had one. It has then ended for certain.
    pub fn has_dismissed(&self, rank: u32, incarnation: u32) -> bool {
        self.dismissed.get(&rank).is_some_and(|&highest| incarnation <= highest)
    }

    /// Adds a live incarnation, which holds no rank until it is seated.
    pub fn enrol(&mut self, process: ProcessId, rank: u32, incarnation: u32) {
        let reported = self.has_dismissed(rank, incarnation);
        self.records.resize(self.records.len().max(process.index() + 1), None);
        self.records[process.index()] =
            Some(Record { process, rank, incarnation, fate: Fate::Alive, reported });
    }

    /// Gives an enrolled process its rank. The first holders must be seated in rank order.
    pub fn seat(&mut self, process: ProcessId, is_local: bool) {
        let Some(&Record { rank, incarnation, .. }) = self.record(process) else { return };
        match self.seats.get_mut(rank as usize) {
            Some(seat) => seat.holder = process,
            None => self.seats.push(Seat { holder: process, version: 0 }),
        }
        if is_local {
            self.local.insert(rank);
        } else {
            self.local.remove(&rank);
        }
        if incarnation > 0 {
            self.touch(rank);
        }
    }

    /// Records a fate, and says whether it was news.
    pub fn raise(&mut self, process: ProcessId, fate: Fate) -> bool {
        let record = self.record_mut(process).filter(|record| fate.overrides(record.fate));
        let Some(record) = record else { return false };
        record.fate = fate;
        let rank = record.rank;
        if self.seats[rank as usize].holder == process {
            self.touch(rank);
        }
        true
    }

    fn touch(&mut self, rank: u32) {
        self.version += 1;
        self.changes
            .remove(&std::mem::replace(&mut self.seats[rank as usize].version, self.version));
        self.changes.insert(self.version, rank);
    }

    /// The ranks that have changed after a version, in ascending order.
    pub fn changed_since(&self, version: u64) -> Vec<u32> {
        let mut ranks: Vec<u32> =
            self.changes.range(version + 1..).map(|(_, &rank)| rank).collect();
        ranks.sort_unstable();
        ranks
    }

    /// The live processes that this one watches and gossips with: those at a power of two, the
    /// nearest in each direction, and the nearest on this host, whose death a pidfd shows even if
    /// a forked child holds its sockets.
    pub fn neighbours(&self) -> Vec<ProcessId> {
        let (me, size) = (self.rank, self.size());
        let lives = |rank: &u32| !self.holder(*rank).fate.is_gone();
        let on_host = || self.local.range(me + 1..).chain(self.local.range(..me)).copied();
        let nearest = [
            ring::onwards(me, size).find(lives),
            ring::onwards(me, size).rfind(lives),
            on_host().find(lives),
            on_host().rfind(lives),
        ];
        let mut ranks = ring::chords(me, size);
        ranks.retain(lives);
        ranks.extend(nearest.into_iter().flatten());
        ranks.sort_unstable();
        ranks.dedup();
        ranks.into_iter().map(|rank| self.holder(rank).process).collect()
    }
}
