//! Reports failures to the launcher, and keeps them until the caller collects them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fmt;

use rustc_hash::FxHashMap;
use tautline_core::{CommId, ProcessId, ServiceContext, ServiceEvent, WORLD};
use tautline_driver::{Address, Cause, Failure, log};
use tautline_launch::Reporter;

/// Outdated events are dropped beyond one event for each rank and this many more.
const SPARE_EVENTS: usize = 1024;

/// The failure of one process. See [`Endpoint::poll_failure`](crate::Endpoint::poll_failure).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailureEvent {
    /// The world, or for a peer from outside the job, the communicator that was shared with it.
    pub comm: CommId,
    /// Its rank there. If that is this endpoint's own, the others have given this endpoint up.
    pub rank: usize,
    /// How many earlier processes had held that rank.
    pub incarnation: u32,
    /// Why it is gone. [`Cause::Departed`] means that it left while others needed it, and
    /// [`Cause::LocalFault`] that it may well live, but out of this endpoint's reach.
    pub cause: Cause,
    /// The evidence, in words.
    pub detail: String,
    /// Where it was, unless it ended before it joined.
    pub address: Option<Address>,
    /// How many events before this one were dropped, because too many were left uncollected. Each
    /// was about a rank that has failed again since, or about a communicator that has been freed.
    pub dropped_before: usize,
}

impl FailureEvent {
    fn new(comm: CommId, rank: u32, address: Option<&Address>, why: &Failure) -> Self {
        Self {
            comm,
            rank: rank as usize,
            incarnation: address.map_or(0, Address::incarnation),
            cause: why.cause(),
            detail: why.detail().into(),
            address: address.cloned(),
            dropped_before: 0,
        }
    }
}

impl fmt::Display for FailureEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, incarnation, cause, detail, .. } = self;
        write!(f, "rank {rank} (incarnation {incarnation}): {cause} ({detail})")
    }
}

#[derive(Default)]
pub(crate) struct Failures {
    /// Under `tautline run`, which must hear of a failure before the caller does.
    launcher: Option<Reporter>,
    queue: VecDeque<FailureEvent>,
    /// How many queued events name each rank of each communicator.
    counts: FxHashMap<(CommId, usize), usize>,
}

impl Failures {
    pub fn new(launcher: Option<Reporter>) -> Self {
        Self { launcher, ..Self::default() }
    }

    pub fn on_event(&mut self, cx: &ServiceContext, event: ServiceEvent) {
        match (event, &mut self.launcher) {
            (ServiceEvent::Failed(process), _) => self.on_failed(cx, process),
            (ServiceEvent::RequestFailed(it), Some(launcher)) => {
                launcher.failed_since_joining(it.index())
            }
            _ => {}
        }
    }

    /// Reports a process of the job by its rank in the world, and an external one by its rank in a
    /// communicator that was shared with it.
    fn on_failed(&mut self, cx: &ServiceContext, process: ProcessId) {
        let (membership, comms) = (cx.detector().membership(), cx.comms());
        let member = membership.member(process);
        if let (Some(member), Some(launcher)) = (member, &self.launcher) {
            launcher.failed(member.rank, member.incarnation);
        }
        let rank_in = |comm: CommId| match member {
            Some(member) => (comm.context() == WORLD).then_some(member.rank),
            None => comms[comm].members().rank_of(process),
        };
        let place = comms.ids().into_iter().find_map(|comm| Some((comm, rank_in(comm)?)));
        let failure = cx.peers().failure(process).or(cx.detector().resigned());
        if let Some(((comm, rank), failure)) = place.zip(failure) {
            let event = FailureEvent::new(comm, rank, cx.address_of(process), failure);
            self.push(event, membership.size(), |comm| comms.get(comm).is_some());
        }
    }

    /// `exists` says whether a communicator has yet to be destroyed.
    fn push(&mut self, event: FailureEvent, job_size: u32, exists: impl Fn(CommId) -> bool) {
        log!(debug, %event, "a process has failed");
        *self.counts.entry((event.comm, event.rank)).or_default() += 1;
        self.queue.push_back(event);
        // Drop up to two for each new event, so that the queue shrinks again after a peak.
        for _ in 0..2 {
            if self.queue.len() > job_size as usize + SPARE_EVENTS {
                self.drop_outdated(&exists);
            }
        }
    }

    /// Drops the oldest event that a later one has overtaken, or whose communicator is gone.
    fn drop_outdated(&mut self, exists: &impl Fn(CommId) -> bool) {
        let mut earlier = self.queue.range(..self.queue.len() - 1);
        let at = earlier.position(|it| self.counts[&(it.comm, it.rank)] > 1 || !exists(it.comm));
        if let Some((at, dropped)) = at.and_then(|at| Some((at, self.remove(at)?))) {
            self.queue[at].dropped_before += dropped.dropped_before + 1;
        }
    }

    fn remove(&mut self, at: usize) -> Option<FailureEvent> {
        let event = self.queue.remove(at)?;
        if let Entry::Occupied(mut count) = self.counts.entry((event.comm, event.rank)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(event)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn pop(&mut self) -> Option<FailureEvent> {
        self.remove(0)
    }

    pub fn put_back(&mut self, event: FailureEvent) {
        *self.counts.entry((event.comm, event.rank)).or_default() += 1;
        self.queue.push_front(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outdated_events_are_dropped_and_those_are_counted() {
        let network = crate::sim::Network::new(0, Default::default());
        let endpoint = crate::sim::job(&network, 1, &Default::default()).unwrap().remove(0);
        let (world, freed) = (endpoint.world().id(), endpoint.solo().unwrap().id());
        let taken_after = |failures: &mut dyn Iterator<Item = _>| {
            let (mut events, why) = (Failures::default(), Failure::new(Cause::Crashed, ""));
            for (comm, rank) in failures {
                events.push(FailureEvent::new(comm, rank, None, &why), 1, |comm| comm == world);
            }
            let taken = std::iter::from_fn(|| events.pop());
            Vec::from_iter(taken.map(|event| (event.rank, event.dropped_before)))
        };
        for flood in [(world, 1), (freed, 1)] {
            let taken = taken_after(&mut [(world, 0)].into_iter().chain([flood; 1029]));
            assert_eq!((&taken[..3], taken.len()), (&[(0, 0), (1, 5), (1, 0)][..], 1025));
        }
        let taken = taken_after(&mut (0..1030).map(|rank| (world, rank)));
        assert_eq!(taken, Vec::from_iter((0..1030).map(|rank| (rank, 0))));
    }
}
